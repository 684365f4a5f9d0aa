import type { Demand } from "../core/budget.ts";
import type { Part } from "../core/content.ts";
import type { Problem } from "../core/errors.ts";
import type { CallStatus } from "../core/events.ts";
import type { Permission } from "../policy/permission.ts";
import type { SessionContext, ToolContext } from "./context.ts";
import type { Awaitable, Tool } from "./tool.ts";

/** What a guardrail says. Nothing means that all is well. */
export interface Verdict<T> {
  /** Stops it, for this reason. */
  block?: string;
  rewrite?: T;
  /** Words for the model. On a turn's output, they send the answer back for another step. */
  note?: string;
}

// biome-ignore lint/suspicious/noConfusingVoidType: a guardrail that only looks returns nothing
type Judged<T> = Awaitable<Verdict<T> | undefined | void>;

export interface GuardedCall {
  tool: string;
  input: unknown;
}

/**
 * Checks on a turn and its calls. Nobody sees a message, a reply or a result before its verdict, which is logged and never
 * asked for again. One that throws blocks.
 */
export interface Guardrail<Context = unknown> {
  name?: string;
  /** The tools whose calls it judges, if not all. The others still show their output as it comes. */
  appliesTo?(tool: string): boolean;
  input?(text: string, ctx: SessionContext<Context>): Judged<string>;
  beforeCall?(call: GuardedCall, ctx: SessionContext<Context>): Judged<unknown>;
  afterCall?(call: GuardedCall & { output: string; status: CallStatus }, ctx: SessionContext<Context>): Judged<string>;
  /** Judges all that the model says. Only on the `final` answer does a block end the turn, or a note send it back. */
  output?(text: string, ctx: SessionContext<Context>, reply: { final: boolean }): Judged<string>;
}

/** Words for the model, which are added unless the prompt's last note on the topic already says the same. */
export interface Note {
  topic: string;
  text: string;
}

/** Tokens or money that several sessions spend from, such as a tenant's quota. */
export interface SharedBudget {
  applies(ctx: SessionContext): Awaitable<boolean>;
  /** Sets a request's worst case aside, and gives its output limit. `"wait"` is asked again, and a problem ends the turn. */
  reserve(demand: Demand, ctx: SessionContext): Awaitable<number | "wait" | Problem>;
  /** The session has no request under way, and the usage of its last is in the log. */
  settle(ctx: SessionContext): Awaitable<void>;
}

/** How a feature takes part in a session. It keeps its state in records, and the core never hears of it. */
export interface Extension {
  /** Asked before each step, so what changes reaches the prompt late, and comes back after a compaction. */
  notes?(ctx: SessionContext): Awaitable<Note[]>;
  /** Why a tool cannot be used now. Its definition stays in the prompt. It binds children too. */
  mask?(tool: Tool, ctx: SessionContext): string | undefined;
  /** A verdict on a call, asked again just before it starts. It binds children too. */
  permit?(call: { tool: Tool; input: unknown }, ctx: SessionContext): Awaitable<Permission | undefined>;
  /** Awaited before a permitted call is logged as started. Its `caller` is this session, or a child. */
  beforeStart?(call: { tool: Tool; input: unknown; caller: SessionContext }, ctx: SessionContext): Awaitable<void>;
  /** Changes a tool's result before it is logged. `cap` is how much of it the model will be shown. */
  shape?(parts: Part[], call: { tool: Tool; input: unknown; cap?: number }, ctx: ToolContext): Awaitable<Part[]>;
  /** Sees a result as the guardrails left it, so it is the place to make copies. `changed` says that they took from it. */
  afterGuardrails?(
    parts: Part[],
    call: { tool: Tool; cap?: number; changed: boolean },
    ctx: ToolContext,
  ): Awaitable<Part[]>;
  /** Hides secrets in what a workflow's step gives, which `shape` does not see. The workflow gets what is left. */
  redactStep?(parts: Part[]): Part[];
  /** A reason to end the turn as `limit`, asked before each request. */
  limit?(ctx: SessionContext): Awaitable<Problem | undefined>;
  budget?: SharedBudget;
  /** Awaited when the session is about to come to rest, if this process did any work on it. */
  rest?(ctx: SessionContext): Awaitable<void>;
}
