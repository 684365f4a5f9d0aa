import type { Readable, Writable } from "node:stream";
import { messageOf, PerdureError, type Problem } from "../../core/errors.ts";

/** A set of methods that one side offers the other. Each takes one JSON value and gives one. */
type Methods<T> = Record<keyof T, (params: never) => unknown>;
export type Params<F> = F extends (params: infer P) => unknown ? P : never;
export type Answer<F> = F extends (params: never) => infer R ? Awaited<R> : never;
export type Handlers<T> = { [M in keyof T]: (params: Params<T[M]>) => Answer<T[M]> | Promise<Answer<T[M]>> };

interface Message {
  id?: number;
  method?: string;
  params?: unknown;
  result?: unknown;
  error?: Problem;
}

/** Room for the largest file as base 64. The other side may be hostile, so nothing is buffered without bound. */
const MAX_MESSAGE_BYTES = 48 * 1024 * 1024;

/** Requests in both directions over a pair of streams, one JSON message a line. */
export class Peer<Theirs extends Methods<Theirs>, Ours extends Methods<Ours>> {
  readonly #output: Writable;
  readonly #handlers: Map<string, (params: never) => unknown>;
  readonly #pending = new Map<number, { resolve(result: never): void; reject(error: Error): void }>();
  #nextId = 0;
  #failure: Error | undefined;

  constructor(input: Readable, output: Writable, handlers: Handlers<Ours>, onBreak: (cause: string) => void) {
    this.#output = output;
    this.#handlers = new Map(Object.entries(handlers));
    // A broken pipe shows as the end of the input too, and is handled there.
    output.on("error", () => {});
    input.on("error", () => {});
    let line = "";
    input.setEncoding("utf8").on("data", (text: string) => {
      try {
        for (const [index, piece] of text.split("\n").entries()) {
          if (index > 0) {
            this.#receive(JSON.parse(line));
            line = "";
          }
          line += piece;
        }
        if (line.length > MAX_MESSAGE_BYTES) throw new Error("a message is too long");
      } catch (error) {
        input.destroy();
        onBreak(`its supervisor broke the protocol (${messageOf(error)})`);
      }
    });
  }

  request<M extends keyof Theirs & string>(method: M, params: Params<Theirs[M]>): Promise<Answer<Theirs[M]>> {
    if (this.#failure) return Promise.reject(this.#failure);
    const id = this.#nextId++;
    this.#send({ id, method, params });
    return new Promise((resolve, reject) => this.#pending.set(id, { resolve, reject }));
  }

  /** Sends with no answer. */
  notify<M extends keyof Theirs & string>(method: M, params: Params<Theirs[M]>): void {
    this.#send({ method, params });
  }

  /** Whether the other side is behind with its reading. */
  get congested(): boolean {
    return this.#output.writableNeedDrain;
  }

  /** Fails every open request, and every later one. */
  fail(error: Error): void {
    this.#failure ??= error;
    for (const { reject } of this.#pending.values()) reject(this.#failure);
    this.#pending.clear();
  }

  #send(message: Message): void {
    if (this.#output.writable) this.#output.write(`${JSON.stringify(message)}\n`);
  }

  #receive({ id, method, params, result, error }: Message): void {
    if (method !== undefined) {
      if (this.#output.writableLength > 4 * MAX_MESSAGE_BYTES) throw new Error("it asks, and reads no answers");
      void this.#serve(method, params).then((answer) => id === undefined || this.#send({ id, ...answer }));
    } else if (id !== undefined) {
      if (error) this.#pending.get(id)?.reject(new PerdureError(String(error.code), String(error.message)));
      else this.#pending.get(id)?.resolve(result as never);
      this.#pending.delete(id);
    }
  }

  async #serve(method: string, params: unknown): Promise<Message> {
    try {
      const handler = this.#handlers.get(method);
      if (!handler) throw new Error("No such method.");
      return { result: await handler(params as never) };
    } catch (error) {
      return {
        error: { code: error instanceof PerdureError ? error.code : "sandbox-error", message: messageOf(error) },
      };
    }
  }
}
