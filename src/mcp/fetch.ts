import { request as http, type IncomingMessage } from "node:http";
import { request as https } from "node:https";
import { Readable } from "node:stream";
import type { FetchLike } from "@modelcontextprotocol/client";
import { isLoopback } from "../models/endpoint.ts";
import { ProxyAgent, proxyFor } from "../models/proxy.ts";

/** A `fetch` that goes through the proxy that the environment names, which Node's own does not. */
export const proxiedFetch: FetchLike = async (address, init) => {
  const url = new URL(address);
  const proxy = isLoopback(url) ? undefined : proxyFor(url, process.env);
  if (!proxy) return fetch(url, init);
  const request = new Request(url, init);
  const body = Buffer.from(await request.arrayBuffer());
  const agent = new ProxyAgent(proxy);
  const signal = init?.signal ?? undefined;
  const options = { agent, signal, method: request.method, headers: Object.fromEntries(request.headers) };
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    const sent = (url.protocol === "https:" ? https : http)(url, options, resolve).on("error", reject);
    if (signal) agent.signals.set(sent, signal);
    sent.end(body);
  });
  const { statusCode: status = 0, statusMessage: statusText, headersDistinct } = response;
  const headers = Object.entries(headersDistinct).map(([name, values = []]): [string, string] => [
    name,
    values.join(", "),
  ]);
  const isEmpty = [204, 205, 304].includes(status);
  if (isEmpty) response.resume();
  return new Response(isEmpty ? null : (Readable.toWeb(response) as ReadableStream), { status, statusText, headers });
};
