import type { Duration } from "../core/duration.ts";
import type { Problem } from "../core/errors.ts";
import type { Event } from "../core/events.ts";
import type { Limits } from "../core/limits.ts";
import type { OptionNames } from "../core/options.ts";
import type { Result } from "../core/result.ts";
import type { SessionQuery, SessionRow } from "../store/store.ts";
import type { Agent } from "./agent.ts";
import type { ToolContext, Traits } from "./context.ts";
import type { RecoveryOption, Tool } from "./tool.ts";

export interface StepOptions<Output> {
  /** `"ask"` by default. A function gets the step's `input` and context. */
  recovery?: RecoveryOption<unknown>;
  /** Takes the step back if the workflow fails, is cancelled or is undone. It has the step's `recovery`. */
  compensate?(output: Output, ctx: ToolContext): unknown;
  /** What the step depends on. It is logged, and another value on replay is a divergence. */
  input?: unknown;
  approval?: boolean;
  /** What the step would do, shown with its approval. */
  preview?: string | (() => string | Promise<string>);
  timeout?: Duration;
  traits?: Traits;
}

export const STEP_OPTIONS: OptionNames<StepOptions<unknown>> = {
  recovery: true,
  compensate: true,
  input: true,
  approval: true,
  preview: true,
  timeout: true,
  traits: true,
};

export interface SpawnOptions {
  /** Tokens and cost given here are set aside for the child. Otherwise it shares the turn's, and may use half of what is left. */
  limits?: Limits;
  /** After this long, waits included, the child is interrupted. */
  timeout?: Duration;
}

export const SPAWN_OPTIONS: OptionNames<SpawnOptions> = { limits: true, timeout: true };

export interface Computing {
  /** Aborts when the code is parked, cancelled or over. Whatever it keeps elsewhere should then be freed. */
  signal: AbortSignal;
  /** The log holds calls that the code has yet to make again. */
  replaying: boolean;
}

/** The sessions of one tenant, to read. They change, so a workflow reads them in a step. */
export interface Sessions {
  find(name: string): Promise<SessionRow | undefined>;
  /** Latest first. */
  list(query?: Omit<SessionQuery, "tenant" | "limit">): AsyncIterable<SessionRow>;
  /** A session's log, after the given `seq`. Empty if there is no such session. */
  events(name: string, after?: number): Promise<Event[]>;
}

/** A nested call's outcome. `cancel` stops the call, if it has not ended. */
export type Nested<T> = Promise<T> & { cancel(): void };

/**
 * The context of a tool whose recovery is `"replay"`. Each method is a nested call. When the session wakes, `run`
 * starts again and gets the recorded outcomes, as JSON, in the order that they first came.
 */
export interface WorkflowContext<Context = unknown> extends ToolContext<Context> {
  step<T>(name: string, run: (ctx: ToolContext<Context>) => T | Promise<T>, options?: StepOptions<T>): Nested<T>;
  /** Calls a tool through the gateway. A name is looked up among the agent's tools. */
  call<Input, Output>(tool: Tool<Input, Output> | string, input: NoInfer<Input>): Nested<Output>;
  /** With `task`, the wait shows as one for that remote task, for code that polls it. */
  sleep(duration: Duration | Date, options?: { task?: string }): Nested<void>;
  /** The value of the next signal of this name. Rejects with the code `timeout` if none comes in time. */
  waitFor<T = unknown>(name: string, options?: { timeout?: Duration }): Nested<T>;
  /** Asks a person, who answers with `session.answer`. `form` is for interfaces: choices, or a schema. */
  ask<T = string>(question: string, options?: { form?: unknown; timeout?: Duration }): Nested<T>;
  /** Runs an agent in a child session. */
  spawn<Output>(agent: Agent<Output>, prompt: string, options?: SpawnOptions): Nested<Result<Output>>;
  /**
   * Awaits work that has no effects and always gives the same result, such as that of a worker thread. It is not logged.
   * Until it ends, the code is given no outcome and is not parked, so the work must not await a nested call.
   */
  compute<T>(work: (computing: Computing) => Promise<T>): Promise<T>;
  /** Runs the compensations of one of the session's finished calls. */
  undo(callId: string): Nested<void>;
  /**
   * Lets the model go on, with `text` as the call's result for now. The real result reaches it as a note, and the turn
   * stays open until then. It does nothing in a call that no model made.
   */
  detach(text: string): void;
  /** Ends the whole turn as `limit`, for this reason. Calls that are still running are cancelled. */
  stop(limit: Problem): Nested<void>;
  /** The agent that has the session, for code that spawns a variant of it. */
  readonly self: Agent;
  /** Those of this session's tenant. */
  readonly sessions: Sessions;
  /** The agent's tools, for code that finds them by name. */
  readonly tools: readonly Tool[];
}
