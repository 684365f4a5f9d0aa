import type { DatabaseSync, StatementSync } from "node:sqlite";
import { setTimeout as sleep } from "node:timers/promises";
import { gather } from "../gather.ts";
import { escapeText, storeClosed, unescapeRow } from "../rows.ts";
import { explain, isBusy } from "./errors.ts";

/** How long to wait for another process's lock. SQLite's own wait blocks the event loop, so that one is short. */
const LOCK_TIMEOUT_MS = 30_000;
const BUSY_TIMEOUT_MS = 20;
/** A sync that overwrites the WAL is faster than one that grows it, so small commits checkpoint early. */
const COMMITS_PER_CHECKPOINT = 128;

type Value = string | number | Uint8Array | null | undefined;

interface Write {
  work(): unknown;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/** A write that threw. An earlier write of its transaction may be the cause, so it is reported only once that is on disk. */
class RolledBack {
  readonly error: unknown;

  constructor(error: unknown) {
    this.error = error;
  }
}

/** One SQLite connection, whose concurrent writes share a transaction and so a sync of the disk. */
export class SqliteConnection {
  readonly path: string;
  readonly #database: DatabaseSync;
  readonly #statements = new Map<string, StatementSync>();
  #queue: Write[] = [];
  #guarded = false;
  #flushing = false;
  #lastWrite: Promise<unknown> | undefined;
  #commits = 0;
  #closing: Promise<void> | undefined;

  constructor(database: DatabaseSync, path: string) {
    this.#database = database;
    this.path = path;
    database.exec(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}`);
  }

  exec(sql: string): void {
    this.#database.exec(sql);
  }

  /** Returns how many rows changed. */
  run(sql: string, ...values: Value[]): number {
    return Number(this.prepare(sql).run(...values.map(bind)).changes);
  }

  get<Row>(sql: string, ...values: Value[]): Row | undefined {
    const row = this.prepare(sql).get(...values.map(bind));
    return row && unescapeRow<Row>(row);
  }

  all<Row>(sql: string, ...values: Value[]): Row[] {
    return this.prepare(sql)
      .all(...values.map(bind))
      .map(unescapeRow<Row>);
  }

  /** The statement itself, for values that need no escaping, such as JSON. */
  prepare(sql: string): StatementSync {
    let statement = this.#statements.get(sql);
    if (!statement) {
      statement = this.#database.prepare(sql);
      this.#statements.set(sql, statement);
    }
    return statement;
  }

  /** Runs work that needs no transaction, and retries while the file is locked. */
  attempt<T>(work: () => T): Promise<T> {
    return this.#closing ? Promise.reject(storeClosed()) : this.#retryWhileLocked(work);
  }

  /**
   * Runs work atomically, and resolves once it is on disk. Work that throws is rolled back alone. The rest of its
   * transaction is then run again, so work should change nothing but the database.
   */
  write<T>(work: () => T): Promise<T> {
    if (this.#closing) return Promise.reject(storeClosed());
    this.#lastWrite = new Promise((resolve, reject) => this.#queue.push({ work, resolve, reject }));
    if (!this.#flushing) gather(this.#flush);
    this.#flushing = true;
    return this.#lastWrite as Promise<T>;
  }

  /** Finishes the queued writes, then runs `last`. */
  close(last?: () => void): Promise<void> {
    this.#closing ??= Promise.allSettled([this.#lastWrite])
      .then(last)
      .then(() => this.#database.close());
    return this.#closing;
  }

  readonly #flush = async (): Promise<void> => {
    try {
      await this.#retryWhileLocked(this.#transact);
    } catch (error) {
      for (const write of this.#queue.splice(0)) write.reject(error);
    }
    this.#flushing = this.#queue.length > 0;
    if (this.#flushing) gather(this.#flush);
  };

  /** Writes seldom throw, so they get savepoints only once one has: each costs a copy of the pages that it changes. */
  readonly #transact = (): void => {
    this.prepare("BEGIN IMMEDIATE").run();
    const writes = this.#queue;
    const guarded = this.#guarded;
    this.#queue = [];
    this.#guarded = false;
    let results: unknown[] | undefined;
    try {
      results = writes.map(guarded ? this.#inSavepoint : perform);
      this.prepare("COMMIT").run();
      for (let at = 0; at < writes.length; at++) {
        const result = results[at];
        if (result instanceof RolledBack) writes[at]?.reject(explain(this.path, result.error));
        else writes[at]?.resolve(result);
      }
    } catch (error) {
      this.#try("ROLLBACK");
      this.#guarded = !results && !guarded && writes.length > 1;
      if (this.#guarded) this.#queue.unshift(...writes);
      else for (const write of writes) write.reject(explain(this.path, error));
    }
    if (++this.#commits % COMMITS_PER_CHECKPOINT === 0) this.#try("PRAGMA wal_checkpoint(PASSIVE)");
  };

  readonly #inSavepoint = (write: Write): unknown => {
    this.run("SAVEPOINT write");
    try {
      const result = write.work();
      this.run("RELEASE write");
      return result;
    } catch (error) {
      if (!this.#try("ROLLBACK TO write; RELEASE write")) throw error;
      return new RolledBack(error);
    }
  };

  /** On a full disk a checkpoint fails, and SQLite may already have rolled the transaction back. */
  #try(sql: string): boolean {
    try {
      this.exec(sql);
      return true;
    } catch {
      return false;
    }
  }

  async #retryWhileLocked<T>(work: () => T): Promise<T> {
    for (let deadline: number | undefined; ; await sleep(Math.random() * BUSY_TIMEOUT_MS)) {
      try {
        return work();
      } catch (error) {
        deadline ??= performance.now() + LOCK_TIMEOUT_MS;
        if (!isBusy(error) || performance.now() > deadline) throw explain(this.path, error);
      }
    }
  }
}

const perform = ({ work }: Write) => work();

const bind = (value: Value) => escapeText(value) ?? null;
