import type { RequestEstimate } from "../core/budget.ts";
import type { Part } from "../core/content.ts";
import type { Problem } from "../core/errors.ts";
import type { CallStatus } from "../core/events.ts";
import type { Permission } from "../policy/permission.ts";
import type { SessionContext, ToolContext } from "./context.ts";
import type { Awaitable, Tool } from "./tool.ts";

/** A guardrail's verdict. Returning nothing lets the value pass. */
export interface Verdict<T> {
  /** Stops it, for this reason. */
  block?: string;
  rewrite?: T;
  /** A note for the model. On a turn's output, it sends the answer back for another step. */
  note?: string;
}

// biome-ignore lint/suspicious/noConfusingVoidType: a guardrail that only looks returns nothing
type GuardrailResult<T> = Awaitable<Verdict<T> | undefined | void>;

export interface GuardedCall {
  tool: string;
  input: unknown;
}

/**
 * Checks on a turn and its calls. Nobody sees a message, a reply or a result before its verdict, which is logged and
 * never recomputed. A guardrail that throws blocks.
 */
export interface Guardrail<Context = unknown> {
  name?: string;
  /** Selects the tools whose calls it checks, all by default. Other tools still stream their output. */
  appliesTo?(tool: string): boolean;
  input?(text: string, ctx: SessionContext<Context>): GuardrailResult<string>;
  beforeCall?(call: GuardedCall, ctx: SessionContext<Context>): GuardrailResult<unknown>;
  afterCall?(
    call: GuardedCall & { output: string; status: CallStatus },
    ctx: SessionContext<Context>,
  ): GuardrailResult<string>;
  /** Checks all of the model's text. A block ends the turn, and a note sends it back, only on the `final` answer. */
  output?(text: string, ctx: SessionContext<Context>, reply: { final: boolean }): GuardrailResult<string>;
}

/** A note for the model. It is added unless the prompt's last note on the topic has the same text. */
export interface Note {
  topic: string;
  text: string;
}

/** Tokens or money that several sessions spend from, such as a tenant's quota. */
export interface SharedBudget {
  applies(ctx: SessionContext): Awaitable<boolean>;
  /**
   * Reserves a request's worst case, and returns its output limit. `"wait"` is polled again, and a problem ends the
   * turn.
   */
  reserve(demand: RequestEstimate, ctx: SessionContext): Awaitable<number | "wait" | Problem>;
  /** Called when the session has no request in progress, and the last one's usage is logged. */
  settle(ctx: SessionContext): Awaitable<void>;
}

/**
 * Hooks through which a feature takes part in a session. It keeps its state in records, so the core needs no knowledge
 * of it.
 */
export interface Extension {
  /** Called before each step. Notes are appended to the prompt when they change, and again after a compaction. */
  notes?(ctx: SessionContext): Awaitable<Note[]>;
  /** Returns why a tool cannot be used now. Its definition stays in the prompt. Applies to subagents too. */
  mask?(tool: Tool, ctx: SessionContext): string | undefined;
  /** A verdict on a call, requested again just before it starts. Applies to subagents too. */
  permit?(call: { tool: Tool; input: unknown }, ctx: SessionContext): Awaitable<Permission | undefined>;
  /** Awaited before a permitted call is logged as started. Its `caller` is this session, or a child. */
  beforeStart?(call: { tool: Tool; input: unknown; caller: SessionContext }, ctx: SessionContext): Awaitable<void>;
  /** Changes a tool's result before it is logged. `cap` is how much of it the model will be shown. */
  shape?(parts: Part[], call: { tool: Tool; input: unknown; cap?: number }, ctx: ToolContext): Awaitable<Part[]>;
  /** Gets a result after the guardrails, so this is the place to make copies. `changed` means that they rewrote it. */
  afterGuardrails?(
    parts: Part[],
    call: { tool: Tool; cap?: number; changed: boolean },
    ctx: ToolContext,
  ): Awaitable<Part[]>;
  /** Redacts secrets in a workflow step's result, which `shape` does not see. The workflow gets the redacted value. */
  redactStep?(parts: Part[]): Part[];
  /** Called before each request. Returning a problem ends the turn as `limit`. */
  limit?(ctx: SessionContext): Awaitable<Problem | undefined>;
  budget?: SharedBudget;
  /** Awaited before this process releases the session, if it did any work on it. A crash makes the next owner run it. */
  rest?(ctx: SessionContext): Awaitable<void>;
}
