import type { Hint, SessionKey } from "../store.ts";
import { type Marks, Watchers } from "../watchers.ts";
import type { Connection } from "./connection.ts";
import { HEAD } from "./events.ts";

const INTERVAL = 40;

/** Hints of what other processes wrote. A poll that finds nothing reads only the WAL's index, in shared memory. */
export class Poller {
  readonly watchers = new Watchers();
  readonly #connection: Connection;
  #timer: NodeJS.Timeout | undefined;
  #version: number | undefined;
  #closed = false;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  watch(session: SessionKey | undefined, listener: (hint: Hint) => void): () => void {
    const remove = this.watchers.add(session, listener);
    if (!this.#closed) this.#timer ??= setInterval(() => this.#poll(), INTERVAL);
    return () => {
      remove();
      if (this.watchers.isEmpty) this.#pause();
    };
  }

  close(): void {
    this.#closed = true;
    this.#pause();
  }

  #pause(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  #poll(): void {
    try {
      const version = this.#connection.get<{ data_version: number }>("PRAGMA data_version")?.data_version;
      if (version === this.#version) return;
      for (const session of [undefined, ...this.watchers.sessions()]) {
        const marks = this.#marksOf(session);
        if (marks) this.watchers.compare(session, marks);
      }
      this.#version = version;
    } catch {
      // The next poll tries again, and a fault that lasts reaches whoever reads or writes.
    }
  }

  #marksOf(session: SessionKey | undefined): Marks | undefined {
    if (!session) return this.#connection.get("SELECT NULL AS log, max(position) AS inbox FROM inbox");
    return this.#connection.get(
      `SELECT ${HEAD} || ' ' || (owner IS NULL) AS log,
              (SELECT max(position) FROM inbox WHERE session = sessions.key AND body IS NOT NULL) AS inbox
       FROM sessions WHERE tenant = ? AND id = ?`,
      ...[session.tenant, session.id],
    );
  }
}
