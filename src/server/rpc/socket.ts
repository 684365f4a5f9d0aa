import type { Mount, Services } from "../route.ts";
import { Access } from "../turns/access.ts";
import { Connection } from "./connection.ts";

/** A client that is this far behind is dropped. It loses nothing, since `thread/resume` reads the log. */
const MAX_UNSENT = 64 * 1024 * 1024;
/** Past this many unanswered requests, the socket is not read. */
const MAX_UNANSWERED = 32;

/** The app server on a WebSocket, a message a frame. */
export const appServer = ({ sessions }: Services): Mount => ({
  sockets: {
    "/v1/app-server"(socket, caller) {
      const connection = new Connection(new Access(sessions, caller), (message) => {
        if (socket.bufferedAmount > MAX_UNSENT) socket.terminate();
        else socket.send(JSON.stringify(message));
      });
      let unanswered = 0;
      socket.on("message", async (frame: Buffer) => {
        if (++unanswered === MAX_UNANSWERED) socket.pause();
        await connection.peer.receive(frame);
        if (unanswered-- === MAX_UNANSWERED) socket.resume();
      });
      socket.on("close", () => connection.close());
    },
  },
});
