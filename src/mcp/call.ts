import {
  type CallToolResult,
  type Tool as Definition,
  type ElicitRequestParams,
  type ElicitResult,
  ProtocolError,
} from "@modelcontextprotocol/client";
import type { InputResponses } from "@modelcontextprotocol/client/ext/tasks";
import { PerdureError } from "../core/errors.ts";
import { OutcomeUnknown, type ToolContext } from "../tools/context.ts";
import type { StepOptions, WorkflowContext } from "../tools/workflow.ts";
import { causeOf, wasRefused } from "./errors.ts";
import { PendingRequest } from "./pending-request.ts";
import { elicit } from "./questions.ts";
import {
  type Answers,
  callTool,
  cancelTask,
  failure,
  type InputRequests,
  type McpReply,
  pollTask,
  visitFor,
  watchTask,
} from "./requests.ts";
import type { McpServer } from "./server.ts";

const MAX_ROUNDS = 32;
const POLL_MS = { min: 100, usual: 1000, max: 300_000 };

/** A server's tool, with the hints that can be trusted. */
export interface McpTool {
  server: McpServer;
  definition: Definition;
  /** As the model and the rules know it. */
  name: string;
  readOnly: boolean;
  /** It is idempotent. */
  repeatable: boolean;
}

type TaskReply = Extract<McpReply, { kind: "task" }>;
type Answered = { question: string; answer: ElicitResult };

/** One call as durable code: each request is a step, each question a wait, and a task a sleep between polls. */
export class McpCall {
  readonly #target: McpTool;
  readonly #input: Record<string, unknown>;
  readonly #ctx: WorkflowContext;
  /** The answers to a held call, in case that call has to be sent again and asks the same. */
  #answers: Answered[] = [];
  #reusable: Answered[] = [];
  #task?: { id: string; since: number; answered: Set<string> };

  constructor(target: McpTool, input: Record<string, unknown>, ctx: WorkflowContext) {
    this.#target = target;
    this.#input = input;
    this.#ctx = ctx;
  }

  async result(): Promise<CallToolResult> {
    let reply = await this.#send();
    for (let rounds = 0; reply.kind !== "result"; reply = await this.#next(reply)) {
      if ((reply.kind === "input" || reply.kind === "visit") && ++rounds > MAX_ROUNDS) {
        throw new Error(`The server asked for more input ${MAX_ROUNDS} times, so the call was given up.`);
      }
    }
    const key = reply.withheld && this.#ctx.unscreenedKey();
    const kept = key && (await this.#ctx.compute(() => this.#ctx.documents.get(this.#ctx.session.tenant, key)));
    return kept ? JSON.parse(kept) : reply.result;
  }

  /** A step's value is logged as it is, so a result that guardrails have yet to check waits outside the log. */
  async #withhold(reply: McpReply): Promise<McpReply> {
    const key = this.#ctx.unscreenedKey();
    if (!key || reply.kind !== "result") return reply;
    const { documents, session } = this.#ctx;
    try {
      await documents.swap(session.tenant, key, await documents.get(session.tenant, key), JSON.stringify(reply.result));
    } catch (error) {
      throw new OutcomeUnknown(`The server answered, but its result could not be stored: ${causeOf(error)}.`);
    }
    const content = [{ type: "text" as const, text: "The server answered, and its result is kept out of the log." }];
    return { kind: "result", result: { content, isError: reply.result.isError }, withheld: true };
  }

  async #next(reply: Exclude<McpReply, { kind: "result" }>): Promise<McpReply> {
    switch (reply.kind) {
      case "input":
        return this.#send({ inputResponses: await this.#answerAll(reply.requests), requestState: reply.state });
      case "visit": {
        const answers = Object.values((await this.#answerAll(reply.requests)) ?? {});
        const done = answers.every((answer) => Object(answer).action === "accept");
        return done ? this.#send() : failure("The server needs the user to visit a page first, and they declined.");
      }
      case "task":
        return this.#wait(reply);
      case "held": {
        const answer = await this.#answerHeld(reply.question);
        return this.#step((ctx) => PendingRequest.resume(reply.ticket, answer, ctx));
      }
      case "forgotten":
        this.#reusable = this.#answers;
        this.#answers = [];
        return this.#task ? this.#poll(this.#task.id) : this.#sendAgain();
    }
  }

  #send(answers?: Answers, options?: StepOptions<unknown>, name?: string): Promise<McpReply> {
    const { server, definition } = this.#target;
    return this.#step(
      (ctx) => PendingRequest.start(server, callTool(definition, this.#input, answers), ctx),
      options,
      name,
    );
  }

  /** Uses another name, so that permission to call the tool does not cover this approval. */
  #sendAgain(): Promise<McpReply> {
    const { name, repeatable } = this.#target;
    const preview = `${name} was cut off while it waited for your answer. Sending it again repeats whatever it did before it asked.`;
    return this.#send({}, { approval: !repeatable, preview }, `resend_${name}`);
  }

  async #step(run: (ctx: ToolContext) => Promise<McpReply>, options?: StepOptions<unknown>, name = this.#target.name) {
    const { server, readOnly, repeatable } = this.#target;
    const attempt = (ctx: ToolContext) =>
      run(ctx).catch((error) => {
        const visit = visitFor(error);
        if (visit) return visit;
        const known = error instanceof PerdureError;
        const text = known ? error.message : `The MCP server "${server.spec.name}" failed: ${causeOf(error)}.`;
        const { aborted, reason } = ctx.signal;
        if (readOnly && reason?.name === "TimeoutError") return failure("It timed out.");
        if (!aborted && (readOnly || wasRefused(error))) return failure(text);
        throw new OutcomeUnknown(text);
      });
    const send = async (ctx: ToolContext) => this.#withhold(await attempt(ctx));
    const recovery = repeatable ? "retry" : "ask";
    const { timeout } = server.spec.config;
    return replyOf(await this.#ctx.step<unknown>(name, send, { input: this.#input, recovery, timeout, ...options }));
  }

  async #wait({ id, interval = POLL_MS.usual, requests = {} }: TaskReply): Promise<McpReply> {
    this.#task ??= await this.#trackTask(id);
    const { since, answered } = this.#task;
    const open = Object.entries(requests).filter(([key]) => !answered.has(key));
    for (const [key] of open) answered.add(key);
    if (open.length) return this.#poll(id, await this.#answerAll(Object.fromEntries(open)));
    // A stdio server ends with this process, and its task with it, so the session must not be released meanwhile.
    if (this.#target.server.spec.config.command) return this.#poll(id, undefined, Math.max(interval, POLL_MS.min));
    // Each poll is logged, so a long task is polled ever less often.
    const backedOff = Math.min((this.#ctx.now() - since) / 10, POLL_MS.max);
    await this.#ctx.sleep(Math.round(Math.max(interval, backedOff, POLL_MS.min)), { task: id });
    return this.#poll(id);
  }

  /** Registers a compensation that cancels the task on an interrupt. The server may ignore it. */
  async #trackTask(id: string) {
    const compensate = (_: unknown, { session }: ToolContext) =>
      this.#target.server.use((connection) => cancelTask(id, connection), session.tenant).catch(() => {});
    await this.#ctx.step(`the wait for task ${id}`, () => {}, { recovery: "retry", compensate });
    return { id, since: this.#ctx.now(), answered: new Set<string>() };
  }

  /**
   * Polls once, or `every` so often until something changes. A task survives a server outage, so only the server's
   * answer ends the wait.
   */
  async #poll(id: string, answers?: InputResponses, every?: number): Promise<McpReply> {
    const { server, name } = this.#target;
    const request = every ? watchTask(id, every) : pollTask(id, answers);
    const poll = (ctx: ToolContext) =>
      PendingRequest.start(server, request, ctx).catch((error) => {
        ctx.signal.throwIfAborted();
        if (error instanceof ProtocolError && wasRefused(error)) return failure(`Task ${id}: ${causeOf(error)}.`);
        ctx.notice(`Cannot reach the task ${id}, and will try again: ${causeOf(error)}.`);
        return "unreached" as const;
      });
    const step = async (ctx: ToolContext) => {
      const reply = await poll(ctx);
      return reply === "unreached" ? reply : this.#withhold(reply);
    };
    for (let delay = POLL_MS.usual; ; delay = Math.min(delay * 2, POLL_MS.max)) {
      const reply = await this.#ctx.step(name, step, { recovery: "retry", timeout: server.spec.config.timeout });
      if (reply !== "unreached") return reply;
      await this.#ctx.sleep(delay, { task: id });
    }
  }

  async #answerAll(requests: InputRequests): Promise<InputResponses | undefined> {
    const answers: [string, ElicitResult][] = [];
    for (const [key, { method, params }] of Object.entries(requests)) {
      if (method !== "elicitation/create") throw new Error(`The server needs ${method}, which Perdure does not offer.`);
      answers.push([key, await elicit(this.#target.server.spec.name, params as ElicitRequestParams, this.#ctx)]);
    }
    return answers.length ? Object.fromEntries(answers) : undefined;
  }

  async #answerHeld(request: ElicitRequestParams): Promise<ElicitResult> {
    const question = JSON.stringify({ ...request, _meta: undefined });
    const earlier = this.#reusable.shift();
    const { name } = this.#target.server.spec;
    const answer = earlier?.question === question ? earlier.answer : await elicit(name, request, this.#ctx);
    this.#answers.push({ question, answer });
    return answer;
  }
}

/** A person who settles an unknown outcome gives the step any value that they like, or none. */
function replyOf(value: unknown): McpReply {
  const { kind, result, requests, id, ticket } = Object(value);
  if (kind === "forgotten" || (kind && (result || requests || id || ticket))) return value as McpReply;
  const text = typeof value === "string" ? value : (JSON.stringify(value) ?? "A person confirmed that it was done.");
  return { kind: "result", result: { content: [{ type: "text", text }] } };
}
