import { randomUUID } from "node:crypto";
import pg from "pg";
import { escapeText } from "../rows.ts";
import type { Hint, SessionKey } from "../store.ts";
import { keyOf, type Marks, Watchers } from "../watchers.ts";
import { clientConfig, type Database } from "./database.ts";

const CHANNEL = "perdure";
const SEND_DELAY = 15;
const POLL_INTERVAL = { listening: 2000, notListening: 200 };

/** A notification holds under 8,000 bytes, and JSON may spend six on a character. */
const PIECES = /.{1,1000}/gsu;

/** How many characters of deltas may be queued. A command that prints faster loses some, which hints allow. */
const BACKLOG = 256_000;

const MARKS = `
  SELECT tenant, id,
    concat((SELECT max(seq) FROM perdure.events WHERE session = sessions.key), ' ', owner IS NULL) AS log,
    (SELECT max(position) FROM perdure.inbox WHERE session = sessions.key AND body IS NOT NULL) AS inbox
  FROM perdure.sessions JOIN unnest($1::text[], $2::text[]) AS watched(tenant, id) USING (tenant, id)
  UNION ALL SELECT NULL, NULL, NULL, max(position) FROM perdure.inbox`;

interface Notification {
  session: SessionKey;
  /** `joined` asks the process that runs the session for its output so far. */
  hint: Hint | { type: "joined" };
}

/**
 * Carries hints between processes by NOTIFY, and polls for what that misses. They are sent apart from commits, since
 * PostgreSQL lets only one transaction that notifies reach the disk at a time.
 */
export class Hints {
  readonly watchers = new Watchers();
  readonly #self = randomUUID();
  readonly #database: Database;
  readonly #listenUrl: string;
  readonly #outbox = new Map<string, Notification>();
  #backlog = 0;
  #deltas = 0;
  #sending: Promise<void> | undefined;
  #listener: pg.Client | undefined;
  #connected: Promise<void> | undefined;
  #listening = false;
  #timer: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(database: Database, listenUrl: string) {
    this.#database = database;
    this.#listenUrl = listenUrl;
  }

  watch(session: SessionKey | undefined, listener: (hint: Hint) => void, deltas = false): () => void {
    const remove = this.watchers.add(session, listener, deltas);
    if (!this.#timer) this.#pollLater();
    this.#listen();
    if (deltas && session) this.#connected?.then(() => this.#enqueue(session, { type: "joined" }));
    return () => {
      remove();
      if (this.watchers.isEmpty) this.#pause();
    };
  }

  /** Notifies this process's watchers now, and other processes' shortly after. */
  notify(session: SessionKey, hint: Hint): void {
    this.watchers.notify(session, hint);
    this.#enqueue(session, hint);
  }

  #enqueue({ tenant, id }: SessionKey, hint: Notification["hint"]): void {
    const session = { tenant, id };
    if (this.#closed) return;
    if (hint.type !== "delta") this.#outbox.set(hint.type + keyOf(session), { session, hint });
    else if (this.#backlog < BACKLOG || hint.kind === "reset") {
      this.#backlog += hint.text.length;
      let { at } = hint;
      for (const text of hint.text.slice(0, BACKLOG).match(PIECES) ?? [""]) {
        this.#outbox.set(String(this.#deltas++), { session, hint: { ...hint, text, at } });
        if (at !== undefined) at += text.length;
      }
    }
    this.#sending ??= this.#send();
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.#pause();
    await this.#sending;
    // Not awaited: the connection keeps no process alive, so the process might end while this waits.
    this.#listener?.end().catch(() => {});
  }

  async #send(): Promise<void> {
    do {
      await new Promise((resolve) => setTimeout(resolve, SEND_DELAY));
      // Numbered, since PostgreSQL drops a notification that repeats another of its transaction.
      const payloads = [...this.#outbox.values()].map((notice, at) => JSON.stringify([this.#self, notice, at]));
      this.#outbox.clear();
      this.#backlog = 0;
      const sql = `SELECT count(pg_notify('${CHANNEL}', payload)) FROM unnest($1::text[]) AS payload`;
      await this.#database.send({ sql, values: [payloads], retryFor: 0 }).catch(() => {});
    } while (this.#outbox.size > 0);
    this.#sending = undefined;
  }

  #listen(): void {
    if (!this.#listener && !this.#closed) this.#connected = this.#connect();
  }

  async #connect(): Promise<void> {
    // `pg` has these two members, and its types lack them.
    const client = new pg.Client(clientConfig(this.#listenUrl)) as pg.Client & { processID: number; unref(): void };
    const drop = () => {
      client.end().catch(() => {});
      if (this.#listener !== client) return;
      this.#listener = undefined;
      this.#listening = false;
    };
    this.#listener = client.on("error", drop).on("notification", ({ payload }) => this.#receive(payload));
    try {
      await client.connect();
      client.unref();
      // A pooler reports a made-up process id. Behind one, LISTEN would stay on a connection that others get.
      const { rows } = await client.query("SELECT pg_backend_pid() AS pid");
      if (rows[0].pid !== client.processID) return await client.end();
      await client.query(`LISTEN ${CHANNEL}`);
      this.#listening = true;
      await this.#poll();
    } catch {
      drop();
    }
  }

  #receive(payload = ""): void {
    try {
      const [sender, { session, hint }] = JSON.parse(payload) as [string, Notification];
      if (sender === this.#self) return;
      if (hint.type !== "joined") this.watchers.notify(session, hint);
      else for (const delta of this.watchers.live.get(keyOf(session))?.soFar() ?? []) this.#enqueue(session, delta);
    } catch {
      // Anyone who can connect may notify this channel.
    }
  }

  #pollLater(): void {
    if (this.#closed) return;
    const timer = setTimeout(
      async () => {
        this.#listen();
        await this.#poll();
        if (this.#timer === timer) this.#pollLater();
      },
      this.#listening ? POLL_INTERVAL.listening : POLL_INTERVAL.notListening,
    );
    this.#timer = timer;
  }

  async #poll(): Promise<void> {
    const sessions = this.watchers.sessions();
    const values = [sessions.map(({ tenant }) => escapeText(tenant)), sessions.map(({ id }) => escapeText(id))];
    const rows = await this.#database.send<SessionKey & Marks>({ sql: MARKS, values, retryFor: 0 }).catch(() => []);
    for (const row of rows) this.watchers.compare(row.id === null ? undefined : row, row);
  }

  #pause(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }
}
