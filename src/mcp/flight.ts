import { randomUUID } from "node:crypto";
import type { ElicitRequestParams, ElicitResult, Progress } from "@modelcontextprotocol/client";
import type { ToolContext } from "../tools/context.ts";
import type { Listener } from "./connection.ts";
import type { Reply, Request } from "./requests.ts";
import type { Server } from "./server.ts";

/** The step's own timeout applies instead, since progress extends that one and a question suspends it. */
const NO_TIMEOUT = 2 ** 31 - 1;
/** How long a call is kept open for an answer. A later answer is still used, but the call must be sent again. */
const HOLD_MS = 3_600_000;

const held = new Map<string, Flight>();

/**
 * A request in flight. If a server of an older revision asks a question in the middle of it, the step ends with a
 * ticket, so that the question can be a durable wait, and a later step takes the request up again.
 */
export class Flight {
  readonly #stop = new AbortController();
  readonly #listener: Listener;
  readonly #ended: Promise<Reply>;
  #broken = false;
  #ctx?: ToolContext;
  #answer?: (answer: ElicitResult) => void;
  #expiry?: NodeJS.Timeout;

  private constructor(server: Server, request: Request, { session }: ToolContext) {
    this.#listener = { session: session.id };
    const onprogress = (progress: Progress) => this.#report(progress);
    const options = { signal: this.#stop.signal, timeout: NO_TIMEOUT, onprogress };
    this.#ended = server.use((connection) => {
      connection.listeners.add(this.#listener);
      return request(connection, options).finally(() => connection.listeners.delete(this.#listener));
    }, session.tenant);
    this.#ended.catch(() => {
      this.#broken = true;
    });
  }

  static start(server: Server, request: Request, ctx: ToolContext): Promise<Reply> {
    return new Flight(server, request, ctx).#follow(ctx);
  }

  static async resume(ticket: string, answer: ElicitResult, ctx: ToolContext): Promise<Reply> {
    const flight = held.get(ticket);
    held.delete(ticket);
    if (!flight || flight.#broken) return { kind: "forgotten" };
    clearTimeout(flight.#expiry);
    flight.#answer?.(answer);
    return flight.#follow(ctx);
  }

  /** Gives the request's reply, or the next question if that comes first. */
  async #follow(ctx: ToolContext): Promise<Reply> {
    const stop = () => this.#stop.abort(ctx.signal.reason);
    ctx.signal.addEventListener("abort", stop);
    this.#ctx = ctx;
    const asked = new Promise<Reply>((resolve) => {
      this.#listener.ask = (question) => this.#hold(question, resolve);
    });
    try {
      return await Promise.race([this.#ended, asked]);
    } finally {
      ctx.signal.removeEventListener("abort", stop);
      this.#ctx = undefined;
    }
  }

  #hold(question: ElicitRequestParams, reply: (reply: Reply) => void): Promise<ElicitResult> {
    const ticket = randomUUID();
    this.#listener.ask = undefined;
    held.set(ticket, this);
    this.#expiry = setTimeout(() => {
      held.delete(ticket);
      this.#stop.abort();
    }, HOLD_MS).unref();
    reply({ kind: "held", ticket, question });
    return new Promise((resolve) => {
      this.#answer = resolve;
    });
  }

  #report({ progress, total, message }: Progress): void {
    this.#ctx?.keepAlive();
    const words = message ?? (total ? `${progress} of ${total}` : `${progress}`);
    if (words) this.#ctx?.progress(`${words}\n`);
  }
}
