import { once } from "node:events";
import {
  type IncomingHttpHeaders,
  type IncomingMessage,
  type OutgoingHttpHeaders,
  request as requestHttp,
  type ServerResponse,
} from "node:http";
import { isIP, type Socket } from "node:net";
import { Transform } from "node:stream";
import { pipeline } from "node:stream/promises";
import { connect as connectTls } from "node:tls";
import { createBrotliDecompress, createUnzip } from "node:zlib";
import { isPublic } from "./addresses.ts";
import { type CheckedCredential, isFor } from "./credentials.ts";
import type { Attempt, Gate, Route } from "./gate.ts";
import { authorityOf } from "./hosts.ts";
import type { Redactor } from "./redaction.ts";

/** Where a request goes. It comes from the request line or the tunnel, and never from `Host`. */
export interface Target {
  attempt: Attempt;
  secure: boolean;
  path: string;
}

export interface Forwarding {
  gate: Gate;
  credentialsFor(attempt: Attempt): CheckedCredential[];
  /** Works on bytes read as Latin-1. */
  redactor: Redactor;
  /** The authorities that servers are checked against, if not Node's own. */
  ca?: string;
}

const HOP_BY_HOP = /^(connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade)$/;
const DECODERS = new Map<string, () => Transform>([
  ["gzip", createUnzip],
  ["x-gzip", createUnzip],
  ["deflate", createUnzip],
  ["br", createBrotliDecompress],
]);

/** Passes one request on, over a connection of its own, and its answer back. */
export async function forward(request: IncomingMessage, response: ServerResponse, target: Target, by: Forwarding) {
  const finished = new AbortController();
  response.on("close", () => finished.abort());

  const route = await by.gate.route(target.attempt);
  const credentials = by
    .credentialsFor(target.attempt)
    .filter((one) => isFor(one, request.method, target.path) && (target.secure || mayGoInTheClear(one, route)));
  const plain = await by.gate.open(route, credentials.length > 0, finished.signal);
  const socket = target.secure ? await secure(plain, target.attempt.host, by.ca) : plain;

  const outgoing = requestHttp({
    method: request.method,
    path: target.path,
    headers: headersFor(request, target, credentials),
    createConnection: () => socket,
  });
  // A server may answer and hang up before it has read the whole request. A cut answer fails the pipeline below.
  outgoing.on("error", () => request.resume());
  request.pipe(outgoing);
  const answer = await new Promise<IncomingMessage>((resolve, reject) => {
    outgoing.on("response", resolve).on("error", reject);
    outgoing.on("close", () => reject(new Error("the server closed the connection")));
  });

  if (credentials.length) return relayRedacted(answer, response, by.redactor);
  response.writeHead(answer.statusCode ?? 502, endToEnd(answer.headers)).flushHeaders();
  await pipeline(answer, response);
}

/** The command chooses the scheme, so it must not be able to put a key on the internet unencrypted. */
function mayGoInTheClear({ pattern }: CheckedCredential, route: Route): boolean {
  return pattern.port === 80 || (!route.upstream && !route.addresses.some(isPublic));
}

async function secure(socket: Socket, host: string, ca: string | undefined): Promise<Socket> {
  const secured = connectTls({ socket, host, servername: isIP(host) ? "" : host, ca, rejectUnauthorized: true });
  socket.on("close", () => secured.destroy(new Error("the connection was closed")));
  secured.on("error", () => socket.destroy());
  await once(secured, "secureConnect");
  return secured;
}

function endToEnd(headers: IncomingHttpHeaders): IncomingHttpHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !HOP_BY_HOP.test(name)));
}

function headersFor(request: IncomingMessage, target: Target, credentials: CheckedCredential[]): OutgoingHttpHeaders {
  // A shared front end routes by `Host`, so a forged one could hand the request to another of its customers.
  const host = authorityOf(target.attempt).replace(target.secure ? /:443$/ : /:80$/, "");
  const headers = { ...endToEnd(request.headers), host } as OutgoingHttpHeaders;
  // Node would send the body of a GET with no framing, and the server would read it as a second request.
  if (request.headers["transfer-encoding"]) headers["transfer-encoding"] = "chunked";
  if (credentials.length) headers["accept-encoding"] = "identity";
  for (const { header, value } of credentials) headers[header.toLowerCase()] = value;
  return headers;
}

/** Relays an answer from a server that was given a credential, and may echo it. */
async function relayRedacted(answer: IncomingMessage, response: ServerResponse, redactor: Redactor) {
  const headers: OutgoingHttpHeaders = {};
  for (const [name, value = ""] of Object.entries(endToEnd(answer.headers))) {
    headers[redactor.redact(name)] = [value].flat().map(redactor.redact);
  }
  const encoding = answer.headers["content-encoding"]?.toLowerCase() ?? "identity";
  const hasBody = response.req.method !== "HEAD" && answer.statusCode !== 204 && answer.statusCode !== 304;
  const decoders: Transform[] = [];
  if (hasBody && encoding !== "identity") {
    const decoder = DECODERS.get(encoding);
    if (!decoder) throw new Error("its answer is in an encoding that cannot be checked for an echoed credential");
    decoders.push(decoder());
    delete headers["content-encoding"];
    delete headers["content-length"];
  }
  response.writeHead(answer.statusCode ?? 502, headers).flushHeaders();

  const stream = redactor.stream();
  const redacting = new Transform({
    transform: (chunk: Buffer, _, done) => done(null, Buffer.from(stream.push(chunk.toString("latin1")), "latin1")),
    flush: (done) => done(null, Buffer.from(stream.end(), "latin1")),
  });
  await pipeline([answer, ...decoders, redacting, response]);
}
