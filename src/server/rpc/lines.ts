import type { Host } from "../../host/host.ts";
import { AppServerConnection } from "./connection.ts";
import type { RpcPeer } from "./peer.ts";

const MAX_MESSAGE = 32 * 1024 * 1024;
const LINE_FEED = 0x0a;
const SPACE = 0x20;

/** Serves one client, a message a line. */
export function serveLines(host: Host, input: AsyncIterable<Buffer>, send: (message: object) => void, home: string) {
  const connection = new AppServerConnection(host, send, home);
  return receiveLines(input, connection.peer).finally(() => connection.close());
}

/** Hands a stream's lines to a peer, until it ends and all are answered. `readline` would set no limit on a line. */
async function receiveLines(input: AsyncIterable<Buffer>, peer: RpcPeer): Promise<void> {
  const unanswered = new Set<Promise<unknown>>();
  let pieces: Buffer[] = [];
  let size = 0;
  const add = (piece: Buffer) => {
    const fitted = size <= MAX_MESSAGE;
    size += piece.length;
    if (size <= MAX_MESSAGE) pieces.push(piece);
    else if (fitted) peer.refuse(`A message may have ${MAX_MESSAGE} bytes at most. This line is skipped.`);
  };
  const endLine = () => {
    const line = Buffer.concat(size <= MAX_MESSAGE ? pieces : []);
    [pieces, size] = [[], 0];
    if (line.every((byte) => byte <= SPACE)) return;
    const answering: Promise<unknown> = peer.receive(line).finally(() => unanswered.delete(answering));
    unanswered.add(answering);
  };
  for await (let chunk of input) {
    for (let end = chunk.indexOf(LINE_FEED); end >= 0; end = chunk.indexOf(LINE_FEED)) {
      add(chunk.subarray(0, end));
      endLine();
      chunk = chunk.subarray(end + 1);
    }
    add(chunk);
  }
  endLine();
  await Promise.all(unanswered);
}
