import { once } from "node:events";
import { createServer, type IncomingHttpHeaders } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";

type KeyValues = { key: string; value: Record<string, unknown> }[];

export interface ReceivedSpan {
  name: string;
  traceId: string;
  spanId: string;
  parentSpanId?: string;
  status: { code?: number };
  attributes: Record<string, unknown>;
}

export const plain = (attributes: KeyValues) =>
  Object.fromEntries(attributes.map(({ key, value }) => [key, Object.values(value)[0]]));

/** An OTLP endpoint on loopback, which keeps what it receives. */
export async function startCollector() {
  const posts: { path?: string; headers: IncomingHttpHeaders; body: Buffer }[] = [];
  const server = createServer(async (request, response) => {
    const body = await buffer(request).catch(() => undefined);
    if (body && collector.status === 200) posts.push({ path: request.url, headers: request.headers, body });
    response.writeHead(collector.status).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const bodies = (path: string) => posts.filter((post) => post.path === path).map(({ body }) => JSON.parse(`${body}`));
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const collector = {
    env: { OTEL_EXPORTER_OTLP_ENDPOINT: url, OTEL_EXPORTER_OTLP_PROTOCOL: "http/json" },
    status: 200,
    posts,
    text: () => posts.map(({ body }) => body).join("\n"),
    spans: (): ReceivedSpan[] =>
      bodies("/v1/traces")
        .flatMap(({ resourceSpans }) => resourceSpans[0].scopeSpans[0].spans)
        .map((span) => ({ ...span, attributes: plain(span.attributes) })),
    metrics: () => bodies("/v1/metrics").flatMap(({ resourceMetrics }) => resourceMetrics[0].scopeMetrics[0].metrics),
  };
  return collector;
}
