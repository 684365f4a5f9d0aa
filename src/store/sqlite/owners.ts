import { hash, randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { DatabaseSync } from "node:sqlite";
import type { Driver } from "./driver.ts";
import { isBusy } from "./errors.ts";

const SUFFIX = ".lock";
const RELAY = ".live";
const relayEnding = (session: string) => `.${hash("sha256", session).slice(0, 32)}${RELAY}`;

/** A lock is silently lost if its handle is garbage-collected. */
const heldLocks = new Set<DatabaseSync>();

/**
 * Tells live owners from dead ones. Each owner holds a lock on a file of its own, which the kernel drops when the
 * process dies and keeps while it is stopped. Only SQLite may open these files: closing any other descriptor of one
 * would drop this process's lock on it.
 */
export class Owners {
  readonly self = randomUUID();
  readonly #Database: Driver;
  readonly #folder: string | undefined;
  #lock: DatabaseSync | undefined;

  /** A store in memory has no folder, and no owner but this one. */
  constructor(Database: Driver, folder: string | undefined) {
    this.#Database = Database;
    this.#folder = folder;
  }

  /**
   * Takes this owner's lock, and removes dead owners' files. Call it inside a write transaction, which keeps
   * others from removing a file that is created but not yet locked.
   */
  enter(): void {
    if (this.#lock || !this.#folder) return;
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    for (const owner of this.#listed()) if (!this.isAlive(owner)) rmSync(this.#fileOf(owner), { force: true });
    for (const file of readdirSync(this.#folder).filter((file) => file.endsWith(RELAY))) {
      if (!existsSync(this.#fileOf(file.split(".")[0] ?? ""))) rmSync(join(this.#folder, file), { force: true });
    }
    writeFileSync(this.#fileOf(this.self), "", { mode: 0o600 });
    const lock = new this.#Database(this.#fileOf(this.self));
    // Another process may be checking, at this very moment, whether the new file's owner is alive.
    lock.exec("PRAGMA busy_timeout = 5000; PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    heldLocks.add(lock);
    this.#lock = lock;
  }

  leave(): void {
    if (!this.#lock) return;
    this.#lock.close();
    heldLocks.delete(this.#lock);
    this.#lock = undefined;
    rmSync(this.#fileOf(this.self), { force: true });
  }

  isAlive(owner: string | null): boolean {
    if (owner === null) return false;
    if (owner === this.self) return true;
    let probe: DatabaseSync | undefined;
    try {
      // Only a read, so that two processes that check at once do not mistake each other for the owner.
      probe = new this.#Database(this.#fileOf(owner), { readOnly: true });
      probe.exec("PRAGMA schema_version");
      return false;
    } catch (error) {
      if (isBusy(error)) return true;
      if (existsSync(this.#fileOf(owner))) throw error;
      return false;
    } finally {
      probe?.close();
    }
  }

  /** The file through which an owner passes a session's deltas to other processes. */
  relayOf(owner: string, session: string): string | undefined {
    return this.#folder && join(this.#folder, owner + relayEnding(session));
  }

  /** Removes a session's relay files, of live and dead owners. */
  removeRelays(session: string): void {
    for (const file of this.#files().filter((file) => file.endsWith(relayEnding(session))))
      rmSync(join(this.#folder ?? "", file), { force: true });
  }

  living(): string[] {
    return [this.self, ...this.#listed().filter((owner) => this.isAlive(owner))];
  }

  #files(): string[] {
    return this.#folder && existsSync(this.#folder) ? readdirSync(this.#folder) : [];
  }

  #listed(): string[] {
    return this.#files()
      .filter((file) => file.endsWith(SUFFIX))
      .map((file) => file.slice(0, -SUFFIX.length));
  }

  #fileOf(owner: string): string {
    return join(this.#folder ?? "", owner + SUFFIX);
  }
}
