import type { WebSocket } from "ws";
import type { Caller } from "../../host/caller.ts";
import type { Mount, Services } from "../route.ts";
import { AppServerConnection } from "./connection.ts";

/** A client that is this far behind is dropped. It loses nothing, since `thread/resume` reads the log. */
const MAX_UNSENT = 64 * 1024 * 1024;

/** The app server on a WebSocket, a message a frame. Codex's own interface takes no path, so it is at the root too. */
export function appServer({ host }: Services): Mount {
  function serve(socket: WebSocket, caller: Caller) {
    const connection = new AppServerConnection(host.as(caller), (message) => {
      if (socket.bufferedAmount > MAX_UNSENT) socket.terminate();
      else socket.send(JSON.stringify(message));
    });
    socket.on("close", () => connection.close());
    return (message: Buffer) => connection.peer.receive(message);
  }
  return { sockets: { "/v1/app-server": serve, "/": serve } };
}
