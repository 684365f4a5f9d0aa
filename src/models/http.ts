import http, { type Agent, type IncomingMessage } from "node:http";
import { isLoopback } from "./endpoint.ts";

export interface HttpRequest {
  headers?: Record<string, string>;
  /** JSON. Without it, the request is a GET. */
  body?: string;
  signal: AbortSignal;
  /** Called once the whole request has left. */
  onSent?(): void;
}

const CONNECT_TIMEOUT = 8000;
/** `timeout` closes only idle sockets. It is long enough for a connection to outlast most tool calls. */
const POOL = { keepAlive: true, timeout: 60_000 };
const agents = new Map<string, Promise<Agent>>();

/** Sends one request. It follows no redirect, so a key goes only where it was meant to, and has no hidden timeout. */
export async function send(url: URL, options: HttpRequest): Promise<IncomingMessage> {
  const { body, signal, onSent } = options;
  const agent = await agentFor(url);
  const transport = url.protocol === "https:" ? await import("node:https") : http;
  const headers = { "user-agent": "perdure", ...(body && { "content-type": "application/json" }), ...options.headers };
  return new Promise((resolve, reject) => {
    let answered = false;
    const request = transport.request(url, { method: body ? "POST" : "GET", agent, headers, signal }, (response) => {
      answered = true;
      resolve(response);
    });
    request.on("error", (error: NodeJS.ErrnoException) => {
      // A pooled connection that the server had already closed says nothing of the server's health.
      if (!answered && request.reusedSocket && error.code === "ECONNRESET") resolve(send(url, options));
      else reject(error);
    });
    request.once("socket", (socket) => {
      if (!socket.connecting) return;
      // The verdict waits a turn of the loop, so that a busy process does not miss a connection that was made.
      const giveUp = () => socket.connecting && request.destroy(new Error("the connection timed out"));
      const timer = setTimeout(() => setImmediate(giveUp), CONNECT_TIMEOUT);
      const cancel = () => clearTimeout(timer);
      socket.once("connect", cancel).once("close", cancel);
    });
    request.end(body, onSent);
  });
}

function agentFor(url: URL): Promise<Agent> {
  const agent = agents.get(url.origin) ?? makeAgent(url);
  agents.set(url.origin, agent);
  return agent;
}

async function makeAgent(url: URL): Promise<Agent> {
  if (!isLoopback(url) && Object.keys(process.env).some((name) => /^(https?|all)_proxy$/i.test(name))) {
    const proxy = (await import("proxy-from-env")).getProxyForUrl(url.href);
    if (proxy) return new (await import("https-proxy-agent")).HttpsProxyAgent(proxy, POOL);
  }
  return url.protocol === "https:" ? new (await import("node:https")).Agent(POOL) : new http.Agent(POOL);
}
