// Calls and streams over a local socket, as JSON Lines. Both ends belong to the same user.

import { once } from "node:events";
import { createInterface } from "node:readline";
import type { Duplex } from "node:stream";
import { PerdureError, type Problem, toProblem } from "../core/errors.ts";

export interface RpcRequest {
  /** The session whose method it is. Without one, it is the host's. */
  session?: string;
  method: string;
  args: unknown[];
}

/** `signal` is the index of the argument that gets an `AbortSignal`. A message with only an id cancels that request. */
type RequestMessage = { id: number; signal?: number } & Partial<RpcRequest>;
type ResponseMessage = { id: number; item?: unknown; end?: true; result?: unknown; error?: Problem };

export const CONNECTION_LOST = "daemon-lost";

/** Returns false if the socket's buffer is full. */
function send(socket: Duplex, message: RequestMessage | ResponseMessage): boolean {
  // JSON leaves these two as they are, and the `readline` of newer Nodes ends a line at them.
  const line = JSON.stringify(message).replaceAll("\u2028", "\\u2028").replaceAll("\u2029", "\\u2029");
  return !socket.writable || socket.write(`${line}\n`);
}

function receive<Message>(socket: Duplex, onMessage: (message: Message) => void): void {
  // An error closes the socket, and is handled there.
  socket.on("error", () => {});
  createInterface({ input: socket, crlfDelay: 0 })
    .on("error", () => {})
    .on("line", (line) => {
      try {
        onMessage(JSON.parse(line));
      } catch {
        socket.destroy();
      }
    });
}

/** Answers each request with what `handle` returns: a value, or the items of an async generator. */
export function serve(socket: Duplex, handle: (request: RpcRequest) => unknown): void {
  const open = new Map<number, AbortController>();
  socket.on("close", () => {
    for (const request of open.values()) request.abort();
  });
  const answer = async (
    { id, signal: at, session, method = "", args: given = [] }: RequestMessage,
    signal: AbortSignal,
  ) => {
    // JSON has no undefined.
    const args = given.map((arg, index) => (index === at ? { ...Object(arg), signal } : (arg ?? undefined)));
    const result = await handle({ session, method, args });
    if (!(Symbol.asyncIterator in Object(result))) return result;
    for await (const item of result as AsyncIterable<unknown>) {
      if (signal.aborted) break;
      if (!send(socket, { id, item })) await once(socket, "drain", { signal });
    }
  };
  receive<RequestMessage>(socket, (message) => {
    const { id } = message;
    if (message.method === undefined) return open.get(id)?.abort();
    const request = new AbortController();
    open.set(id, request);
    answer(message, request.signal)
      .then(
        (result) => send(socket, { id, end: true, result }),
        (error) => send(socket, { id, end: true, error: toProblem(error) }),
      )
      .finally(() => open.delete(id));
  });
}

/** The client's end of a connection. */
export class Channel {
  readonly #socket: Duplex;
  readonly #open = new Map<number, (answer: ResponseMessage) => void>();
  #nextId = 0;

  constructor(socket: Duplex) {
    this.#socket = socket;
    receive<ResponseMessage>(socket, (answer) => this.#open.get(answer.id)?.(answer));
    socket.on("close", () => {
      for (const [id, onMessage] of this.#open) onMessage(connectionLost(id));
    });
  }

  get isOpen(): boolean {
    return !this.#socket.destroyed;
  }

  close(): void {
    this.#socket.destroy();
  }

  async call<Result>(request: RpcRequest): Promise<Result> {
    return (await this.stream(request).next()).value as Result;
  }

  /** An `AbortSignal` among the options of the last argument reaches the other end. */
  async *stream<Item>({ args, ...request }: RpcRequest): AsyncGenerator<Item, unknown> {
    const id = this.#nextId++;
    // The last argument may also be the user's own data, with a field of that name.
    const { signal: given } = Object(args.at(-1));
    const signal = given instanceof AbortSignal ? given : undefined;
    const responses: ResponseMessage[] = this.isOpen ? [] : [connectionLost(id)];
    let wake = () => {};
    this.#open.set(id, (answer) => {
      responses.push(answer);
      wake();
    });
    const cancel = () => send(this.#socket, { id });
    send(this.#socket, { id, ...request, args, signal: signal && args.length - 1 });
    if (signal?.aborted) cancel();
    signal?.addEventListener("abort", cancel);
    let ended = false;
    try {
      for (;;) {
        if (!responses.length) await new Promise<void>((resolve) => (wake = resolve));
        for (const { item, end, result, error } of responses.splice(0)) {
          ended = end === true;
          if (error) throw new PerdureError(error.code, error.message);
          if (ended) return result;
          yield item as Item;
        }
      }
    } finally {
      signal?.removeEventListener("abort", cancel);
      this.#open.delete(id);
      if (!ended) cancel();
    }
  }
}

function connectionLost(id: number): ResponseMessage {
  const message = "The daemon ended before it answered. Nothing is lost. To see why, run: perdure daemon status";
  return { id, end: true, error: { code: CONNECTION_LOST, message } };
}
