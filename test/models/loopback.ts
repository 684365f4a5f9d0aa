import { once } from "node:events";
import { createServer, type IncomingHttpHeaders } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export interface Received {
  method?: string;
  url: string;
  headers: IncomingHttpHeaders;
  body: string;
}

export interface Served {
  status?: number;
  headers?: Record<string, string>;
  json?: unknown;
  events?: object[];
  bytes?: Buffer;
}

/** A server for routes that the scripted model server lacks. What `answer` does not know is a 404. */
export async function loopback(answer: (request: Received, index: number) => Served | undefined) {
  const requests: Received[] = [];
  const server = createServer(async (incoming, outgoing) => {
    const { method, url = "", headers } = incoming;
    const request = { method, url, headers, body: await text(incoming) };
    const {
      status = 200,
      json,
      events,
      bytes,
      ...rest
    } = answer(request, requests.push(request) - 1) ?? { status: 404 };
    outgoing.writeHead(status, { "content-type": events ? "text/event-stream" : "application/json", ...rest.headers });
    outgoing.end(
      bytes ?? events?.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("") ?? JSON.stringify(json ?? {}),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { origin, url: `${origin}/v1`, requests };
}

export const chatReply = (content: string): Served => ({
  events: [{ choices: [{ index: 0, delta: { content }, finish_reason: "stop" }] }],
});

/** A Chat Completions host that takes one key, and lists these models. */
export const hostWith = (key: string, data: object[]) =>
  loopback(({ url, headers }) => {
    if (headers.authorization !== `Bearer ${key}`)
      return { status: 401, json: { error: { message: "Invalid API Key" } } };
    return url.startsWith("/v1/models") ? { json: { data } } : chatReply("Hello there.");
  });
