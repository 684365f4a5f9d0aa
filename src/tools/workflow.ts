import type { Duration } from "../core/duration.ts";
import type { Problem } from "../core/errors.ts";
import type { Event } from "../core/events.ts";
import type { Limits } from "../core/limits.ts";
import type { OptionNames } from "../core/options.ts";
import type { Result } from "../core/result.ts";
import type { SessionQuery, SessionRow } from "../store/store.ts";
import type { Agent } from "./agent.ts";
import type { ToolContext, Traits } from "./context.ts";
import type { RetryOptions, SharedLimit } from "./retry.ts";
import type { RecoveryOption, Tool } from "./tool.ts";

export interface StepOptions<Output> {
  /** `"ask"` by default. A function gets the step's `input` and context. */
  recovery?: RecoveryOption<unknown>;
  /** Tries again when the step, or its compensation, throws. */
  retry?: RetryOptions;
  /** Each attempt waits its turn under this limit, which holds across processes. */
  limit?: SharedLimit;
  /** Undoes the step if the workflow fails, is cancelled or is undone. It uses the step's `recovery`. */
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
  retry: true,
  limit: true,
  compensate: true,
  input: true,
  approval: true,
  preview: true,
  timeout: true,
  traits: true,
};

export interface MapOptions {
  /** The most items in progress at once, 10 by default. */
  concurrency?: number;
  /** `"fail"`, the default, rejects at the first error and starts no more items. `"collect"` runs them all. */
  errors?: "fail" | "collect";
}

export const MAP_OPTIONS: OptionNames<MapOptions> = { concurrency: true, errors: true };

type EachItem<Item, T, Context> = (item: Item, ctx: WorkflowContext<Context>, index: number) => T | Promise<T>;

type Storable = string | number | boolean | bigint | Date | RegExp | URL | Error | ArrayBuffer | ArrayBufferView;

/** The functions and symbols in a type, down to five levels. An object with methods has some. */
type Unserialisable<T, Depth extends unknown[] = []> = 0 extends 1 & T
  ? never
  : Depth["length"] extends 5
    ? never
    : T extends Storable
      ? never
      : T extends symbol | ((...args: never) => unknown)
        ? T
        : T extends Iterable<infer Inner>
          ? Unserialisable<Inner, [...Depth, 0]>
          : T extends object
            ? { [Key in keyof T]-?: Unserialisable<T[Key], [...Depth, 0]> }[keyof T]
            : never;

type Serialisable<T> = [Unserialisable<T>] extends [never]
  ? unknown
  : "A step cannot return a function or an object with methods";

export interface SpawnOptions {
  /** Tokens and cost given here are set aside for the child. Otherwise it shares the turn's, and may use half of what is left. */
  limits?: Limits;
  /** After this long, waits included, the child is interrupted. */
  timeout?: Duration;
}

export const SPAWN_OPTIONS: OptionNames<SpawnOptions> = { limits: true, timeout: true };

export interface Computing {
  /** Aborts when the workflow is parked, cancelled or finished. Free any outside resources then. */
  signal: AbortSignal;
  /** The log holds calls that the code has yet to make again. */
  replaying: boolean;
}

/** Read access to one tenant's sessions. They change, so a workflow must read them in a step. */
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
 * starts again and gets the recorded outcomes, in the order that they first came.
 */
export interface WorkflowContext<Context = unknown> extends ToolContext<Context> {
  step<T>(
    name: string,
    run: ((ctx: ToolContext<Context>) => T | Promise<T>) & NoInfer<Serialisable<T>>,
    options?: StepOptions<T>,
  ): Nested<T>;
  /** Runs `each` for every item, with a context of its own. Results are in the items' order. */
  map<Item, T>(
    items: Iterable<Item>,
    each: EachItem<Item, T, Context>,
    options: MapOptions & { errors: "collect" },
  ): Nested<PromiseSettledResult<T>[]>;
  map<Item, T>(
    items: Iterable<Item>,
    each: EachItem<Item, T, Context>,
    options?: MapOptions & { errors?: "fail" },
  ): Nested<T[]>;
  /** Calls a tool through the gateway. A name is looked up among the agent's tools. */
  call<Input, Output>(tool: Tool<Input, Output> | string, input: NoInfer<Input>): Nested<Output>;
  /** With `task`, the wait is shown as waiting for that remote task, for code that polls it. */
  sleep(duration: Duration | Date, options?: { task?: string }): Nested<void>;
  /** The value of the next signal of this name. Rejects with the code `timeout` if none comes in time. */
  waitFor<T = unknown>(name: string, options?: { timeout?: Duration }): Nested<T>;
  /** Asks a person, who answers with `session.answer`. `form` is choices or a schema, and unless `check` is false, an answer must fit it. */
  ask<T = string>(
    question: string,
    options?: { form?: unknown; check?: boolean; timeout?: Duration; approver?: "user" | "staff" },
  ): Nested<T>;
  /** Runs an agent in a child session. */
  spawn<Output>(agent: Agent<Output>, prompt: string, options?: SpawnOptions): Nested<Result<Output>>;
  /**
   * Awaits work that has no effects and always gives the same result, such as that of a worker thread. It is not logged.
   * Until it ends, the code is given no outcome and is not parked, so the work must not await a nested call.
   */
  compute<T>(work: (computing: Computing) => Promise<T>): Promise<T>;
  /**
   * Guards a change to the code that sleeping runs could not replay. True, unless the run has already made a later call
   * without it. The answer for a name never changes within a run.
   */
  patched(name: string): boolean;
  /** Runs the compensations of one of the session's finished calls. */
  undo(callId: string): Nested<void>;
  /**
   * Lets the model continue, with `text` as the call's interim result. The real result reaches it as a note, and the
   * turn stays open until then. It does nothing in a call that no model made.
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
