import { randomUUID } from "node:crypto";
import { codeOf, messageOf, PerdureError } from "../../core/errors.ts";
import type { Delta } from "../../core/events.ts";
import { joinBlob } from "../file-blobs.ts";
import {
  conditionsOf,
  type EventColumns,
  escapeText,
  fenced,
  foldCase,
  follows,
  isBlob,
  nameTaken,
  noSession,
  type SessionColumns,
  timeOf,
  toSessionRow,
  toStoredEvent,
} from "../rows.ts";
import type {
  Claim,
  Commit,
  Documents,
  Hint,
  NewSession,
  Post,
  SessionIndex,
  SessionKey,
  SessionQuery,
  SessionRow,
  Store,
  StoredEvent,
} from "../store.ts";
import { keyOf } from "../watchers.ts";
import { Blobs, type ObjectStorage, type Upload } from "./blobs.ts";
import { Database, stateOf } from "./database.ts";
import { postgresDocuments } from "./documents.ts";
import { REFUSALS } from "./functions.ts";
import { Hints } from "./hints.ts";
import { Lease } from "./lease.ts";
import { migrate } from "./schema.ts";
import { type Settings, settingsOf } from "./settings.ts";
import { inboxReads, stepCommits } from "./steps.ts";

const ABANDON_RETRY = 1000;
const UNIQUE_VIOLATION = "23505";

const HELD = "EXISTS (SELECT FROM perdure.owners WHERE owners.id = owner AND expires_at > now())";
/** Selects the session whose tenant and id are the first two parameters. */
const SESSION_KEY = "(SELECT key FROM perdure.sessions WHERE tenant = $1 AND id = $2)";

/** Opens the store in the schema `perdure`. With `objects`, large content is kept there instead. */
export async function openPostgresStore(url: string, { objects }: { objects?: ObjectStorage } = {}): Promise<Store> {
  const settings = settingsOf(url);
  const database = new Database(settings.url, settings.connections);
  try {
    await migrate(database);
  } catch (error) {
    await database.close();
    throw error;
  }
  return new PostgresStore(database, settings, objects);
}

class PostgresStore implements Store {
  readonly documents: Documents;
  readonly #database: Database;
  readonly #lease: Lease;
  readonly #hints: Hints;
  readonly #blobs: Blobs;
  readonly #commits: ReturnType<typeof stepCommits>;
  readonly #inboxes: ReturnType<typeof inboxReads>;
  /** The sessions to notify if the lease expires. */
  readonly #owned = new Map<string, SessionKey & Claim>();

  constructor(database: Database, settings: Settings, objects: ObjectStorage | undefined) {
    this.#database = database;
    this.#hints = new Hints(database, settings.listenUrl);
    this.#blobs = new Blobs(database, objects);
    this.#commits = stepCommits(database);
    this.#inboxes = inboxReads(database);
    this.#lease = new Lease(new Database(settings.url, 1), settings.lease, () => {
      const lost = [...this.#owned.values()];
      this.#owned.clear();
      for (const session of lost) this.#hints.watchers.notify(session, { type: "fenced" });
    });
    this.documents = postgresDocuments(database);
  }

  create(sessions: NewSession[]): Promise<boolean> {
    return this.#uploading(async (uploads) => {
      try {
        await this.#database.write("SELECT perdure.create($1, false)", toJson(await this.#outgoing(sessions, uploads)));
        return true;
      } catch (error) {
        if (refusalOf(error) === REFUSALS.nameTaken) return false;
        throw error;
      }
    });
  }

  async find(tenant: string, by: { name: string } | { id: string }): Promise<SessionRow | undefined> {
    const [column, value] = "id" in by ? ["id", by.id] : ["name", by.name];
    return (await this.#select(`tenant = ? AND ${column} = ?`, tenant, value))[0];
  }

  list(query: SessionQuery): Promise<SessionRow[]> {
    const { where, values } = conditionsOf(query, "strpos");
    return this.#select(`${where} ORDER BY updated_at DESC, id DESC LIMIT ?`, ...values, query.limit);
  }

  due(now: number, limit: number, after?: Pick<SessionRow, "wakeAt" | "id">): Promise<SessionRow[]> {
    return this.#select(
      `parent IS NULL AND wake_at <= ? AND (wake_at, id) > (?, ?) AND NOT ${HELD} ORDER BY wake_at, id LIMIT ?`,
      ...[now, after?.wakeAt ?? Number.MIN_SAFE_INTEGER, after?.id ?? "", limit],
    );
  }

  async update(session: SessionKey, { name, archived }: { name?: string; archived?: boolean }): Promise<void> {
    const sql = `UPDATE perdure.sessions
                 SET name = coalesce($3, name), folded_name = coalesce($4, folded_name), archived = coalesce($5, archived)
                 WHERE tenant = $1 AND id = $2 RETURNING key`;
    const changed = await this.#database
      .write(sql, session.tenant, session.id, name, name && foldCase(name), archived)
      .catch((error) => Promise.reject(refusalOf(error) === UNIQUE_VIOLATION ? nameTaken(name ?? "") : error));
    if (changed.length === 0) throw noSession(session);
  }

  async remove({ tenant, id }: SessionKey): Promise<void> {
    await this.#database.write("SELECT perdure.remove($1)", toJson({ tenant, id }));
    this.#owned.delete(keyOf({ tenant, id }));
    await this.#blobs.sweep();
  }

  async read({ tenant, id }: SessionKey, after: number, limit?: number): Promise<StoredEvent[]> {
    const rows = await this.#database.read<EventColumns & { large: string | null; object: string | null }>(
      `SELECT seq, time, type, data, encode(seal, 'hex') AS seal, encode(hash, 'hex') AS hash,
              events.content, blobs.content AS large, object
       FROM perdure.events LEFT JOIN perdure.blobs ON blobs.tenant = $1 AND address = blob
       WHERE session = ${SESSION_KEY} AND seq > $3::bigint ORDER BY seq LIMIT $4`,
      ...[tenant, id, after, limit],
    );
    for (const row of rows) {
      row.content = joinBlob(row.content, row.object ? await this.#blobs.fetch(tenant, row.object) : row.large);
    }
    return rows.map(toStoredEvent);
  }

  async snapshot({ tenant, id }: SessionKey): Promise<string | undefined> {
    const sql = `SELECT state FROM perdure.snapshots WHERE session = ${SESSION_KEY}`;
    return (await this.#database.read<{ state: string }>(sql, tenant, id))[0]?.state;
  }

  async erase({ tenant, id }: SessionKey, events: { seq: number; digest: string }[]): Promise<void> {
    const [seqs, digests] = [events.map(({ seq }) => seq), events.map(({ digest }) => digest)];
    await this.#database.write("SELECT perdure.erase($1, $2, $3)", toJson({ tenant, id }), seqs, digests);
    await this.#blobs.sweep();
  }

  async post(post: Post): Promise<boolean> {
    const [row] = await this.#database.write<{ post: boolean | null }>(
      "SELECT perdure.post($1)",
      toJson(ownFields(post)),
    );
    if (!row || row.post === null) throw noSession(post.to);
    if (row.post) this.#hints.notify(post.to, { type: "inbox" });
    return row.post;
  }

  inbox(session: SessionKey): Promise<Omit<Post, "to">[]> {
    return this.#inboxes.send(session);
  }

  async takenKeys({ tenant, id }: SessionKey): Promise<string[]> {
    const sql = `SELECT key FROM perdure.inbox WHERE session = ${SESSION_KEY} AND body IS NULL ORDER BY position`;
    return (await this.#database.read<Post>(sql, tenant, id)).map(({ key }) => key);
  }

  async claim({ tenant, id }: SessionKey): Promise<Claim | undefined> {
    const session = { tenant, id };
    const owner = await this.#lease.take();
    const ticket = randomUUID();
    const sql = "SELECT * FROM perdure.claim($1, $2, $3)";
    const [claim] = await this.#database.write<Claim>(sql, toJson(session), owner, ticket).catch((error) => {
      if (refusalOf(error) === REFUSALS.noSession) throw noSession(session);
      // The claim may have succeeded with its answer lost, and the lease would then hold the session for ever.
      this.#clearOwner(session, "ticket", ticket);
      throw error;
    });
    if (!claim) return undefined;
    if (this.#lease.owner !== owner) {
      throw new PerdureError("store-unreachable", `The store at ${this.#database.place} answered too late. Try again.`);
    }
    this.#owned.set(keyOf(session), { ...session, ...claim });
    return claim;
  }

  async commit(commit: Commit): Promise<void> {
    const { session, epoch, events, posts = [], release } = commit;
    const head = (events[0]?.seq ?? 0) - 1;
    if (!follows(events, head)) throw fenced();
    const untaken = await (onlyAppends(commit)
      ? this.#apply(commit, () => this.#commits.send(commit).then(() => []))
      : this.#uploading(async (uploads) => {
          const change = await this.#changeOf(commit, uploads);
          return this.#apply(commit, () => this.#database.write("SELECT perdure.commit($1)", change));
        }));
    const owned = this.#owned.get(keyOf(session));
    // The log now records that the last owner may still be running.
    if (owned?.epoch === epoch && events.length) owned.overlapping = false;
    if (release) this.#forget(session, epoch);
    this.#hints.watchers.settle(session, commit);
    this.#hints.notify(session, { type: "log" });
    for (const { to } of untaken ? [...posts, { to: session }] : posts) this.#hints.notify(to, { type: "inbox" });
  }

  async abandon(session: SessionKey, epoch: number): Promise<void> {
    // If the overlap was never logged, leave the session to an owner with no lease, so that the next claim reports it too.
    const deadOwner = this.#owned.get(keyOf(session))?.overlapping ? randomUUID() : null;
    this.#forget(session, epoch);
    this.#hints.watchers.settle(session);
    await this.#clearOwner(session, "epoch", epoch, deadOwner);
  }

  watch(session: SessionKey | undefined, listener: (hint: Hint) => void, { deltas = false } = {}): () => void {
    return this.#hints.watch(session, listener, deltas);
  }

  publish(session: SessionKey, delta: Delta): void {
    this.#hints.notify(session, this.#hints.watchers.keep(session, delta));
  }

  async close(): Promise<void> {
    await Promise.all([this.#commits.drained(), this.#inboxes.drained()]);
    await this.#hints.close();
    await this.#database.close();
    await this.#lease.close();
  }

  async #select(clauses: string, ...values: (string | number)[]): Promise<SessionRow[]> {
    let place = 0;
    const sql = `SELECT *, ${HELD} AS held FROM perdure.sessions WHERE ${clauses.replaceAll("?", () => `$${++place}`)}`;
    const rows = await this.#database.read<SessionColumns & { held: boolean }>(sql, ...values);
    return rows.map((row) => toSessionRow(row, row.held));
  }

  async #changeOf(commit: Commit, uploads: Upload[]): Promise<string> {
    const { session, epoch, events, taken, creates, posts, index, snapshot, release } = commit;
    return toJson({
      session: { tenant: session.tenant, id: session.id },
      events: await this.#blobs.prepare(session.tenant, events, uploads),
      taken: taken?.length ? taken : undefined,
      creates: creates?.length ? await this.#outgoing(creates, uploads) : undefined,
      posts: posts?.length ? posts.map(ownFields) : undefined,
      index: index && datedIndex(index, events),
      ...{ epoch, snapshot, release },
    });
  }

  /**
   * Returns true if the session was released with entries in its inbox. A commit with events is safe to resend when
   * its answer was lost, since the log shows whether it was applied.
   */
  async #apply({ session, events }: Commit, send: () => Promise<{ commit: boolean }[]>): Promise<boolean> {
    const last = events.at(-1);
    for (let again = false; ; again = true) {
      try {
        return Boolean((await send())[0]?.commit);
      } catch (error) {
        if (last && !again && codeOf(error) === "store-unreachable") continue;
        if (refusalOf(error) === REFUSALS.nameTaken) throw nameTaken(messageOf((error as Error).cause));
        if (refusalOf(error) !== REFUSALS.fenced) throw error;
        if (last && again && (await this.read(session, last.seq - 1, 1))[0]?.hash === last.hash) return false;
        throw fenced();
      }
    }
  }

  /** Uploads are kept if the write's outcome is unknown, since it may still be committed. */
  async #uploading<T>(write: (uploads: Upload[]) => Promise<T>): Promise<T> {
    const uploads: Upload[] = [];
    const settle = () => this.#blobs.settle(uploads).catch(() => {});
    const result = await write(uploads).catch(async (error) => {
      if (error.code !== "store-unreachable") await settle();
      throw error;
    });
    await settle();
    return result;
  }

  async #outgoing(sessions: NewSession[], uploads: Upload[]): Promise<object[]> {
    const outgoing = [];
    for (const session of sessions) {
      if (!follows(session.events, 0)) throw fenced();
      const events = await this.#blobs.prepare(session.tenant, session.events, uploads);
      outgoing.push({
        ...session,
        events,
        foldedName: foldCase(session.name),
        index: datedIndex(session.index, events),
      });
    }
    return outgoing;
  }

  #forget(session: SessionKey, epoch: number): void {
    if (this.#owned.get(keyOf(session))?.epoch === epoch) this.#owned.delete(keyOf(session));
  }

  /** Retries while the lease lasts. After that the session is free anyway, and its next owner is told of the overlap. */
  async #clearOwner(
    session: SessionKey,
    by: "epoch" | "ticket",
    value: number | string,
    deadOwner: string | null = null,
  ): Promise<void> {
    const { owner } = this.#lease;
    if (!owner) return;
    const sql = `UPDATE perdure.sessions SET owner = $5 WHERE tenant = $1 AND id = $2 AND owner = $3 AND ${by} = $4`;
    await this.#database
      .send({ sql, values: [session.tenant, session.id, owner, value, deadOwner], retryFor: 0 })
      .catch(() => {
        setTimeout(() => this.#clearOwner(session, by, value, deadOwner), ABANDON_RETRY).unref();
      });
  }
}

const refusalOf = (error: unknown) => stateOf(error instanceof Error && error.cause);

/** It only adds events, and none has a blob. */
function onlyAppends({ events, taken, creates, posts, index, snapshot, release }: Commit): boolean {
  return (
    events.length > 0 &&
    (taken ?? creates ?? posts ?? index ?? snapshot ?? release) === undefined &&
    !events.some(({ content }) => isBlob(content))
  );
}

/** A post's `to` may be a whole row, of which only the key is sent. */
const ownFields = ({ to: { tenant, id }, key, body }: Post): Post => ({ to: { tenant, id }, key, body });

function datedIndex(index: SessionIndex, events: StoredEvent[]) {
  return { ...index, time: timeOf(events), folded: index.title && foldCase(index.title) };
}

/** `jsonb` refuses a NUL and half of a surrogate pair, even when they are escaped. */
function toJson(value: unknown): string {
  return JSON.stringify(value, (_, item) => (typeof item === "string" ? escapeText(item.toWellFormed()) : item));
}
