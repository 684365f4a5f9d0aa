import type { Tool as Definition, Prompt } from "@modelcontextprotocol/client";
import { PerdureError, type Problem } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../runtime/creation.ts";
import type { Address } from "./config.ts";
import { Connection, START_TIMEOUT_MS, within } from "./connection.ts";
import { needsLogin, statusOf, unavailable } from "./faults.ts";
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

interface Line {
  opening: Promise<Connection>;
  users: number;
  idle?: NodeJS.Timeout;
}

/** A configured server. It is connected when needed, and again when lost. Each tenant has a connection of its own. */
export class Server {
  readonly address: Address;
  readonly #lines = new Map<string, Line>();
  #closed = false;

  constructor(address: Address) {
    this.address = address;
  }

  /** The last list is kept, so that a call which was open at a crash can be settled even if its server is down. */
  async catalog(patience?: number): Promise<Catalog> {
    const { name, config, home } = this.address;
    const file = new PrivateFile<Catalog>(home, "tools", [name, config.url, config.command, config.args, config.cwd]);
    const asking = this.use(catalogOf).then((catalog) => {
      if (JSON.stringify(catalog) !== JSON.stringify(file.read())) file.write(catalog);
      return catalog;
    });
    try {
      return await (patience === undefined ? asking : within(patience, asking));
    } catch (error) {
      const { code, message } = unavailable(name, error);
      return { tools: [], prompts: [], resources: false, ...file.read(), problem: { code, message } };
    }
  }

  /** Makes a request. It is made again only if the server said that it does not know us, and so did nothing. */
  async use<T>(request: (connection: Connection) => Promise<T>, tenant = DEFAULT_TENANT): Promise<T> {
    for (let fresh = false; ; fresh = true) {
      const line = this.#lineOf(tenant);
      const connection = await line.opening.catch((error) => {
        this.#drop(tenant, line);
        throw unavailable(this.address.name, error);
      });
      if (connection.closed && !fresh) {
        this.#drop(tenant, line);
        continue;
      }
      try {
        line.users++;
        return await request(connection);
      } catch (error) {
        // The protocol says 404, and many servers say 400.
        const expired = connection.transport.sessionId && [400, 404].includes(statusOf(error) ?? 0);
        if (!expired && !needsLogin(error)) throw connection.lastWords ? new Error(connection.lastWords) : error;
        // A new connection has a new session, and any login that was made meanwhile.
        this.#drop(tenant, line);
        if (fresh) throw unavailable(this.address.name, error);
      } finally {
        line.users--;
        this.#rest(tenant, line);
      }
    }
  }

  #lineOf(tenant: string): Line {
    if (this.#closed) throw new PerdureError("closed", `The MCP server "${this.address.name}" was closed.`);
    const line = this.#lines.get(tenant) ?? { opening: Connection.open(this.address), users: 0 };
    this.#lines.set(tenant, line);
    return line;
  }

  /** A line that was dropped is closed by the last to use it, so that other calls on it still get their answers. */
  #rest(tenant: string, line: Line): void {
    clearTimeout(line.idle);
    if (line.users) return;
    if (this.#lines.get(tenant) !== line) void hangUp(line);
    else line.idle = setTimeout(() => line.users || this.#drop(tenant, line), IDLE_MS).unref();
  }

  #drop(tenant: string, line: Line): void {
    if (this.#lines.get(tenant) === line) this.#lines.delete(tenant);
    this.#rest(tenant, line);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([...this.#lines.values()].map(hangUp));
  }
}

const hangUp = ({ opening }: Line) => opening.then((connection) => connection.close()).catch(() => {});

async function catalogOf({ client }: Connection): Promise<Catalog> {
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
