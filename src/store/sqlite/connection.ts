import type { DatabaseSync, StatementSync } from "node:sqlite";
import { setImmediate } from "node:timers";
import { setTimeout as sleep } from "node:timers/promises";
import { escapeText, storeClosed, unescapeRow } from "../rows.ts";
import { explain, isBusy } from "./faults.ts";

/** How long to wait for another process's lock. SQLite's own wait blocks the event loop, so that one is short. */
const PATIENCE = 30_000;
const BLOCKING_PATIENCE = 20;

type Value = string | number | Uint8Array | null | undefined;

interface Write {
  /** Does the work, and returns how to tell its caller once the transaction is on disk. */
  perform(): () => void;
  reject(error: unknown): void;
}

/** One SQLite connection, whose concurrent writes share a transaction and so a sync of the disk. */
export class Connection {
  readonly path: string;
  readonly #database: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();
  #queue: Write[] = [];
  #flushing: Promise<void> | undefined;
  #closing: Promise<void> | undefined;

  constructor(database: DatabaseSync, path: string) {
    this.#database = database;
    this.path = path;
    database.exec(`PRAGMA busy_timeout = ${BLOCKING_PATIENCE}`);
  }

  exec(sql: string): void {
    this.#database.exec(sql);
  }

  /** Returns how many rows changed. */
  run(sql: string, ...values: Value[]): number {
    return Number(this.#prepare(sql).run(...values.map(bind)).changes);
  }

  get<Row>(sql: string, ...values: Value[]): Row | undefined {
    const row = this.#prepare(sql).get(...values.map(bind));
    return row && unescapeRow<Row>(row);
  }

  all<Row>(sql: string, ...values: Value[]): Row[] {
    return this.#prepare(sql)
      .all(...values.map(bind))
      .map(unescapeRow<Row>);
  }

  /** Does work that needs no transaction of ours, again and again while the file is locked. */
  async attempt<T>(work: () => T): Promise<T> {
    if (this.#closing) throw storeClosed();
    return this.#patiently(work);
  }

  /** Does work atomically, and resolves once it is on disk. Work that throws is undone alone. */
  write<T>(work: () => T): Promise<T> {
    if (this.#closing) return Promise.reject(storeClosed());
    return new Promise((resolve, reject) => {
      const perform = () => {
        const result = work();
        return () => resolve(result);
      };
      this.#queue.push({ perform, reject: (error) => reject(explain(this.path, error)) });
      this.#flushing ??= this.#flush();
    });
  }

  /** Finishes the writes that were already asked for, then does `last`. */
  close(last?: () => void): Promise<void> {
    this.#closing ??= Promise.resolve(this.#flushing)
      .then(last)
      .then(() => this.#database.close());
    return this.#closing;
  }

  async #flush(): Promise<void> {
    // All that this turn of the event loop asks for joins in, at no cost to a write that is alone.
    await new Promise(setImmediate);
    while (this.#queue.length > 0) {
      try {
        await this.#patiently(() => this.#transact());
      } catch (error) {
        for (const write of this.#queue.splice(0)) write.reject(error);
      }
    }
    this.#flushing = undefined;
  }

  #transact(): void {
    this.run("BEGIN IMMEDIATE");
    const writes = this.#queue.splice(0);
    try {
      const answers = writes.map((write) => (writes.length === 1 ? write.perform() : this.#inSavepoint(write)));
      this.run("COMMIT");
      for (const answer of answers) answer();
    } catch (error) {
      for (const write of writes) write.reject(error);
      this.#rollBack("ROLLBACK");
    }
  }

  #inSavepoint(write: Write): () => void {
    this.run("SAVEPOINT write");
    try {
      const answer = write.perform();
      this.run("RELEASE write");
      return answer;
    } catch (error) {
      if (!this.#rollBack("ROLLBACK TO write; RELEASE write")) throw error;
      return () => write.reject(error);
    }
  }

  /** False if SQLite has already undone the whole transaction, as it may when the disk is full. */
  #rollBack(sql: string): boolean {
    try {
      this.exec(sql);
      return true;
    } catch {
      return false;
    }
  }

  async #patiently<T>(work: () => T): Promise<T> {
    for (let deadline: number | undefined; ; await sleep(Math.random() * BLOCKING_PATIENCE)) {
      try {
        return work();
      } catch (error) {
        deadline ??= performance.now() + PATIENCE;
        if (!isBusy(error) || performance.now() > deadline) throw explain(this.path, error);
      }
    }
  }

  #prepare(sql: string): StatementSync {
    let statement = this.#statements.get(sql);
    if (!statement) {
      statement = this.#database.prepare(sql);
      this.#statements.set(sql, statement);
    }
    return statement;
  }
}

const bind = (value: Value) => escapeText(value) ?? null;
