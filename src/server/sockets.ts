import { createServer, type IncomingMessage, type RequestListener, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import { PerdureError } from "../core/errors.ts";
import { TryLater } from "../host/try-later.ts";
import { MAX_BYTES } from "./body.ts";
import type { RequestGuards } from "./http.ts";
import { checkOrigin } from "./origin.ts";
import { problemResponse } from "./problems.ts";
import { SOCKET_PATHS, serveSocket } from "./rpc/socket.ts";

export type Upgrade = (request: IncomingMessage, socket: Duplex, head: Buffer) => void;

const GOING_AWAY = 1001;
const POLICY_VIOLATION = 1008;
const INTERNAL_ERROR = 1011;
/** Past this many unanswered messages, the socket is not read. */
const MAX_UNANSWERED = 32;

/** Takes WebSocket upgrades, with the checks that every request gets. Any other offer is left to `listener`. */
export function createUpgrade(guards: RequestGuards, listener: RequestListener): Upgrade {
  const plain = createServer(listener);
  const server = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    maxPayload: MAX_BYTES,
    // By default the first that was offered is sent back, which could be the token.
    handleProtocols: (offered) => offered.has("perdure") && "perdure",
  });

  async function accept(incoming: IncomingMessage, stream: Duplex, head: Buffer): Promise<void> {
    const headers = Object.entries(incoming.headers).map(([name, value]): [string, string] => [name, String(value)]);
    const [path = ""] = (incoming.url ?? "").split("?");
    const request = new Request(`http://unnamed/${path.slice(1)}`, { headers });
    checkOrigin(request, guards);
    const caller = await guards.auth.callerOf(request);
    await guards.quotas.count(caller.tenant);
    if (!SOCKET_PATHS.includes(path))
      throw new PerdureError("no-route", `There is no WebSocket here. Try ${SOCKET_PATHS.join(", ")}.`);

    server.handleUpgrade(incoming, stream, head, (socket) => {
      const gone = new AbortController();
      // The library closes a socket that breaks the protocol, and that is no error of the server's.
      socket.on("error", () => {}).on("close", () => gone.abort());
      const ended = guards.auth.requestSignal(request, [gone.signal]);
      const close = () => {
        // A client that ignores the closing frame must not get any more messages through.
        socket.removeAllListeners("message");
        socket.close(GOING_AWAY, "The token is no longer valid, or the server is closing.");
      };
      if (ended.aborted) return close();
      ended.addEventListener("abort", close);
      relay(socket, serveSocket(guards.host.as(caller), socket), caller.tenant, guards);
    });
  }

  return (incoming, stream, head) => {
    stream.on("error", () => stream.destroy());
    // Java's client and `curl --http2` offer HTTP/2 with an ordinary request, and Node hands every offer over here.
    if (incoming.headers.upgrade?.toLowerCase() !== "websocket") {
      stream.unshift(Buffer.concat([withoutUpgrade(incoming), head]));
      return void plain.emit("connection", stream);
    }
    accept(incoming, stream, head).catch(async (error) => {
      const response = problemResponse(error, guards.report);
      const body = await response.text();
      const lines = [`HTTP/1.1 ${response.status} ${STATUS_CODES[response.status]}`, "connection: close"];
      lines.push("content-type: application/json", `content-length: ${Buffer.byteLength(body)}`, "", body);
      stream.end(lines.join("\r\n"), () => stream.destroy());
    });
  };
}

/** Passes messages on in the order that they came, each once it has been counted as a request. */
function relay(
  socket: WebSocket,
  receive: (message: Buffer) => Promise<void>,
  tenant: string,
  guards: RequestGuards,
): void {
  let counted = Promise.resolve();
  let unanswered = 0;
  socket.on("message", async (message: Buffer) => {
    if (++unanswered === MAX_UNANSWERED) socket.pause();
    counted = counted.then(() => guards.quotas.count(tenant));
    try {
      await counted;
      await receive(message);
    } catch (error) {
      if (error instanceof TryLater) socket.close(POLICY_VIOLATION, "The tenant is over its requests a minute.");
      else if (socket.readyState === socket.OPEN) {
        guards.report(error);
        socket.close(INTERNAL_ERROR, "The server failed, and has told its operator why.");
      }
    }
    if (unanswered-- === MAX_UNANSWERED) socket.resume();
  });
}

/** A request's head, to be read again. It asks to close, since no drain would find the connection afterwards. */
function withoutUpgrade({ method, url, headersDistinct }: IncomingMessage): Buffer {
  const headers = Object.entries({ ...headersDistinct, upgrade: [], connection: ["close"] });
  const lines = headers.flatMap(([name, values]) => values.map((value) => `${name}: ${value}`));
  return Buffer.from([`${method} ${url} HTTP/1.1`, ...lines, "", ""].join("\r\n"), "latin1");
}
