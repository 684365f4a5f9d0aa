import type { WebSocket } from "ws";
import type { Host } from "../../host/host.ts";
import { AppServerConnection } from "./connection.ts";

/** Codex's own interface takes no path, so the app server is at the root too. */
export const SOCKET_PATHS = ["/v1/app-server", "/"];

/** A client that is this far behind is dropped. It loses nothing, since `thread/resume` reads the log. */
const MAX_UNSENT = 64 * 1024 * 1024;

/** Serves one client, a message a frame. The function that it returns takes a message, and resolves once that is answered. */
export function serveSocket(host: Host, socket: WebSocket): (message: Buffer) => Promise<void> {
  const connection = new AppServerConnection(host, (message) => {
    if (socket.bufferedAmount > MAX_UNSENT) socket.terminate();
    else socket.send(JSON.stringify(message));
  });
  socket.on("close", () => connection.close());
  return (message) => connection.peer.receive(message);
}
