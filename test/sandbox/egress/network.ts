// A proxy, and loopback servers for it to reach. No test here connects to any other address.

import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer, type IncomingMessage, type RequestListener, type RequestOptions, request } from "node:http";
import { createServer as createSecureServer } from "node:https";
import type { AddressInfo, Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { connect } from "node:tls";
import { onTestFinished, vi } from "vitest";
import { createAuthority } from "../../../src/sandbox/egress/authority.ts";
import type { Connection, Refusal } from "../../../src/sandbox/egress/gate.ts";
import { type EgressOptions, type EgressProxy, startEgressProxy } from "../../../src/sandbox/egress/proxy.ts";

/** Stands for the public authority that real servers' certificates come from. */
export const serversAuthority = await createAuthority();

export async function service(respond: RequestListener = (_, response) => response.end("hello"), secure = false) {
  const server = secure
    ? createSecureServer({ SNICallback: (name, done) => done(null, serversAuthority.contextFor(name)) })
    : createServer();
  const requests: IncomingMessage[] = [];
  const sockets: Socket[] = [];
  server.on("connection", (socket) => sockets.push(socket));
  server.on("request", (incoming) => requests.push(incoming)).on("request", respond);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  const { port } = server.address() as AddressInfo;
  return { server, port, host: `127.0.0.1:${port}`, requests, sockets };
}

/** Every name resolves to this machine, unless the options say otherwise. */
export async function proxyFor(allowed: string[], options: Partial<EgressOptions> = {}) {
  for (const name of Object.keys(process.env)) if (/_proxy$/i.test(name)) vi.stubEnv(name, undefined);
  const home = options.home ?? mkdtempSync(join(tmpdir(), "egress-home-"));
  const connections: Connection[] = [];
  const refusals: Refusal[] = [];
  const proxy = await startEgressProxy({
    home,
    allowed: () => allowed,
    resolve: async () => ["127.0.0.1"],
    ca: serversAuthority.certificate,
    onConnect: (connection) => void connections.push(connection),
    onRefused: (refusal) => void refusals.push(refusal),
    ...options,
  });
  onTestFinished(async () => {
    await proxy.close();
    vi.unstubAllEnvs();
    rmSync(home, { recursive: true, force: true });
  });
  return { ...proxy, home, connections, refusals };
}

export async function send(options: RequestOptions, body?: string | Buffer) {
  const [answer] = (await once(request(options).end(body), "response")) as [IncomingMessage];
  const bytes = await buffer(answer);
  return { status: answer.statusCode, headers: answer.headers, bytes, text: bytes.toString() };
}

export const get = (proxy: EgressProxy, url: string, options: RequestOptions = {}, body?: string | Buffer) =>
  send({ socketPath: proxy.socket, path: url, agent: false, ...options }, body);

export async function tunnel(proxy: EgressProxy, authority: string) {
  const asking = request({ socketPath: proxy.socket, method: "CONNECT", path: authority, agent: false }).end();
  const [answer, socket, head] = (await once(asking, "connect")) as [IncomingMessage, Socket, Buffer];
  socket.on("error", () => {}).unshift(head);
  return { status: answer.statusCode, socket };
}

/** Makes an HTTPS request through a tunnel, trusting the proxy's authority unless `ca` is given. */
export async function getSecurely(
  proxy: EgressProxy,
  authority: string,
  options: RequestOptions & { ca?: string } = {},
) {
  const { socket } = await tunnel(proxy, authority);
  const ca = options.ca ?? readFileSync(proxy.caFile ?? "");
  const host = authority.split(":")[0];
  const secured = connect({ socket, ca, host, servername: host === "127.0.0.1" ? "" : host });
  return send({ createConnection: () => secured, ...options });
}
