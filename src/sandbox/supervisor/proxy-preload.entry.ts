// Loaded into every Node process in the sandbox, since `fetch` ignores the proxy variables and npm hangs on a refusal.
// It costs nothing until the first connection, and needs no library: it extends what Node already has.

import { subscribe, unsubscribe } from "node:diagnostics_channel";
import type { ClientRequest } from "node:http";
import type { Duplex } from "node:stream";

interface Request {
  origin: string | URL;
  path: string;
  headers?: Record<string, string>;
}
interface Target {
  hostname: string;
  port: string;
  servername?: string;
}
interface Dispatcher {
  dispatch(request: Request, handler: unknown): boolean;
}
type Connected = (error: Error | null, socket?: Duplex) => void;
type AgentClass = new (options: { connect(target: Target, done: Connected): void }) => Dispatcher;
/** The insides of `http.Agent`. */
interface Pool {
  requests: Record<string, ClientRequest[] | undefined>;
  getName(options: object): string;
  addRequest(request: ClientRequest, options: object): void;
  removeSocket(socket: Duplex, options: object): void;
}

/** Where `fetch` keeps its dispatcher. From undici 8, which Node 26 has, the first version is only a wrapper. */
const DISPATCHER = Symbol.for(
  `undici.globalDispatcher.${Number.parseInt(process.versions.undici ?? "", 10) >= 8 ? 2 : 1}`,
);
const globals = globalThis as Record<symbol, Dispatcher | undefined>;

const authorization = ({ username, password }: URL) => ({
  "proxy-authorization": `Basic ${Buffer.from(decodeURIComponent(`${username}:${password}`)).toString("base64")}`,
});

function tunnel(proxy: URL, { hostname, port, servername }: Target, done: Connected): void {
  const path = `${hostname.includes(":") ? `[${hostname}]` : hostname}:${port || 443}`;
  const options = { host: proxy.hostname, port: proxy.port, method: "CONNECT", path, agent: false };
  process
    .getBuiltinModule("node:http")
    .request({ ...options, headers: { host: path, ...authorization(proxy) } })
    .on("error", done)
    .on("connect", ({ statusCode }, socket) => {
      if (statusCode !== 200) {
        socket.destroy();
        return done(new Error(`The sandbox's proxy refused ${path} with status ${statusCode}.`));
      }
      // Most public servers pick their certificate by this name, and an address is not allowed as one.
      const name = servername || (process.getBuiltinModule("node:net").isIP(hostname) ? undefined : hostname);
      const secure = process.getBuiltinModule("node:tls").connect({ socket, host: hostname, servername: name });
      secure.once("error", done).once("secureConnect", () => done(null, secure.off("error", done)));
    })
    .end();
}

function throughProxy(proxy: URL, direct: Dispatcher): Dispatcher {
  const tunnelled = new (direct.constructor as AgentClass)({ connect: (target, done) => tunnel(proxy, target, done) });
  const dispatch = (request: Request, handler: unknown) => {
    const { protocol, hostname, host, origin } = new URL(request.origin);
    const bypassed = process.env.no_proxy?.split(",").includes(hostname.replace(/^\[|\]$/g, ""));
    if (bypassed) return direct.dispatch(request, handler);
    if (protocol === "https:") return tunnelled.dispatch(request, handler);
    const headers = { ...request.headers, host, ...authorization(proxy) };
    return direct.dispatch({ ...request, origin: proxy.origin, path: origin + request.path, headers }, handler);
  };
  return { dispatch };
}

/**
 * npm's proxy agent turns a refusal into a socket that cannot be written to. Node discards such a socket if it was made
 * for a queued request, and makes another, without end. So the next request leaves the queue before it gets its socket.
 */
function unblockQueues(): void {
  unsubscribe("net.client.socket", unblockQueues);
  const pool = process.getBuiltinModule("node:http").Agent.prototype as unknown as Pool;
  const { addRequest, removeSocket } = pool;
  pool.removeSocket = function (socket, options) {
    const name = this.getName(options);
    // Proxy agents have this method, and Node's own do not.
    const [next, ...rest] = ("connect" in this && this.requests[name]) || [];
    if (!next) return removeSocket.call(this, socket, options);
    delete this.requests[name];
    removeSocket.call(this, socket, options);
    addRequest.call(this, next, options);
    if (rest.length) this.requests[name] = [...(this.requests[name] ?? []), ...rest];
  };
}

const builtIn = globalThis.fetch;
let dispatcher: Dispatcher | undefined;

if (builtIn && typeof process.getBuiltinModule === "function") {
  subscribe("net.client.socket", unblockQueues);
  globalThis.fetch = function fetch(input, init) {
    const proxy = process.env.https_proxy;
    // Touching `Headers` makes Node load its client, and so make its dispatcher.
    const direct = new Headers() && globals[DISPATCHER];
    // A program that chose a dispatcher of its own, such as a mock, keeps it.
    if (!proxy || direct?.constructor.name !== "Agent") return builtIn(input, init);
    dispatcher ??= throughProxy(new URL(proxy), direct);
    return builtIn(input, { dispatcher, ...init } as RequestInit);
  };
}
