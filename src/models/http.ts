import http, { type Agent, type IncomingMessage } from "node:http";
import { isLoopback } from "./endpoint.ts";
import type { Environment } from "./providers.ts";
import type { ProxyAgent } from "./proxy.ts";

export interface HttpRequest {
  headers?: Record<string, string>;
  /** JSON. Without it, the request is a GET. */
  body?: string;
  signal: AbortSignal;
  /** Where a proxy is named. The default is `process.env`. */
  env?: Environment;
  /** Called once the whole request has left. */
  onSent?(): void;
}

const CONNECT_TIMEOUT = 8000;
/** `timeout` closes only idle sockets. It is long enough for a connection to outlast most tool calls. */
const POOL = { keepAlive: true, timeout: 60_000 };
const agents = new Map<string, Promise<Agent | ProxyAgent>>();

/** Sends one request. It follows no redirect, so a key goes only where it was meant to, and has no hidden timeout. */
export async function send(url: URL, options: HttpRequest): Promise<IncomingMessage> {
  const { body, signal, onSent, env = process.env } = options;
  const mayUseProxy = !isLoopback(url) && Object.keys(env).some((name) => /^(https?|all)_proxy$/i.test(name));
  const proxy = mayUseProxy ? (await import("./proxy.ts")).proxyFor(url, env) : undefined;
  const agent = await agentFor(url, proxy);
  const transport = url.protocol === "https:" ? await import("node:https") : http;
  const headers = { "user-agent": "perdure", ...(body && { "content-type": "application/json" }), ...options.headers };
  return new Promise((resolve, reject) => {
    let answered = false;
    const request = transport.request(url, { method: body ? "POST" : "GET", agent, headers, signal }, (response) => {
      answered = true;
      resolve(response);
    });
    let connected = false;
    const connecting = new AbortController();
    if ("signals" in agent) agent.signals.set(request, connecting.signal);
    const giveUp = (error: unknown) => {
      if (connected) return;
      fail(error);
      connecting.abort();
      request.destroy();
    };
    const fail = (error: unknown) =>
      reject(
        proxy && !connected && error !== signal.reason ? Object.assign(error as Error, { proxy: proxy.host }) : error,
      );
    const onAbort = () => giveUp(signal.reason);
    // Giving up waits for one turn of the event loop, so that a busy process does not miss a connection that was made.
    const timer = setTimeout(() => setImmediate(giveUp, new Error("the connection timed out")), CONNECT_TIMEOUT);
    signal.addEventListener("abort", onAbort);
    const onConnected = () => {
      connected = true;
      clearTimeout(timer);
      signal.removeEventListener("abort", onAbort);
    };
    request.once("socket", (socket) => {
      if (request.reusedSocket) onConnected();
      else if (url.protocol === "https:") socket.once("secureConnect", onConnected);
      else if (socket.connecting) socket.once("connect", onConnected);
      else onConnected();
    });
    request.on("error", (error: NodeJS.ErrnoException) => {
      // A pooled connection that the server had already closed says nothing of the server's health.
      if (!answered && request.reusedSocket && error.code === "ECONNRESET") resolve(send(url, options));
      else fail(error);
      onConnected();
    });
    request.end(body, onSent);
  });
}

function agentFor(url: URL, proxy?: URL): Promise<Agent | ProxyAgent> {
  const key = `${url.origin} ${proxy ?? ""}`;
  const agent = agents.get(key) ?? makeAgent(url, proxy);
  agents.set(key, agent);
  return agent;
}

async function makeAgent(url: URL, proxy?: URL): Promise<Agent | ProxyAgent> {
  if (proxy) return new (await import("./proxy.ts")).ProxyAgent(proxy, POOL);
  return url.protocol === "https:" ? new (await import("node:https")).Agent(POOL) : new http.Agent(POOL);
}
