import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { messageOf, PerdureError } from "../../core/errors.ts";
import { escapeText, storeClosed, unescapeRow } from "../rows.ts";

/** How long a statement waits for a server that is restarting. */
const RETRY_FOR_MS = 10_000;

const BIGINT = 20;
const types = new pg.TypeOverrides();
types.setTypeParser(BIGINT, Number);

export const clientConfig = (url: string): pg.ClientConfig => ({
  connectionString: url,
  fallback_application_name: "perdure",
  connectionTimeoutMillis: 10_000,
  query_timeout: 30_000,
  keepAlive: true,
  types,
});

/** The server rolled the statement back, so it can be retried: a deadlock, or a serialisation failure. */
const ROLLED_BACK = ["40P01", "40001"];

/** The server refused a write, as a primary does once a failover has made it a replica. */
const READ_ONLY = "25006";

export interface Statement {
  sql: string;
  values?: unknown[];
  /** The statement is idempotent, so it is retried even if the connection broke before its answer came. */
  repeatable?: boolean;
  retryFor?: number;
}

/**
 * A pool of connections. Every operation is a single unnamed statement, which costs one round trip, leaves no state
 * for a pooler to lose, and holds no lock while this process is frozen.
 */
export class Database {
  /** The server and database, with no password. */
  readonly place: string;
  readonly #pool: pg.Pool;
  readonly #running = new Set<Promise<unknown>>();
  /** Connections that have served a statement, and so may be older than a failover. */
  readonly #used = new WeakSet<pg.PoolClient>();
  #closing: Promise<void> | undefined;

  constructor(url: string, connections: number) {
    const { host, port, database } = new pg.Client(clientConfig(url));
    this.place = `postgres://${host}:${port}/${database}`;
    this.#pool = new pg.Pool({ ...clientConfig(url), max: connections, allowExitOnIdle: true });
    // A broken connection leaves the pool by itself, and fails the statement that it was running, if any.
    this.#pool.on("error", () => {}).on("connect", (client) => client.on("error", () => {}));
  }

  read<Row>(sql: string, ...values: unknown[]): Promise<Row[]> {
    return this.send({ sql, values, repeatable: true });
  }

  write<Row>(sql: string, ...values: unknown[]): Promise<Row[]> {
    return this.send({ sql, values });
  }

  send<Row>(statement: Statement): Promise<Row[]> {
    if (this.#closing) return Promise.reject(storeClosed());
    const running = this.#sendWithRetries<Row>(statement);
    const forget = () => this.#running.delete(running);
    this.#running.add(running);
    running.then(forget, forget);
    return running;
  }

  /** Waits for the statements that are already queued. */
  close(): Promise<void> {
    this.#closing ??= Promise.allSettled(this.#running).then(() => this.#pool.end());
    return this.#closing;
  }

  async #sendWithRetries<Row>({ sql, values = [], repeatable, retryFor = RETRY_FOR_MS }: Statement): Promise<Row[]> {
    const deadline = performance.now() + retryFor;
    for (let delay = 20; ; delay = Math.min(delay * 2, 500)) {
      let client: pg.PoolClient | undefined;
      try {
        client = await this.#pool.connect();
        const { rows = [] } = await client.query(sql, values.map(escapeText));
        this.#used.add(client);
        client.release();
        return rows.map(unescapeRow<Row>);
      } catch (error) {
        const broken = isUnreachable(error);
        const readOnly = stateOf(error) === READ_ONLY;
        client?.release(broken || readOnly);
        const outdated = readOnly && client && this.#used.has(client);
        const again = broken ? repeatable || !client : outdated || ROLLED_BACK.includes(stateOf(error));
        if (!again || this.#closing || performance.now() > deadline) throw explain(this.place, error);
      }
      await sleep(delay * (0.5 + Math.random()));
    }
  }
}

/** The SQLSTATE of the server's error, or `""` for an error that is not the server's. */
export const stateOf = (error: unknown) => (error instanceof pg.DatabaseError && error.code) || "";

const isUnreachable = (error: unknown) => /^($|08|57P0|53300)/.test(stateOf(error));

function explain(place: string, cause: unknown): PerdureError {
  const [code, remedy] = diagnose(cause);
  const errors = cause instanceof AggregateError ? cause.errors : [cause];
  const message = `Cannot use the store at ${place}: ${errors.map(messageOf).join(", ")}. ${remedy}`;
  return new PerdureError(code, message.trim(), { cause });
}

function diagnose(error: unknown): [code: string, remedy: string] {
  const state = stateOf(error);
  if (state.startsWith("28") || (!state && /password/i.test(messageOf(error)))) {
    return ["store-denied", "Check the user and password in the URL, or PGUSER and PGPASSWORD."];
  }
  if (!state && /certificate|SSL|TLS/.test(messageOf(error))) {
    return ["store-unreachable", "Check sslmode and sslrootcert in the URL."];
  }
  if (isUnreachable(error)) return ["store-unreachable", "Check the URL and that the server is up, then try again."];
  if (state === "3D000") return ["store-invalid", "Create the database, or name another."];
  if (state === "42501") return ["store-denied", 'Let the user create the schema "perdure", or own it.'];
  if (state === READ_ONLY) return ["store-read-only", "Connect to the primary server."];
  if (state === "53100") return ["store-full", "Free some space on the server: all that was recorded is safe."];
  return ["store-failed", ""];
}
