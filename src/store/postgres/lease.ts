import { randomUUID } from "node:crypto";
import type { Database } from "./database.ts";

const RENEWALS_PER_TERM = 6;

/** An owner that cannot renew gives up after this fraction of the term, so that it stops before another can start. */
const SAFE_FRACTION = 0.8;

const EXPIRY = "clock_timestamp() + $2 * interval '1 millisecond'";

/**
 * One lease for all the sessions that this process owns. Whether it has run out is judged by the database's clock
 * alone. An expired lease is never renewed: the process continues under a new name, and owns nothing.
 */
export class Lease {
  readonly #database: Database;
  readonly #term: number;
  readonly #onExpiry: () => void;
  #taking: Promise<string> | undefined;
  #owner: string | undefined;
  #renewal: NodeJS.Timeout | undefined;
  #watchdog: NodeJS.Timeout | undefined;

  /** `database` is for the lease alone, so that a renewal never queues behind commits. */
  constructor(database: Database, term: number, onExpiry: () => void) {
    this.#database = database;
    this.#term = term;
    this.#onExpiry = onExpiry;
  }

  /** The name under which this process owns sessions now, if it has one. */
  get owner(): string | undefined {
    return this.#owner;
  }

  take(): Promise<string> {
    this.#taking ??= this.#begin().catch((error) => {
      this.#taking = undefined;
      throw error;
    });
    return this.#taking;
  }

  async close(): Promise<void> {
    const owner = await this.#taking?.catch(() => undefined);
    this.#stop();
    const sql = "DELETE FROM perdure.owners WHERE id = $1";
    // If the server is unreachable, the lease expires by itself.
    if (owner) await this.#database.send({ sql, values: [owner], retryFor: 0 }).catch(() => {});
    await this.#database.close();
  }

  async #begin(): Promise<string> {
    const owner = randomUUID();
    const asked = performance.now();
    await this.#database.write(
      `WITH cleared AS (DELETE FROM perdure.owners WHERE expires_at < clock_timestamp())
       INSERT INTO perdure.owners VALUES ($1, ${EXPIRY})`,
      ...[owner, this.#term],
    );
    this.#owner = owner;
    this.#resetWatchdog(asked);
    this.#renewLater(owner);
    return owner;
  }

  #renewLater(owner: string): void {
    this.#renewal = setTimeout(() => this.#renew(owner), this.#term / RENEWALS_PER_TERM).unref();
  }

  async #renew(owner: string): Promise<void> {
    const asked = performance.now();
    const sql = `UPDATE perdure.owners SET expires_at = ${EXPIRY}
                 WHERE id = $1 AND expires_at > clock_timestamp() RETURNING id`;
    const renewed = await this.#database.send({ sql, values: [owner, this.#term], retryFor: 0 }).catch(() => undefined);
    if (this.#owner !== owner) return;
    if (renewed?.length === 0) return this.#expire();
    if (renewed) this.#resetWatchdog(asked);
    this.#renewLater(owner);
  }

  /** Counts from when the renewal was requested, which is before the database started the term. */
  #resetWatchdog(asked: number): void {
    clearTimeout(this.#watchdog);
    const left = asked + this.#term * SAFE_FRACTION - performance.now();
    this.#watchdog = setTimeout(() => this.#expire(), Math.max(left, 0)).unref();
  }

  #expire(): void {
    this.#stop();
    this.#onExpiry();
  }

  #stop(): void {
    clearTimeout(this.#renewal);
    clearTimeout(this.#watchdog);
    this.#owner = undefined;
    this.#taking = undefined;
  }
}
