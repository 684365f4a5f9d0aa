import { type FSWatcher, watch } from "node:fs";
import type { Commit, Hint, SessionKey } from "../store.ts";
import { keyOf, type Marks, Watchers } from "../watchers.ts";
import type { SqliteConnection } from "./connection.ts";
import { HEAD } from "./events.ts";
import type { Owners } from "./owners.ts";
import { RelayReader, RelayWriter } from "./relay.ts";

const INTERVAL = 40;
/** After this many polls with no change, it watches the WAL instead, and polls slowly as a fallback. */
const IDLE = { polls: 50, interval: 5000 };

/** Detects other processes' writes. A poll that finds nothing reads only the WAL's index, in shared memory. */
export class Poller {
  readonly watchers = new Watchers();
  readonly #connection: SqliteConnection;
  readonly #owners: Owners;
  readonly #writers = new Map<string, RelayWriter>();
  /** The viewers of deltas, each with its session's key and that session's owner. */
  readonly #readers = new Map<RelayReader, { key: string; owner?: string | null }>();
  #timer: NodeJS.Timeout | undefined;
  #version: number | undefined;
  #quiet = 0;
  #wal: FSWatcher | undefined;
  #closed = false;

  constructor(connection: SqliteConnection, owners: Owners) {
    this.#owners = owners;
    this.#connection = connection;
  }

  watch(session: SessionKey | undefined, listener: (hint: Hint) => void, deltas = false): () => void {
    // A session's driver watches it, so its deltas also restart fast polling, and are relayed.
    const onHint = (hint: Hint) => {
      if (this.#wal) this.#resume();
      listener(hint);
    };
    const remove = this.watchers.add(session, onHint, deltas);
    const reader = new RelayReader(listener);
    if (deltas) {
      this.#readers.set(reader, { key: keyOf(session) });
      this.#version = undefined;
    }
    this.#resume();
    return () => {
      remove();
      this.#readers.delete(reader);
      reader.close();
      if (this.watchers.isEmpty) this.#pause();
    };
  }

  settle(session: SessionKey, commit?: Commit): void {
    if (!this.watchers.settle(session, commit)) return;
    this.#writers.get(keyOf(session))?.close();
    this.#writers.delete(keyOf(session));
  }

  close(): void {
    for (const end of [...this.#readers.keys(), ...this.#writers.values()]) end.close();
    this.#closed = true;
    this.#pause();
  }

  #resume(): void {
    this.#quiet = 0;
    if (this.#wal) this.#pause();
    if (!this.#closed) this.#timer ??= setInterval(() => this.#poll(), INTERVAL);
  }

  /** Lets an idle process use no CPU. Where the file cannot be watched, this throws, and polling continues. */
  #watchWal(): void {
    const wal = watch(`${this.#connection.path}-wal`, () => this.#resume()).on("error", () => this.#resume());
    this.#pause();
    this.#wal = wal;
    this.#timer = setInterval(() => this.#poll(), IDLE.interval);
  }

  #pause(): void {
    this.#wal?.close();
    this.#wal = undefined;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  #poll(): void {
    try {
      const version = this.#connection.get<{ data_version: number }>("PRAGMA data_version")?.data_version;
      for (const session of version === this.#version ? [] : [undefined, ...this.watchers.sessions()]) {
        const marks = this.#marksOf(session);
        if (marks) this.watchers.compare(session, marks);
        for (const viewer of this.#readers.values()) if (viewer.key === keyOf(session)) viewer.owner = marks?.owner;
      }
      const isLive = this.watchers.live.size > 0 || [...this.#readers.values()].some(({ owner }) => owner);
      if (this.#timer && (version !== this.#version || isLive)) this.#resume();
      this.#version = version;
      this.#relay();
      if (this.#timer && ++this.#quiet === IDLE.polls) this.#watchWal();
    } catch {
      // The next poll retries, and a lasting error reaches whoever reads or writes.
    }
  }

  #relay(): void {
    const owners = this.#owners;
    for (const [key, live] of this.watchers.live) {
      if (!this.#writers.has(key)) {
        const path = owners.relayOf(owners.self, key);
        if (path) this.#writers.set(key, new RelayWriter(path));
      }
      this.#writers.get(key)?.write(live);
    }
    for (const [reader, { key, owner }] of this.#readers) {
      reader.read(owner && owner !== owners.self ? owners.relayOf(owner, key) : undefined);
    }
  }

  #marksOf(session: SessionKey | undefined): (Marks & { owner?: string | null }) | undefined {
    if (!session) return this.#connection.get("SELECT NULL AS log, max(position) AS inbox FROM inbox");
    return this.#connection.get(
      `SELECT ${HEAD} || ' ' || (owner IS NULL) AS log, owner,
              (SELECT max(position) FROM inbox WHERE session = sessions.key AND body IS NOT NULL) AS inbox
       FROM sessions WHERE tenant = ? AND id = ?`,
      ...[session.tenant, session.id],
    );
  }
}
