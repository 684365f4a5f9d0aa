import {
  Client,
  type ElicitRequestParams,
  type ElicitResult,
  SSEClientTransport,
  type Transport,
} from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { expandConfig, type ServerSpec } from "./config.ts";
import { fetchSavingChallenges, providerFor, SILENT } from "./credentials.ts";
import { HttpTransport } from "./http-transport.ts";
import { withIsolatedNpx } from "./npx.ts";
import { ProcessTransport } from "./process-transport.ts";

/** Long enough for `npx` to fetch a server. */
export const START_TIMEOUT_MS = 30_000;
/** Some older programs never answer a request that they do not know. */
const PROBE_TIMEOUT_MS = 8000;

declare const VERSION: string;

const CAPABILITIES = {
  elicitation: { form: {}, url: {} },
  extensions: { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } },
};

/** A call in progress, to which a server of an older revision may send a question. */
export interface QuestionListener {
  session: string;
  /** Absent while it is busy with an earlier question. */
  ask?(question: ElicitRequestParams): Promise<ElicitResult>;
}

/** One connection to a server, in whichever revision it speaks. */
export class McpConnection {
  readonly client: Client;
  readonly tasks = new TasksClientExtension();
  readonly listeners = new Set<QuestionListener>();
  readonly transport: Transport;
  closed = false;

  private constructor(spec: ServerSpec, mode: "auto" | "legacy") {
    this.transport = transportFor(spec);
    const probe = this.transport instanceof ProcessTransport ? { timeoutMs: PROBE_TIMEOUT_MS } : undefined;
    this.client = new Client(
      { name: "perdure", version: VERSION },
      { capabilities: CAPABILITIES, extensions: [this.tasks], versionNegotiation: { mode, probe }, logger: SILENT },
    );
    this.client.setRequestHandler("elicitation/create", ({ params }) => this.#route(params));
    this.client.onclose = () => {
      this.closed = true;
    };
  }

  static async open(spec: ServerSpec, mode: "auto" | "legacy" = "auto"): Promise<McpConnection> {
    const connection = new McpConnection(spec, spec.config.type === "sse" ? "legacy" : mode);
    const { client, transport } = connection;
    try {
      // The old transport waits for its first event with no limit of its own.
      const timeout = (spec.config.startup_timeout_sec ?? 0) * 1000 || START_TIMEOUT_MS;
      await withTimeout(timeout, client.connect(transport, { timeout }));
      return connection;
    } catch (error) {
      const { exitMessage } = connection;
      await transport.close();
      // Some older programs exit at any request that comes before the handshake, as the probe does.
      if (exitMessage && mode === "auto") return McpConnection.open(spec, "legacy");
      throw exitMessage ? new Error(exitMessage) : error;
    }
  }

  /** How the server's process ended, if it has. */
  get exitMessage(): string | undefined {
    const { transport } = this;
    if (!(transport instanceof ProcessTransport) || !transport.ending) return undefined;
    return [transport.ending, transport.stderr.trim()].filter(Boolean).join(", after writing: ");
  }

  /** Older revisions do not say which call a question is for. It is never put to a session that may be the wrong one. */
  async #route(question: ElicitRequestParams): Promise<ElicitResult> {
    const free = [...this.listeners].filter(({ ask }) => ask);
    const certain = free.every(({ session }) => session === free[0]?.session);
    return (certain && free[0]?.ask?.(question)) || { action: "cancel" };
  }

  async close(): Promise<void> {
    const { transport } = this;
    this.closed = true;
    if (transport instanceof HttpTransport) {
      await withTimeout(1000, transport.terminateSession()).catch(() => {});
    }
    await this.client.close();
  }
}

function transportFor(spec: ServerSpec): Transport {
  const config = expandConfig(spec);
  if (!config.url) return new ProcessTransport(withIsolatedNpx(config, spec.home));
  const url = new URL(config.url);
  const options = {
    requestInit: { headers: config.headers },
    authProvider: providerFor(spec),
    fetch: fetchSavingChallenges(spec),
  };
  if (config.type === "sse") return new SSEClientTransport(url, options);
  return new HttpTransport(url, { ...options, onInsufficientScope: "throw" });
}

export function withTimeout<T>(limit: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new Error(`it did not answer within ${limit / 1000} s`)), limit);
    work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
