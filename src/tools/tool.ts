import { type Duration, milliseconds } from "../core/duration.ts";
import { PerdureError } from "../core/errors.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import type { Permission, Subject } from "../policy/permission.ts";
import type { AgentOptions } from "./agent.ts";
import { type SessionContext, type ToolContext, TRAITS, type Traits } from "./context.ts";
import { checkRetryOptions, type RetryOptions, type SharedLimit } from "./retry.ts";
import { type AnyContext, checkSchema, type InputOf, type OutputOf, type ParsedBy, type Schema } from "./schema.ts";
import type { WorkflowContext } from "./workflow.ts";

export type Awaitable<T> = T | Promise<T>;

/** What a recovery function found out about a lost call. `report` gives the model what is known, and continues. */
export type RecoveryResult =
  | { outcome: "done"; output?: unknown }
  | { outcome: "not-done" }
  | { outcome: "unknown"; output?: unknown }
  | { outcome: "report"; output?: unknown };

/** What to do when the log shows that a call began, but not how it ended. */
export type RecoveryOption<Input, Context = unknown> = "ask" | "retry" | "report" | Check<Input, Context>;
type Check<Input, Context> = { check(input: Input, ctx: ToolContext<Context>): Awaitable<RecoveryResult> }["check"];
type ByInput<Input, T> = T | { of(input: Input): T }["of"];

interface ToolSettings<Input, Output, Context = unknown> {
  name: string;
  description: string;
  /** It changes nothing, so it runs beside other reads, and is simply run again if lost. */
  readOnly?: ByInput<Input, boolean>;
  /** A person must approve the call first. */
  approval?: ByInput<Input, boolean>;
  /** Who gives that approval on a server: staff by default, or with `user`, the session's end user too. */
  approver?: ByInput<Input, "user" | "staff">;
  /** An approval that nobody has answered after this long expires, and the call is denied. */
  approvalTimeout?: ByInput<Input, Duration>;
  /** A person must approve every call, whatever was granted before. */
  irreversible?: ByInput<Input, boolean>;
  traits?: ByInput<Input, Traits>;
  /** Five minutes by default. A workflow has none. */
  timeout?: ByInput<Input, Duration>;
  /** Tries again when `run` throws. */
  retry?: RetryOptions;
  /** Each attempt waits its turn under this limit, which holds across processes. */
  limit?: SharedLimit;
  /** Calls past this rate wait their turn. It is counted in each process. */
  rateLimit?: { calls: number; per: Duration };
  /** The model is not told of it. Only a workflow or `session.call` can call it. */
  hidden?: boolean;
  /** What the call would do, shown with its approval. */
  preview?(input: Input, ctx: SessionContext<Context>): Awaitable<string>;
  /** Undoes a finished call, when its workflow fails or its turn is undone. */
  compensate?(input: Input, output: Output, ctx: ToolContext<Context>): unknown;
  /** What the patterns of permission rules are matched against, such as a command or a path. */
  subjects?(input: Input, ctx: SessionContext<Context>): Awaitable<Subject[]>;
  /** The tool's own verdict on a call. The strictest of all verdicts wins. */
  permit?(input: Input, ctx: SessionContext<Context>): Awaitable<Permission | undefined>;
}

/** These apply when a workflow has its own session. As an agent's tool, it uses that agent's. */
type SessionSettings = Pick<AgentOptions, "version" | "limits">;

export interface ToolOptions<S extends Schema, Output, R, C extends Schema | undefined = undefined>
  extends ToolSettings<OutputOf<S>, Output, ParsedBy<C>> {
  input?: S;
  /** Checks and types `ctx.context`. */
  context?: C;
  recovery?: R | RecoveryOption<OutputOf<S>, ParsedBy<C>>;
  run(
    input: OutputOf<S>,
    ctx: [R] extends [never] ? ToolContext<ParsedBy<C>> : WorkflowContext<ParsedBy<C>>,
  ): Awaitable<Output>;
}

/** `Input` is what a caller passes, before the schema has parsed it. */
export interface Tool<Input = unknown, Output = unknown, Context = AnyContext>
  extends ToolSettings<unknown, unknown>,
    SessionSettings {
  input?: Schema;
  context?: Schema;
  recovery?: RecoveryOption<unknown> | "replay";
  run(input: unknown, ctx: ToolContext): unknown;
  /** Never set. It carries the types to `ctx.call` and `session.call`. */
  readonly types?: { input: Input; output: Output; needs: (context: Context) => void };
}

/** What must be sent to meet a context's schema. */
export type ContextFor<C> = C extends Schema ? InputOf<C> : unknown;

const TOOL_OPTIONS: OptionNames<ToolOptions<Schema, unknown, never>> = {
  name: true,
  description: true,
  input: true,
  context: true,
  run: true,
  recovery: true,
  readOnly: true,
  approval: true,
  approver: true,
  approvalTimeout: true,
  irreversible: true,
  traits: true,
  timeout: true,
  rateLimit: true,
  retry: true,
  limit: true,
  hidden: true,
  preview: true,
  compensate: true,
  subjects: true,
  permit: true,
};

/** Defines something that a model, a workflow or a program can call. */
export function tool<S extends Schema, Output, R extends "replay" = never, C extends Schema | undefined = undefined>(
  options: ToolOptions<S, Output, R, C>,
): Tool<InputOf<S>, Output, ContextFor<C>> {
  const { name, run, recovery, timeout, rateLimit, traits } = options ?? {};
  const refuse = (problem: string) => new PerdureError("invalid-tool", `The tool "${name}" ${problem}.`);
  if (typeof name !== "string" || !name) throw new PerdureError("invalid-tool", "A tool needs a name.");
  checkOptions(options, TOOL_OPTIONS, `The tool "${name}"`, "invalid-tool");
  if (typeof traits !== "function") checkOptions(traits, TRAITS, `"traits" of the tool "${name}"`, "invalid-tool");
  if (typeof run !== "function") throw refuse("needs a run function");
  for (const flag of ["readOnly", "approval", "irreversible"] as const) {
    if (!["undefined", "boolean", "function"].includes(typeof options[flag])) {
      throw refuse(`needs true, false or a function as "${flag}"`);
    }
  }
  // A workflow is shown to a model only if an agent lists it, and is checked then.
  if (!options.hidden && recovery !== "replay") checkSchema(options.input, `the tool "${name}"`);
  checkRecovery(recovery, `The tool "${name}"`, "invalid-tool");
  checkRetryOptions(options, `The tool "${name}"`, "invalid-tool");
  for (const time of [timeout, options.approvalTimeout])
    if (time !== undefined && typeof time !== "function") milliseconds(time);
  if (typeof options.approver !== "function" && !["user", "staff"].includes(options.approver ?? "staff")) {
    throw refuse('needs "user", "staff" or a function as "approver"');
  }
  if (rateLimit && !(rateLimit.calls >= 1 && milliseconds(rateLimit.per) > 0)) {
    throw refuse('needs a rate limit such as { calls: 10, per: "1m" }');
  }
  return { ...options } as Tool<InputOf<S>, Output, ContextFor<C>>;
}

export function checkRecovery(recovery: unknown, owner: string, code: string): void {
  const known: unknown[] = [undefined, "ask", "retry", "report", "replay"];
  if (typeof recovery === "function" || known.includes(recovery)) return;
  const remedy = 'Use "ask", "retry", "report", "replay" or a function';
  throw new PerdureError(code, `${owner} has the unknown recovery ${JSON.stringify(recovery)}. ${remedy}.`);
}

/** Defines a tool whose `run` is durable code: it has no effects but those made through its context. */
export function workflow<S extends Schema, Output, C extends Schema | undefined = undefined>(
  options: Omit<ToolOptions<S, Output, "replay", C>, "description" | "recovery"> & {
    description?: string;
  } & SessionSettings,
): Tool<InputOf<S>, Output, ContextFor<C>> {
  if (((options as Partial<Tool> | undefined)?.recovery ?? "replay") !== "replay") {
    throw new PerdureError("invalid-tool", `The workflow "${options.name}" takes no "recovery". Give it to each step.`);
  }
  checkOptions(
    options,
    { ...TOOL_OPTIONS, version: true, limits: true },
    `The workflow "${options?.name}"`,
    "invalid-tool",
  );
  const { version, limits, ...rest } = options ?? {};
  const made = tool<S, Output, "replay", C>({ description: "", ...rest, recovery: "replay" });
  if (version !== undefined && (typeof version !== "string" || !version)) {
    throw new PerdureError("invalid-tool", `The workflow "${made.name}" needs text as its version, as in "2".`);
  }
  return { ...made, ...(version && { version }), ...(limits && { limits }) };
}

/** A setting that may depend on the call's input. */
export function settingFor<T>(setting: ByInput<unknown, T> | undefined, input: unknown): T | undefined {
  return typeof setting === "function" ? (setting as (input: unknown) => T)(input) : setting;
}
