import { createServer, type IncomingMessage, type RequestListener, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { WebSocketServer } from "ws";
import { PerdureError } from "../core/errors.ts";
import { MAX_BYTES } from "./body.ts";
import type { Front } from "./http.ts";
import { checkOrigin } from "./origin.ts";
import { problemResponse } from "./problems.ts";
import type { Mount } from "./route.ts";

export type Upgrade = (request: IncomingMessage, socket: Duplex, head: Buffer) => void;

const GOING_AWAY = 1001;
const POLICY_VIOLATION = 1008;

/** Takes WebSocket upgrades, with the checks that every request gets. Any other offer is left to `listener`. */
export function createUpgrade(front: Front, mounts: Mount[], listener: RequestListener): Upgrade {
  const plain = createServer(listener);
  const handlers = new Map(mounts.flatMap(({ sockets = {} }) => Object.entries(sockets)));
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
    checkOrigin(request, front);
    const caller = await front.gate.callerOf(request);
    front.quotas.count(caller.tenant);
    const handle = handlers.get(path);
    if (!handle)
      throw new PerdureError("no-route", `There is no WebSocket here. Try ${[...handlers.keys()].join(", ")}.`);

    server.handleUpgrade(incoming, stream, head, async (socket) => {
      const gone = new AbortController();
      // The library closes a socket that breaks the protocol, and that is the client's affair.
      socket.on("error", () => {}).on("close", () => gone.abort());
      socket.on("message", () => {
        try {
          front.quotas.count(caller.tenant);
        } catch {
          socket.close(POLICY_VIOLATION, "The tenant is over its requests a minute.");
        }
      });
      const lasting = front.gate.lasting(request, [gone.signal]);
      const close = () => {
        // A client that ignores the closing frame must not be heard any more.
        socket.removeAllListeners("message");
        socket.close(GOING_AWAY, "The token has lapsed, or the server is closing.");
      };
      if (lasting.aborted) return close();
      lasting.addEventListener("abort", close);
      try {
        await handle(socket, caller);
      } catch (error) {
        front.report(error);
        socket.terminate();
      }
    });
  }

  return (incoming, stream, head) => {
    stream.on("error", () => stream.destroy());
    // Java's client and `curl --http2` offer HTTP/2 with an ordinary request, and Node hands every offer over here.
    if (incoming.headers.upgrade?.toLowerCase() !== "websocket") {
      stream.unshift(Buffer.concat([withoutOffer(incoming), head]));
      return void plain.emit("connection", stream);
    }
    accept(incoming, stream, head).catch(async (error) => {
      const response = problemResponse(error, front.report);
      const body = await response.text();
      const lines = [`HTTP/1.1 ${response.status} ${STATUS_CODES[response.status]}`, "connection: close"];
      lines.push("content-type: application/json", `content-length: ${Buffer.byteLength(body)}`, "", body);
      stream.end(lines.join("\r\n"), () => stream.destroy());
    });
  };
}

/** A request's head, to be read again. It asks to close, since no drain would find the connection afterwards. */
function withoutOffer({ method, url, headersDistinct }: IncomingMessage): Buffer {
  const headers = Object.entries({ ...headersDistinct, upgrade: [], connection: ["close"] });
  const lines = headers.flatMap(([name, values]) => values.map((value) => `${name}: ${value}`));
  return Buffer.from([`${method} ${url} HTTP/1.1`, ...lines, "", ""].join("\r\n"), "latin1");
}
