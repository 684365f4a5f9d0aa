import type { Tool as Definition, Prompt } from "@modelcontextprotocol/client";
import { PerdureError, type Problem } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import type { ServerSpec } from "./config.ts";
import { McpConnection, START_TIMEOUT_MS, withTimeout } from "./connection.ts";
import { needsLogin, statusOf, unavailable } from "./errors.ts";
import { PrivateFile } from "./private-files.ts";

const IDLE_MS = 3_600_000;

/** What a server offers. */
export interface Catalog {
  revision?: string;
  tools: Definition[];
  prompts: Prompt[];
  resources: boolean;
  /** What it wants the model to know. */
  instructions?: string;
  /** Why it cannot be reached now. The rest is then what it offered last time. */
  problem?: Problem;
}

interface PooledConnection {
  opening: Promise<McpConnection>;
  users: number;
  idle?: NodeJS.Timeout;
}

/** A configured server. It is connected when needed, and again when lost. Each tenant has a connection of its own. */
export class McpServer {
  readonly spec: ServerSpec;
  readonly #pool = new Map<string, PooledConnection>();
  #closed = false;

  constructor(spec: ServerSpec) {
    this.spec = spec;
  }

  /** The last list is kept, so that a call which was open at a crash can be settled even if its server is down. */
  async catalog(patience?: number): Promise<Catalog> {
    const { name, config, home } = this.spec;
    const file = new PrivateFile<Catalog>(home, "tools", [name, config.url, config.command, config.args, config.cwd]);
    const asking = this.use(catalogOf).then((catalog) => {
      if (JSON.stringify(catalog) !== JSON.stringify(file.read())) file.write(catalog);
      return catalog;
    });
    try {
      return await (patience === undefined ? asking : withTimeout(patience, asking));
    } catch (error) {
      const { code, message } = unavailable(name, error);
      return { tools: [], prompts: [], resources: false, ...file.read(), problem: { code, message } };
    }
  }

  /** Makes a request. It is repeated only after an expired session or login, when the server did nothing. */
  async use<T>(request: (connection: McpConnection) => Promise<T>, tenant = DEFAULT_TENANT): Promise<T> {
    for (let fresh = false; ; fresh = true) {
      const pooled = this.#acquire(tenant);
      const connection = await pooled.opening.catch((error) => {
        this.#drop(tenant, pooled);
        throw unavailable(this.spec.name, error);
      });
      if (connection.closed && !fresh) {
        this.#drop(tenant, pooled);
        continue;
      }
      try {
        pooled.users++;
        return await request(connection);
      } catch (error) {
        // The protocol says 404, and many servers say 400.
        const expired = connection.transport.sessionId && [400, 404].includes(statusOf(error) ?? 0);
        if (!expired && !needsLogin(error)) throw connection.exitMessage ? new Error(connection.exitMessage) : error;
        // A new connection has a new session, and any login that was made meanwhile.
        this.#drop(tenant, pooled);
        if (fresh) throw unavailable(this.spec.name, error);
      } finally {
        pooled.users--;
        this.#release(tenant, pooled);
      }
    }
  }

  #acquire(tenant: string): PooledConnection {
    if (this.#closed) throw new PerdureError("closed", `The MCP server "${this.spec.name}" was closed.`);
    const pooled = this.#pool.get(tenant) ?? { opening: McpConnection.open(this.spec), users: 0 };
    this.#pool.set(tenant, pooled);
    return pooled;
  }

  /** A dropped connection is closed by its last user, so that other calls on it still get their answers. */
  #release(tenant: string, pooled: PooledConnection): void {
    clearTimeout(pooled.idle);
    if (pooled.users) return;
    if (this.#pool.get(tenant) !== pooled) void disconnect(pooled);
    else pooled.idle = setTimeout(() => pooled.users || this.#drop(tenant, pooled), IDLE_MS).unref();
  }

  #drop(tenant: string, pooled: PooledConnection): void {
    if (this.#pool.get(tenant) === pooled) this.#pool.delete(tenant);
    this.#release(tenant, pooled);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([...this.#pool.values()].map(disconnect));
  }
}

const disconnect = ({ opening }: PooledConnection) => opening.then((connection) => connection.close()).catch(() => {});

async function catalogOf({ client }: McpConnection): Promise<Catalog> {
  const options = { timeout: START_TIMEOUT_MS, cacheMode: "refresh" } as const;
  const { tools } = await client.listTools(undefined, options);
  // Some servers declare prompts and cannot list them, which is no reason to go without their tools.
  const { prompts } = await client.listPrompts(undefined, options).catch(() => ({ prompts: [] }));
  const resources = Boolean(client.getServerCapabilities()?.resources);
  return {
    revision: client.getNegotiatedProtocolVersion(),
    tools,
    prompts,
    resources,
    instructions: client.getInstructions(),
  };
}
