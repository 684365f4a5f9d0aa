import { hash } from "node:crypto";
import { messageOf, PerdureError } from "../../core/errors.ts";
import { isReadOnly, parseArguments } from "../../tools/arguments.ts";
import type { Tool } from "../../tools/tool.ts";
import type { WorkflowContext } from "../../tools/workflow.ts";
import { CallQueue } from "./call-queue.ts";
import { Isolate } from "./isolate.ts";
import { limitMessage, type ResolvedLimits } from "./limits.ts";
import type { Placeholders } from "./placeholders.ts";
import type { RequestOutcome, ScriptEnd, ScriptOutput, ScriptRequest } from "./protocol.ts";

export interface ScriptEnvironment {
  tools: ReadonlyMap<string, Tool>;
  limits: ResolvedLimits;
  placeholders: Placeholders;
}

interface ScriptCall {
  id: number;
  tool: Tool;
  input: unknown;
  readOnly: boolean;
}

/** Runs a script as a workflow's code, and returns what it printed and returned. */
export function runScript(code: string, environment: ScriptEnvironment, ctx: WorkflowContext): Promise<string> {
  return new Promise((resolve, reject) => new Script(code, environment, ctx, { resolve, reject }).resume());
}

type Settlers = { resolve(output: string): void; reject(error: unknown): void };

/** Turns a script's requests into nested calls, and feeds their outcomes back. */
class Script {
  readonly #code: string;
  readonly #environment: ScriptEnvironment;
  readonly #ctx: WorkflowContext;
  readonly #settlers: Settlers;
  readonly #queue: CallQueue<ScriptCall>;
  #isolate?: Isolate;
  #sleeping = 0;
  #printed = "";
  #returned?: string;
  #ended = false;
  readonly #tally = { done: new Map<string, number>(), failed: 0, lastFailure: "" };

  constructor(code: string, environment: ScriptEnvironment, ctx: WorkflowContext, settlers: Settlers) {
    this.#code = code;
    this.#environment = environment;
    this.#ctx = ctx;
    this.#settlers = settlers;
    this.#queue = new CallQueue(environment.limits.concurrency);
  }

  /** Runs the script with an outcome until it blocks, then starts the calls that it requested. */
  resume(outcome?: RequestOutcome): void {
    void this.#ctx.compute(async (computing) => {
      const { signal } = computing;
      if (this.#ended || signal.aborted) return;
      try {
        this.#isolate ??= this.#open(signal);
        const outcomes = [outcome];
        // A request that is refused at once adds its outcome to this list.
        for (const outcome of outcomes) {
          const output = await this.#isolate.advance({ now: this.#ctx.now(), outcome }, computing);
          if (signal.aborted) return;
          outcomes.push(...this.#accept(output));
          if (this.#ended) return;
        }
        this.#advance();
      } catch (error) {
        if (!signal.aborted) this.#fail(`The script could not be run: ${messageOf(error)}`);
      }
    });
  }

  #open(signal: AbortSignal): Isolate {
    const { tools, limits } = this.#environment;
    const digest = hash("sha256", `${this.#ctx.idempotencyKey} random`, "buffer");
    const seed = [0, 4, 8, 12].map((offset) => digest.readInt32LE(offset));
    const job = { code: this.#code, tools: [...tools.keys()], seed, memory: limits.memory, calls: limits.calls };
    return new Isolate(job, limits.time, signal);
  }

  /** Starts or queues the requests, and returns failures for the invalid ones. */
  #accept({ printed, requests, ending }: ScriptOutput): RequestOutcome[] {
    this.#printed += printed;
    if (ending) this.#end(ending);
    if (this.#ended) return [];
    return requests.flatMap((request) => {
      try {
        if (request.tool === undefined) this.#sleep(request);
        else this.#queue.add(this.#callFor(request));
        return [];
      } catch (error) {
        return [this.#failure(request.id, error)];
      }
    });
  }

  #end(ending: ScriptEnd): void {
    if ("returned" in ending) this.#returned = ending.returned;
    else if ("threw" in ending) this.#fail(`The script failed. ${ending.threw}`);
    else this.#fail(limitMessage(ending.exceeded, this.#environment.limits));
  }

  #sleep({ id, json }: ScriptRequest): void {
    const slept = this.#ctx.sleep(JSON.parse(json));
    this.#sleeping++;
    void this.#outcomeOf(id, slept).then((outcome) => {
      this.#sleeping--;
      this.resume(outcome);
    });
  }

  #callFor({ id, tool: name = "", json }: ScriptRequest): ScriptCall {
    const tool = this.#environment.tools.get(name);
    if (!tool) throw new Error(`There is no tool named "${name}".`);
    const read = parseArguments(json);
    if (read.error !== undefined) throw new Error(`${name} takes one object of arguments, but ${read.error}.`);
    const input = this.#environment.placeholders.restore(read.input);
    return { id, tool, input, readOnly: isReadOnly(tool, input) };
  }

  /** A script that has returned ends once its unawaited calls have finished. */
  #advance(): void {
    for (let call = this.#queue.take(); call; call = this.#queue.take()) void this.#start(call);
    if (!this.#queue.empty) return;
    if (this.#returned !== undefined) this.#succeed(this.#returned);
    else if (!this.#sleeping) this.#fail("The script awaits a promise that nothing will ever settle.");
  }

  async #start(call: ScriptCall): Promise<void> {
    const { id, tool, input } = call;
    const outcome = await this.#outcomeOf(id, this.#ctx.call(tool, input));
    const { done } = this.#tally;
    if (outcome.error === undefined && !call.readOnly) done.set(tool.name, (done.get(tool.name) ?? 0) + 1);
    this.#queue.finish(call);
    this.resume(outcome);
  }

  async #outcomeOf(id: number, result: Promise<unknown>): Promise<RequestOutcome> {
    try {
      return { id, json: JSON.stringify(this.#environment.placeholders.hide(await result)) };
    } catch (error) {
      return this.#failure(id, error);
    }
  }

  #failure(id: number, cause: unknown): RequestOutcome {
    const error = this.#environment.placeholders.hide(messageOf(cause));
    this.#tally.failed++;
    this.#tally.lastFailure = error;
    return { id, error, code: cause instanceof PerdureError ? cause.code : "failed" };
  }

  /** Failed calls are always reported, since a script never sees the failure of one that it did not await. */
  #succeed(returned: string): void {
    const { failed, lastFailure } = this.#tally;
    const warning = failed
      ? `[Failed calls: ${failed}. The last said: ${lastFailure.slice(0, 300).toWellFormed()}]`
      : "";
    this.#settlers.resolve(this.#close(returned, warning) || "The script ended, and printed and returned nothing.");
  }

  /** The model is told what took effect, so that its next script does not do that again. */
  #fail(reason: string): void {
    const done = Array.from(this.#tally.done, ([name, count]) => `${name} (${count})`).join(", ");
    this.#settlers.reject(new Error(this.#close(reason, done && `Calls that had made changes by then: ${done}.`)));
  }

  #close(...lines: string[]): string {
    this.#ended = true;
    this.#isolate?.close();
    return this.#environment.placeholders.publish([this.#printed.trimEnd(), ...lines].filter(Boolean).join("\n"));
  }
}
