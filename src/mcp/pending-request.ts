import { randomUUID } from "node:crypto";
import type { ElicitRequestParams, ElicitResult, Progress } from "@modelcontextprotocol/client";
import type { ToolContext } from "../tools/context.ts";
import type { QuestionListener } from "./connection.ts";
import type { McpReply, McpRequest } from "./requests.ts";
import type { McpServer } from "./server.ts";

/** The step's own timeout applies instead, since progress extends that one and a question suspends it. */
const NO_TIMEOUT = 2 ** 31 - 1;
/** How long a call is kept open for an answer. A later answer is still used, but the call must be sent again. */
const HOLD_MS = 3_600_000;

const held = new Map<string, PendingRequest>();

/**
 * A request in progress. If a server of an older revision asks a question during it, the step ends with a ticket, so
 * that the question can be a durable wait. A later step resumes the request.
 */
export class PendingRequest {
  readonly #stop = new AbortController();
  readonly #listener: QuestionListener;
  readonly #ended: Promise<McpReply>;
  #failed = false;
  #ctx?: ToolContext;
  #answer?: (answer: ElicitResult) => void;
  #expiry?: NodeJS.Timeout;

  private constructor(server: McpServer, request: McpRequest, { session }: ToolContext) {
    this.#listener = { session: session.id };
    const onprogress = (progress: Progress) => this.#report(progress);
    const options = { signal: this.#stop.signal, timeout: NO_TIMEOUT, onprogress };
    this.#ended = server.use((connection) => {
      connection.listeners.add(this.#listener);
      return request(connection, options).finally(() => connection.listeners.delete(this.#listener));
    }, session.tenant);
    this.#ended.catch(() => {
      this.#failed = true;
    });
  }

  static start(server: McpServer, request: McpRequest, ctx: ToolContext): Promise<McpReply> {
    return new PendingRequest(server, request, ctx).#follow(ctx);
  }

  static async resume(ticket: string, answer: ElicitResult, ctx: ToolContext): Promise<McpReply> {
    const pending = held.get(ticket);
    held.delete(ticket);
    if (!pending || pending.#failed) return { kind: "forgotten" };
    clearTimeout(pending.#expiry);
    pending.#answer?.(answer);
    return pending.#follow(ctx);
  }

  /** Gives the request's reply, or the next question if that comes first. */
  async #follow(ctx: ToolContext): Promise<McpReply> {
    const stop = () => this.#stop.abort(ctx.signal.reason);
    ctx.signal.addEventListener("abort", stop);
    this.#ctx = ctx;
    const asked = new Promise<McpReply>((resolve) => {
      this.#listener.ask = (question) => this.#hold(question, resolve);
    });
    try {
      return await Promise.race([this.#ended, asked]);
    } finally {
      ctx.signal.removeEventListener("abort", stop);
      this.#ctx = undefined;
    }
  }

  #hold(question: ElicitRequestParams, reply: (reply: McpReply) => void): Promise<ElicitResult> {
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
    const text = message ?? (total ? `${progress} of ${total}` : `${progress}`);
    if (text) this.#ctx?.progress(`${text}\n`);
  }
}
