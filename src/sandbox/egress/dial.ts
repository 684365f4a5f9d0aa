import { once } from "node:events";
import { request as requestHttp } from "node:http";
import { request as requestHttps } from "node:https";
import { connect, isIP, type Socket } from "node:net";
import { unescape as percentDecode } from "node:querystring";
import { proxyFor } from "../../settings/proxy.ts";
import { authorityOf, type Destination } from "./hosts.ts";

/** How long one address gets before the next is tried. Node's default of 250 ms fails distant servers. */
const ATTEMPT_TIMEOUT = 2_000;

/** Connects to one of these addresses, and never asks a resolver, whose second answer might differ. */
export async function dial({ host, port }: Destination, addresses: readonly string[], signal: AbortSignal) {
  const found = addresses.map((address) => ({ address, family: isIP(address) }));
  const socket = connect({
    host,
    port,
    allowHalfOpen: true,
    noDelay: true,
    autoSelectFamily: true,
    autoSelectFamilyAttemptTimeout: ATTEMPT_TIMEOUT,
    lookup: (_host, _options, done) => process.nextTick(done, null, found),
  });
  try {
    await once(socket, "connect", { signal });
    return socket;
  } catch (error) {
    socket.destroy();
    throw error instanceof AggregateError ? error.errors[0] : error;
  }
}

/** The proxy that the user's own variables name for a destination, if any. */
export function upstreamFor(destination: Destination): URL | undefined {
  return proxyFor(new URL(`${destination.port === 80 ? "http" : "https"}://${authorityOf(destination)}`), process.env);
}

/** Opens a tunnel through the user's own proxy. */
export async function dialThrough(proxy: URL, destination: Destination, signal: AbortSignal): Promise<Socket> {
  const path = authorityOf(destination);
  const login = Buffer.from(percentDecode(`${proxy.username}:${proxy.password}`)).toString("base64");
  const host = proxy.hostname.replace(/^\[|\]$/g, "");
  const headers = { host: path, ...(proxy.username && { "proxy-authorization": `Basic ${login}` }) };
  const options = { method: "CONNECT", host, port: proxy.port, path, headers, agent: false, signal };
  const request =
    proxy.protocol === "https:"
      ? requestHttps({ ...options, servername: isIP(host) ? "" : host })
      : requestHttp(options);
  const [response, socket, head] = await once(request.end(), "connect");
  if (response.statusCode !== 200) {
    socket.destroy();
    throw new Error(`the user's own proxy answered ${response.statusCode}`);
  }
  socket.unshift(head);
  return socket;
}
