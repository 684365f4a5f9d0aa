import { once, setMaxListeners } from "node:events";
import { createServer as createHttpServer, type Server as HttpServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import type { Duration } from "../core/duration.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import type { Host } from "../host/host.ts";
import { metricsOf } from "../host/metrics.ts";
import { type OpenHostOptions, openHost } from "../host/open.ts";
import { QUOTAS_FRESH_MS, quotasIn } from "../host/quotas.ts";
import type { Runtime } from "../index.ts";
import { registerServer } from "../sandbox/egress/servers.ts";
import { perdureHome } from "../settings/home.ts";
import type { CardOptions } from "./a2a/routes.ts";
import { Authenticator, type AuthOptions } from "./authenticator.ts";
import { restoreBody } from "./body.ts";
import { type ChatHandler, chatHandler } from "./chat/handler.ts";
import { createApp } from "./http.ts";
import type { OriginOptions } from "./origin.ts";
import { allRoutes } from "./routes/index.ts";
import { createUpgrade, type Upgrade } from "./sockets.ts";
import { Tokens } from "./tokens.ts";
import { type IncomingWebhook, webhookHandler } from "./webhooks/incoming.ts";
import { Outbox, type OutgoingWebhook } from "./webhooks/outgoing.ts";

export interface ServerOptions extends OpenHostOptions, AuthOptions, OriginOptions {
  /** How many sessions run at once. 1,000 by default. With 0, other processes on the store have to run them. */
  concurrency?: number;
  /** By name. Each is served at `/v1/hooks/<name>`. */
  webhooks?: Record<string, IncomingWebhook>;
  /** Who is told when a turn ends or needs a person. */
  notify?: readonly OutgoingWebhook[];
  /** What the A2A agent card says of the agent. */
  card?: CardOptions;
}

const SERVER_OPTIONS: OptionNames<ServerOptions> = {
  store: true,
  agents: true,
  resolve: true,
  extensions: true,
  credentials: true,
  clock: true,
  retention: true,
  agentFor: true,
  source: true,
  workspace: true,
  workspaces: true,
  token: true,
  jwt: true,
  authenticate: true,
  authorize: true,
  showReasoning: true,
  hosts: true,
  origins: true,
  concurrency: true,
  webhooks: true,
  notify: true,
  card: true,
  onError: true,
};

export interface Server {
  readonly runtime: Runtime;
  /** Answers one request. Mount it in any server that speaks `Request` and `Response`. */
  fetch(request: Request): Promise<Response>;
  /** For a route of your own, at any path: answers what `useChat` sends there, and `<id>`, `<id>/stream` and `<id>/stop` below it. */
  readonly chat: ChatHandler;
  /** The same for an AG-UI client. */
  readonly agUi: ChatHandler;
  /** As `fetch`, for `node:http` and Express. */
  readonly listener: RequestListener;
  /** For the `upgrade` event of `node:http`. */
  readonly upgrade: Upgrade;
  /** Listens on a port of its own, on loopback by default, and gives its URL. */
  listen(address?: { port?: number; host?: string }): Promise<string>;
  /** Ends streams, gives running calls `grace` to end, and leaves unfinished turns for the next process. */
  close(options?: { grace?: Duration }): Promise<void>;
}

/** Longer than clients and load balancers keep a connection, so none is closed just as a request is sent on it. */
const KEEP_ALIVE_MS = 75_000;
/** How long a request that has begun may take to be answered, once the server is closing. */
const LAST_ANSWERS_MS = 2000;

const warn = (error: unknown) => process.emitWarning(`Perdure's server: ${messageOf(error)}`);

/** Opens a store, and runs whatever is due in it. Nothing is served until it is mounted, or listens. */
export async function createServer(options: ServerOptions): Promise<Server> {
  checkOptions(options, SERVER_OPTIONS, "createServer()", "invalid-option");
  const { host, quotas, run } = await openHost(options);
  const { runtime } = host;
  try {
    const server = await serveHost(host, options, quotas);
    await run(options.concurrency, options.onError ?? warn);
    const close = (how?: { grace?: Duration }) => server.close().then(() => runtime.close(how));
    return { ...server, close };
  } catch (error) {
    await runtime.close();
    throw error;
  }
}

/** Puts the protocols in front of a host. Whoever made the host runs its sessions, and closes its runtime. */
export async function serveHost(
  host: Host,
  options: Omit<ServerOptions, "store">,
  quotas = quotasIn(host.runtime.store.documents),
): Promise<Server> {
  const { runtime } = host;
  const { onError: report = warn, hosts, origins, jwt } = options;
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  const tokens = new Tokens(runtime.store.documents);
  // `jose` is loaded only for a server that takes JWTs.
  const verifyJwt = jwt && (await import("./jwt.ts")).jwtVerifier(jwt);
  const auth = new Authenticator(options, tokens, closing.signal, verifyJwt);
  const guards = { host, auth, quotas, report, hosts, origins };

  const ready = async () => {
    if (closing.signal.aborted) throw new PerdureError("closed", "The server is closing. Try another, or try again.");
    await quotas.refresh().catch(() => {
      throw new PerdureError("store-unavailable", "The server cannot reach its store. Try another, or try again.");
    });
  };
  const app = createApp(guards, {
    routes: allRoutes(host, tokens, quotas, options.card),
    provider: jwt?.console && {
      issuer: jwt.issuer,
      clientId: jwt.console.clientId,
      parameters: jwt.console.parameters,
    },
    ready,
    metrics: metricsOf(runtime),
    hook: webhookHandler(options.webhooks ?? {}, host, quotas),
  });
  const outbox = new Outbox(runtime, options.notify ?? [], report);

  await quotas.refresh();
  await outbox.start();
  // Has the store connect for hints now, or the first client would miss the deltas of that moment.
  runtime.store.watch(undefined, () => {})();
  const refreshing = setInterval(() => quotas.refresh().catch(report), QUOTAS_FRESH_MS).unref();

  const listening: HttpServer[] = [];
  const fetch = async (request: Request) => app.fetch(request);
  const adapter = getRequestListener(fetch, { overrideGlobalObjects: false });
  const listener: RequestListener = (request, response) => {
    restoreBody(request);
    return adapter(request, response);
  };
  const upgrade = createUpgrade(guards, listener);
  return {
    runtime,
    fetch,
    chat: chatHandler("chat", guards),
    agUi: chatHandler("agUi", guards),
    listener,
    upgrade,
    listen({ port = 0, host: address = "127.0.0.1" } = {}) {
      const server = createHttpServer({ keepAliveTimeout: KEEP_ALIVE_MS }, listener).on("upgrade", upgrade);
      listening.push(server);
      return bind(server, port, address);
    },
    async close() {
      closing.abort();
      clearInterval(refreshing);
      await Promise.all([outbox.stop(), ...listening.map(drain)]);
    },
  };
}

async function bind(server: HttpServer, port: number, host: string): Promise<string> {
  // A burst of clients would otherwise overflow the queue, and wait seconds to be tried again.
  await once(server.listen({ port, host, backlog: 4096 }), "listening").catch((error) => {
    const cause = error.code === "EADDRINUSE" ? "another program has that port" : messageOf(error);
    throw new PerdureError(
      "invalid-address",
      `Cannot listen on ${host}:${port}: ${cause}. Choose another with --port.`,
    );
  });
  const bound = (server.address() as AddressInfo).port;
  server.once("close", registerServer(perdureHome(), bound));
  return `http://${host.includes(":") ? `[${host}]` : host}:${bound}`;
}

/** Takes no more connections, and lets requests that have begun be answered. */
async function drain(server: HttpServer): Promise<void> {
  const idling = setInterval(() => server.closeIdleConnections(), 20);
  await once(server.close(), "close", { signal: AbortSignal.timeout(LAST_ANSWERS_MS) }).catch(() => {
    server.closeAllConnections();
  });
  clearInterval(idling);
}
