import { existsSync, mkdirSync, realpathSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import type { Delta } from "../../core/events.ts";
import { parsedReads } from "../chain.ts";
import {
  AT_ONCE,
  conditionsOf,
  fenced,
  foldCase,
  follows,
  nameTaken,
  noSession,
  type SessionColumns,
  timeOf,
  toSessionRow,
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
import { SqliteConnection } from "./connection.ts";
import { sqliteDocuments } from "./documents.ts";
import { loadDriver } from "./driver.ts";
import { explain, storeError } from "./errors.ts";
import { appendEvents, deleteEvents, eraseContent, HEAD, parseEvents, selectEvents } from "./events.ts";
import { backUp, check, deleteEvenIfFull, mergeWal, scrub } from "./maintenance.ts";
import { Owners } from "./owners.ts";
import { Poller } from "./poller.ts";
import { holdReserve } from "./reserve.ts";
import { migrate } from "./schema.ts";

const MEMORY = ":memory:";
const ABANDON_RETRY = 1000;

type Row = SessionColumns & { owner: string | null };

export async function openSqliteStore(location: string): Promise<Store> {
  const Database = await loadDriver();
  let connection: SqliteConnection | undefined;
  try {
    const path = location === MEMORY ? MEMORY : privateFile(location);
    connection = new SqliteConnection(new Database(path), path);
    await migrate(connection);
    if (path !== MEMORY) holdReserve(path);
    return new SqliteStore(connection, new Owners(Database, path === MEMORY ? undefined : `${path}-owners`));
  } catch (error) {
    await connection?.close();
    throw explain(location, error);
  }
}

/** Creates the file if it is missing, and returns its real path, so that every path to it uses the same locks. */
function privateFile(path: string): string {
  // A file that exists is never opened here: closing it would drop the locks of this process's other connections.
  if (!existsSync(path)) {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    writeFileSync(path, "", { flag: "a", mode: 0o600 });
  }
  if (!statSync(path).isFile()) throw storeError(path, "invalid");
  return realpathSync(path);
}

class SqliteStore implements Store {
  readonly file?: string;
  readonly documents: Documents;
  readonly #connection: SqliteConnection;
  readonly #owners: Owners;
  readonly #poller: Poller;
  /** Claims that were abandoned, but whose release could not be written. */
  readonly #abandoned = new Set<SessionKey & { epoch: number }>();

  constructor(connection: SqliteConnection, owners: Owners) {
    this.#connection = connection;
    this.#owners = owners;
    this.#poller = new Poller(connection, owners);
    this.file = connection.path === MEMORY ? undefined : connection.path;
    this.documents = sqliteDocuments(connection);
  }

  create(sessions: NewSession[]): Promise<boolean> {
    return this.#connection
      .write(() => {
        for (const session of sessions) this.#insert(session);
        return true;
      })
      .catch((error) => (error.code === "name-taken" ? false : Promise.reject(error)));
  }

  async find(tenant: string, by: { name: string } | { id: string }): Promise<SessionRow | undefined> {
    const [column, value] = "id" in by ? ["id", by.id] : ["name", by.name];
    return (await this.#select(`WHERE tenant = ? AND ${column} = ?`, tenant, value))[0];
  }

  list(query: SessionQuery): Promise<SessionRow[]> {
    const { where, values } = conditionsOf(query, "instr");
    // With no statistics, SQLite cannot tell which of these narrows the search most.
    const columns = ["parent", "error", "workspace", "state", "agent", "tenant"] as const;
    const exact = { ...query, ...(query.worktrees && { workspace: undefined }), ...(query.failed && { error: "" }) };
    const index = columns.find((column) => typeof exact[column] === "string") ?? "time";
    return this.#select(
      `INDEXED BY sessions_by_${index} WHERE ${where} ORDER BY updated_at DESC, id DESC LIMIT ?`,
      ...values,
      query.limit,
    );
  }

  due(now: number, limit: number, after?: Pick<SessionRow, "wakeAt" | "id">): Promise<SessionRow[]> {
    return this.#connection.attempt(() => {
      const alive = JSON.stringify(this.#owners.living());
      return this.#connection
        .all<Row>(
          `SELECT * FROM sessions INDEXED BY sessions_due WHERE parent IS NULL AND wake_at <= ? AND (wake_at, id) > (?, ?)
           AND (owner IS NULL OR owner NOT IN (SELECT value FROM json_each(?))) ORDER BY wake_at, id LIMIT ?`,
          ...[now, after?.wakeAt ?? Number.MIN_SAFE_INTEGER, after?.id ?? "", alive, limit],
        )
        .map((row) => toSessionRow(row, false));
    });
  }

  update(session: SessionKey, { name, archived }: { name?: string; archived?: boolean }): Promise<void> {
    return this.#connection.write(() => {
      const key = this.#keyOf(session);
      if (!key) throw noSession(session);
      if (archived !== undefined)
        this.#connection.run("UPDATE sessions SET archived = ? WHERE key = ?", +archived, key);
      if (name === undefined) return;
      const rename = "UPDATE OR IGNORE sessions SET name = ?, folded_name = ? WHERE key = ?";
      if (!this.#connection.run(rename, name, foldCase(name), key)) throw nameTaken(name);
    });
  }

  async remove(session: SessionKey): Promise<void> {
    this.#owners.removeRelays(keyOf(session));
    return deleteEvenIfFull(this.#connection, () => {
      const key = this.#keyOf(session);
      if (!key) return;
      deleteEvents(this.#connection, key);
      this.#connection.run("DELETE FROM inbox WHERE session = ?", key);
      this.#connection.run("DELETE FROM snapshots WHERE session = ?", key);
      this.#connection.run("DELETE FROM sessions WHERE key = ?", key);
    });
  }

  read(session: SessionKey, after: number, limit = -1): Promise<StoredEvent[]> {
    return this.#connection.attempt(() => selectEvents(this.#connection, this.#keyOf(session), after, limit));
  }

  static {
    parsedReads.set(SqliteStore.prototype.read, function (this: SqliteStore, session, after, limit) {
      return this.#connection.attempt(() => parseEvents(this.#connection, this.#keyOf(session), after, limit));
    });
  }

  snapshot(session: SessionKey): Promise<string | undefined> {
    const sql = "SELECT state FROM snapshots WHERE session = ?";
    return this.#connection.attempt(() => this.#connection.get<{ state: string }>(sql, this.#keyOf(session))?.state);
  }

  erase(session: SessionKey, events: { seq: number; digest: string }[]): Promise<void> {
    return this.#connection.write(() => {
      const key = this.#keyOf(session);
      for (const { seq, digest } of events) eraseContent(this.#connection, key, seq, digest);
      this.#connection.run("DELETE FROM snapshots WHERE session = ?", key);
    });
  }

  async post(post: Post): Promise<boolean> {
    const isNew = await this.#connection.write(() => {
      const key = this.#keyOf(post.to);
      if (!key) throw noSession(post.to);
      return this.#deliver(key, post);
    });
    if (isNew) this.#poller.watchers.notify(post.to, { type: "inbox" });
    return isNew;
  }

  inbox(session: SessionKey): Promise<Omit<Post, "to">[]> {
    const sql = `SELECT key, body FROM inbox WHERE session = (SELECT key FROM sessions WHERE tenant = ? AND id = ?)
                 AND body IS NOT NULL ORDER BY position`;
    return this.#connection.attempt(() =>
      this.#connection.all<Post>(sql, session.tenant, session.id).map(({ key, body }) => ({ key, body })),
    );
  }

  takenKeys(session: SessionKey): Promise<string[]> {
    const sql = "SELECT key FROM inbox WHERE session = ? AND body IS NULL ORDER BY position";
    return this.#connection.attempt(() => this.#connection.all<Post>(sql, this.#keyOf(session)).map(({ key }) => key));
  }

  claim(session: SessionKey): Promise<Claim | undefined> {
    return this.#connection.write(() => {
      for (const abandoned of this.#abandoned) this.#clearOwner(abandoned, abandoned.epoch);
      const row = this.#ownership(session);
      if (!row) throw noSession(session);
      if (this.#owners.isAlive(row.owner)) return undefined;
      this.#owners.enter();
      const take = `UPDATE sessions SET owner = ?, epoch = epoch + 1, wake_at = ${AT_ONCE} WHERE key = ?`;
      this.#connection.run(take, this.#owners.self, row.key);
      return { epoch: row.epoch + 1, overlapping: false };
    });
  }

  async commit(commit: Commit): Promise<void> {
    const { session, epoch, events, taken = [], creates = [], posts = [], index, snapshot, release } = commit;
    const connection = this.#connection;
    const notified = await connection.write(() => {
      const head = events[0] && events[0].seq - 1;
      const row = connection.get<{ key: number }>(FENCE, session.tenant, session.id, epoch, head);
      if (!row || !follows(events, head ?? 0)) throw fenced();
      appendEvents(connection, session.tenant, row.key, events);
      for (const key of taken) {
        // An entry that was never posted, such as a message given straight to the owner, uses up its key too.
        const take = "INSERT INTO inbox (session, key) VALUES (?, ?) ON CONFLICT DO UPDATE SET body = NULL";
        connection.run(take, row.key, key);
      }
      for (const child of creates) if (!this.#keyOf(child)) this.#insert(child);
      const notified = posts.filter((post) => this.#deliver(this.#keyOf(post.to), post)).map(({ to }) => to);
      if (index) this.#setIndex(row.key, index, timeOf(events));
      if (snapshot !== undefined) connection.run("REPLACE INTO snapshots VALUES (?, ?)", row.key, snapshot);
      if (release && this.#release(row.key, release.wakeAt)) notified.push(session);
      return notified;
    });
    this.#poller.settle(session, commit);
    this.#poller.watchers.notify(session, { type: "log" });
    for (const other of notified) this.#poller.watchers.notify(other, { type: "inbox" });
  }

  async abandon({ tenant, id }: SessionKey, epoch: number): Promise<void> {
    const claim = { tenant, id, epoch };
    this.#poller.settle(claim);
    this.#abandoned.add(claim);
    const record = async () => {
      try {
        await this.#connection.write(() => this.#clearOwner(claim, epoch));
        this.#abandoned.delete(claim);
      } catch (error) {
        if (explain(this.#connection.path, error).code !== "store-closed") setTimeout(record, ABANDON_RETRY).unref();
      }
    };
    await record();
  }

  watch(session: SessionKey | undefined, listener: (hint: Hint) => void, { deltas = false } = {}): () => void {
    return this.#poller.watch(session, listener, deltas);
  }

  publish(session: SessionKey, delta: Delta): void {
    const { watchers } = this.#poller;
    watchers.notify(session, watchers.keep(session, delta));
  }

  scrub(): Promise<void> {
    return scrub(this.#connection);
  }

  checkpoint(): Promise<void> {
    return this.#connection.attempt(() => mergeWal(this.#connection));
  }

  check(): Promise<void> {
    return check(this.#connection);
  }

  backup(path: string): Promise<void> {
    return backUp(this.#connection, path);
  }

  async close(): Promise<void> {
    this.#poller.close();
    await this.#connection.close(() => mergeWal(this.#connection));
    this.#owners.leave();
  }

  #select(clauses: string, ...values: (string | number)[]): Promise<SessionRow[]> {
    return this.#connection.attempt(() => {
      const rows = this.#connection.all<Row>(`SELECT * FROM sessions ${clauses}`, ...values);
      const alive = [...new Set(rows.map(({ owner }) => owner))].filter((owner) => this.#owners.isAlive(owner));
      return rows.map((row) => toSessionRow(row, alive.includes(row.owner)));
    });
  }

  /** Keys start at 1, so the 0 of a missing session matches no row. */
  #keyOf({ tenant, id }: SessionKey): number {
    const sql = "SELECT key FROM sessions WHERE tenant = ? AND id = ?";
    return this.#connection.get<{ key: number }>(sql, tenant, id)?.key ?? 0;
  }

  #ownership({ tenant, id }: SessionKey) {
    return this.#connection.get<{ key: number; epoch: number; owner: string | null }>(OWNERSHIP, tenant, id);
  }

  #insert({ tenant, id, name, parent, workspace, wakeAt, index, events, inbox = [] }: NewSession): void {
    if (!follows(events, 0)) throw fenced();
    const time = timeOf(events);
    const row = this.#connection.get<{ key: number }>(
      `INSERT INTO sessions (tenant, id, name, folded_name, parent, workspace, wake_at, created_at, ${INDEX_COLUMNS})
       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING key`,
      ...[tenant, id, name, foldCase(name), parent, workspace, wakeAt, time, ...indexValues(index, time)],
    );
    if (!row) throw nameTaken(name);
    appendEvents(this.#connection, tenant, row.key, events);
    for (const { key, body } of inbox) this.#connection.run(ADD_TO_INBOX, row.key, key, body);
  }

  #setIndex(key: number, index: SessionIndex, time: number): void {
    const sql = `UPDATE sessions SET (${INDEX_COLUMNS}) = (?, ?, ?, ?, ?, ?, ?) WHERE key = ?`;
    this.#connection.run(sql, ...indexValues(index, time), key);
  }

  #deliver(session: number, { key, body }: Omit<Post, "to">): boolean {
    if (!session || !this.#connection.run(ADD_TO_INBOX, session, key, body)) return false;
    this.#connection.run(`UPDATE sessions SET wake_at = ${AT_ONCE} WHERE key = ? AND owner IS NULL`, session);
    return true;
  }

  /** Returns true if the inbox has entries that the owner has not taken. */
  #release(key: number, wakeAt: number | undefined): boolean {
    const untaken = this.#connection.get("SELECT 1 FROM inbox WHERE session = ? AND body IS NOT NULL", key);
    this.#connection.run(
      "UPDATE sessions SET owner = NULL, wake_at = ? WHERE key = ?",
      untaken ? AT_ONCE : wakeAt,
      key,
    );
    return Boolean(untaken);
  }

  #clearOwner({ tenant, id }: SessionKey, epoch: number): void {
    this.#connection.run(
      "UPDATE sessions SET owner = NULL WHERE tenant = ? AND id = ? AND epoch = ?",
      tenant,
      id,
      epoch,
    );
  }
}

const OWNERSHIP = "SELECT key, epoch, owner FROM sessions WHERE tenant = ? AND id = ?";
const FENCE = `SELECT key FROM sessions WHERE tenant = ? AND id = ? AND epoch = ? AND owner IS NOT NULL
               AND coalesce(? = ${HEAD}, true)`;
const ADD_TO_INBOX = "INSERT INTO inbox (session, key, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
const INDEX_COLUMNS = "updated_at, agent, state, error, title, folded_title, summary";

function indexValues({ agent, state, error, title, summary }: SessionIndex, time: number) {
  return [time, agent, state, error, title, title && foldCase(title), summary];
}
