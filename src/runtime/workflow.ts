import { dataOf, type Part, textOf } from "../core/content.ts";
import { type Duration, milliseconds } from "../core/duration.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { type CallStatus, draft } from "../core/events.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import type { Result } from "../core/result.ts";
import { decodeEvent } from "../store/chain.ts";
import type { Store } from "../store/store.ts";
import { sessionsOf } from "../store/walk.ts";
import { limitsOf } from "../tools/agent.ts";
import { isReadOnly } from "../tools/arguments.ts";
import { asInput, decode, decodeThrown, encode, isExact, wasThrown } from "../tools/codec.ts";
import { type ToolContext, TRAITS } from "../tools/context.ts";
import type { CallContext } from "../tools/gateway.ts";
import { checkRetryOptions } from "../tools/retry.ts";
import { checkRecovery, type Tool } from "../tools/tool.ts";
import { fingerprint, partsOf } from "../tools/values.ts";
import {
  type MapOptions,
  type Nested,
  type Sessions,
  SPAWN_OPTIONS,
  STEP_OPTIONS,
  type StepOptions,
  type WorkflowContext,
} from "../tools/workflow.ts";
import { completedCompensations, doNothing, NOTHING_TO_UNDO, type UndoTool, undoTool } from "./compensation.ts";
import { loggedForm, parsedAnswer } from "./forms.ts";
import { mapItems } from "./map.ts";
import type { NestedCall, Replay } from "./replay.ts";
import type { Run } from "./run.ts";

export class Cancelled extends Error {}

type Ended = { value: unknown } | { error: unknown; message?: string; causes?: string[] };
type NestedRequest = Omit<NestedCall, "settle">;

type WaitOptions<Name extends "sleep" | "waitFor" | "ask"> = OptionNames<
  NonNullable<Parameters<WorkflowContext[Name]>[1]>
>;
const SLEEP_OPTIONS: WaitOptions<"sleep"> = { task: true };
const WAIT_OPTIONS: WaitOptions<"waitFor"> = { timeout: true };
const ASK_OPTIONS: WaitOptions<"ask"> = { form: true, check: true, timeout: true, approver: true };

/**
 * Runs a workflow's code. If it throws or is cancelled, the compensations of its finished calls run in reverse.
 * Rejects only for a divergence.
 */
export async function runWorkflow(
  run: Run,
  replay: Replay,
  { tool, ctx }: CallContext,
  input: unknown,
): Promise<Ended> {
  const { undoes } = tool as UndoTool;
  const completed = undoes ? await completedCompensations(run, undoes, ctx.callId) : undefined;
  await replay.load(undoes);
  const workflow = new Workflow(run, replay);
  const ended = await replay.orDivergence(
    new Promise<Ended>((resolve) => {
      const end = (ended: Ended) => {
        workflow.ended = true;
        resolve(ended);
      };
      replay.onCancel = () => end({ error: new Cancelled("It was interrupted.") });
      (async () => tool.run(input, workflow.context(ctx, undoes)))().then(
        (value) => end({ value }),
        (error) => end({ error }),
      );
    }),
  );
  await replay.settle();
  const { done, errors } = "error" in ended || undoes ? await workflow.compensate(completed) : { done: [], errors: [] };
  await replay.finish();

  if (undoes)
    return errors.length
      ? { error: new Error(errors.join("\n")) }
      : { value: done.length ? undefined : NOTHING_TO_UNDO };
  if ("value" in ended) return ended;
  const text = [messageOf(ended.error), ...(done.length ? [`Taken back: ${done.join(", ")}.`] : []), ...errors].join(
    "\n",
  );
  return { error: ended.error, message: text, causes: workflow.causesOf(ended.error) };
}

/** Implements a workflow's context, and collects the compensations of its calls. */
class Workflow {
  /** The code has ended or was cancelled. Its pending and later calls never settle. */
  ended = false;
  readonly #run: Run;
  readonly #replay: Replay;
  readonly #compensations: { name: string; request: NestedRequest }[] = [];
  /** The call that each error came from. */
  readonly #failures = new WeakMap<object, NestedRequest>();

  constructor(run: Run, replay: Replay) {
    this.#run = run;
    this.#replay = replay;
  }

  /** The calls that this error, or any of its causes, came from. */
  causesOf(thrown: unknown): string[] {
    const errors = new Set([thrown]);
    const causes: string[] = [];
    for (const error of errors) {
      const { cause, reason, errors: several } = Object(error);
      const id = this.#failures.get(Object(error))?.id;
      if (id) causes.push(id);
      else for (const inner of [cause, reason, several].flat()) if (inner) errors.add(inner);
    }
    return causes;
  }

  /** With `scope`, the context of a map's item. */
  context(ctx: ToolContext, undoes?: string, scope?: string): WorkflowContext {
    let maps = 0;
    const { agent, services, state } = this.#run;
    const tools = agent.tools.filter(({ hidden }) => !hidden);
    const until = (timeout?: Duration) =>
      timeout === undefined ? undefined : services.clock.now() + milliseconds(timeout);
    const wait = <T>(name: string, wait: NestedCall["wait"], input?: Part[]) =>
      this.#nest<T>({ data: { kind: "wait", name, hash: "", scope }, wait, input });

    const extras: Omit<WorkflowContext, keyof ToolContext> & Partial<ToolContext> = {
      tools,
      self: agent,
      sessions: sessionsIn(services.store, ctx.session.tenant),
      now: () => this.#replay.time,
      step: (name, run, options) => this.#step(scope, name, run, options),
      map: <Item>(
        items: Iterable<Item>,
        each: (item: Item, ctx: WorkflowContext, index: number) => unknown,
        options?: MapOptions,
      ) => {
        const path = `${scope ? `${scope}/` : ""}${maps++}`;
        const run = (item: Item, inner: string, index: number) => each(item, this.context(ctx, undoes, inner), index);
        return mapItems(this.#replay, path, items, run, options) as Nested<never>;
      },
      call: (subject, input) => {
        const tool = typeof subject === "string" ? tools.find(({ name }) => name === subject) : subject;
        return this.#call(scope, typeof subject === "string" ? subject : subject.name, tool, input);
      },
      sleep: (duration, options = {}) => {
        checkOptions(options, SLEEP_OPTIONS, "ctx.sleep", "invalid-step");
        const { task } = options;
        const at = duration instanceof Date ? duration.getTime() : services.clock.now() + milliseconds(duration);
        if (Number.isNaN(at)) throw new PerdureError("invalid-duration", "sleep was given an invalid date.");
        return wait("sleep", { kind: task ? "task" : "timer", name: task, until: at });
      },
      waitFor: (name, options = {}) => {
        checkOptions(options, WAIT_OPTIONS, "ctx.waitFor", "invalid-step");
        return wait(`signal ${name}`, { kind: "signal", name, until: until(options.timeout) });
      },
      ask: <T>(question: string, options: Parameters<WorkflowContext["ask"]>[1] = {}) => {
        checkOptions(options, ASK_OPTIONS, "ctx.ask", "invalid-step");
        const { form, check, timeout, approver } = options;
        const logged = loggedForm(form);
        const asked = wait<T>(
          "question",
          { kind: "question", until: until(timeout), approver: approver === "user" ? approver : undefined },
          partsOf({ question, form: logged, check }),
        );
        if (logged === form || check === false) return asked;
        const parsed = asked.then((answer) => parsedAnswer(form, answer) as T);
        // Avoids an unhandled rejection if it loses a race.
        parsed.catch(() => {});
        return Object.assign(parsed, { cancel: asked.cancel });
      },
      spawn: (agent, prompt, options) => {
        checkOptions(options, SPAWN_OPTIONS, "ctx.spawn", "invalid-step");
        limitsOf({ name: agent.name, limits: options?.limits });
        const data = {
          kind: "spawn",
          name: agent.name,
          hash: fingerprint(prompt),
          exclusive: agent.exclusive,
          scope,
        } as const;
        return this.#nest({ data, input: partsOf(prompt), spawn: { ...options, agent } }, (content) => {
          // A child that stopped early may have done useful work, so a failure does not undo it. Only an explicit undo
          // does.
          if (!undoes) return;
          const spawn = { agent, undoes: (dataOf(content) as Result).session };
          this.#compensations.push({ name: agent.name, request: { data: { ...data, shielded: true }, spawn } });
        });
      },
      detach: (text) => {
        const call = state.calls[ctx.callId];
        if (this.ended || !call || call.detached || call.parent || call.ordered || call.follows) return;
        this.#run.record(draft("call.detached", { call: call.id }, partsOf(text)));
      },
      patched: (name) => {
        if (typeof name === "string" && name) return this.#replay.patched(name, undoes !== undefined);
        throw new PerdureError("invalid-step", 'ctx.patched needs a name for the change, as in "add-fraud-check".');
      },
      compute: (work) => this.#replay.compute(work),
      stop: (limit) =>
        this.#step(scope, "stop", () => void this.#run.record(draft("interrupt.received", { limit })), {
          recovery: "retry",
        }),
      undo: (id) => this.#nest(this.#undo(id)),
    };
    // The code of a finished call is replayed as that call, so that it makes the same nested calls.
    if (undoes)
      Object.assign(extras, {
        callId: undoes,
        idempotencyKey: this.#run.idempotencyKeyOf({ id: this.#replay.origin }),
        compensating: false,
      });
    return Object.assign(Object.create(ctx), extras);
  }

  #step<T>(
    scope: string | undefined,
    name: string,
    run: (ctx: ToolContext) => unknown,
    options: StepOptions<T> = {},
  ): Nested<T> {
    checkOptions(options, STEP_OPTIONS, `The step "${name}"`, "invalid-step");
    const { recovery, compensate, approval, preview, timeout, traits, retry, limit } = options;
    checkOptions(traits, TRAITS, `"traits" of the step "${name}"`, "invalid-step");
    checkRecovery(recovery, `The step "${name}"`, "invalid-step");
    checkRetryOptions(options, `The step "${name}"`, "invalid-step");
    const own = { name, description: "", recovery, timeout, retry, limit };
    const shown = typeof preview === "string" ? () => preview : preview;
    const tool: Tool = { ...own, approval, preview: shown, traits, run: (_, ctx) => run(ctx) };
    const input = options.input === undefined ? undefined : encode(options.input);
    const hash = input ? fingerprint(textOf(input)) : "";
    const legacyHash = legacyHashOf(options.input, input);
    return this.#nest({ data: { kind: "step", name, hash, scope }, legacyHash, input, tool: () => tool }, (content) => {
      if (!compensate) return;
      const undo: Tool = {
        ...own,
        run: (_, ctx) => compensate((wasThrown(content) ? undefined : decode(content)) as T, ctx),
      };
      const request: NestedRequest = {
        data: { kind: "undo", name, hash, scope, shielded: true },
        legacyHash,
        input,
        tool: () => undo,
      };
      this.#compensations.push({ name, request });
    });
  }

  #call<T>(scope: string | undefined, name: string, tool: Tool | undefined, value: unknown): Nested<T> {
    const input = asInput(encode(value ?? {}));
    const readOnly = isReadOnly(tool, value) || undefined;
    const data = { kind: "tool", name, hash: fingerprint(textOf(input)), readOnly, scope } as const;
    return this.#nest({ data, legacyHash: legacyHashOf(value, input), input, tool: () => tool }, (_, id) => {
      if (tool?.compensate || (tool?.recovery === "replay" && !readOnly)) {
        this.#compensations.push({ name, request: this.#undo(id, tool) });
      }
    });
  }

  #undo(id: string, tool?: Tool): NestedRequest {
    const request: NestedRequest = {
      data: { kind: "undo", name: id, hash: "", shielded: true },
      tool: () => undoTool(this.#run, id, request.id ?? "", tool),
    };
    return request;
  }

  /** `finished` is called on success even after the code has ended, since that effect may need compensating too. */
  #nest<T>(request: NestedRequest, finished?: (content: Part[], id: string) => void, evenIfEnded = false): Nested<T> {
    const promise = new Promise<T>((resolve, reject) => {
      const settle: NestedCall["settle"] = (status, content, id) => {
        if (status === "ok") finished?.(content, id);
        if (this.ended && !evenIfEnded) return;
        if (status === "ok" && !wasThrown(content)) return resolve(decode(content) as T);
        const error = failureOf(request, status === "ok" ? "error" : status, content);
        this.#failures.set(error, request);
        reject(error);
      };
      if (!this.ended || evenIfEnded) this.#replay.issue(Object.assign(request, { settle }));
    });
    // Avoids an unhandled rejection if it loses a race.
    promise.catch(() => {});
    return Object.assign(promise, { cancel: () => this.#replay.cancel(request as NestedCall) });
  }

  /** A failed compensation does not stop the others. `completed` has the positions of those that succeeded earlier. */
  async compensate(completed?: ReadonlySet<number>): Promise<{ done: string[]; errors: string[] }> {
    const done: string[] = [];
    const errors: string[] = [];
    for (const [position, { name, request }] of this.#compensations.toReversed().entries()) {
      if (completed?.has(position)) request.tool = () => doNothing(name);
      const compensation = this.#nest(request, undefined, true).then(
        (value) => value !== NOTHING_TO_UNDO && done.push(name),
        (error) => errors.push(`${name} could not be taken back: ${messageOf(error)}`),
      );
      await this.#replay.orDivergence(compensation);
    }
    return { done, errors };
  }
}

const legacyHashOf = (value: unknown, input?: Part[]) =>
  input?.some(isExact) ? fingerprint(textOf(partsOf(value))) : undefined;

const FAILURES = {
  error: "failed",
  denied: "was denied",
  cancelled: "was cancelled",
  unknown: "has an unknown outcome",
};

function failureOf({ data, wait }: NestedRequest, status: Exclude<CallStatus, "ok">, content: Part[]): Error {
  const text = textOf(content);
  if (wait && status === "error") return new PerdureError("timeout", `The wait for the ${data.name} timed out.`);
  if (status === "error" && text) return decodeThrown(content);
  return new PerdureError(status === "error" ? "failed" : status, `${data.name} ${FAILURES[status]}. ${text}`.trim());
}

const sessionsIn = (store: Store, tenant: string): Sessions => ({
  find: (name) => store.find(tenant, { name }),
  list: (query) => sessionsOf(store, { ...query, tenant }),
  async events(name, after = 0) {
    const row = await store.find(tenant, { name });
    return row ? (await store.read(row, after)).map(decodeEvent) : [];
  },
});
