import { hash } from "node:crypto";
import { messageOf, PerdureError } from "../../core/errors.ts";
import { isReadOnly, parseArguments } from "../../tools/arguments.ts";
import type { Tool } from "../../tools/tool.ts";
import type { WorkflowContext } from "../../tools/workflow.ts";
import { CallQueue } from "./call-queue.ts";
import { Isolate } from "./isolate.ts";
import { type Bounds, exceeded } from "./limits.ts";
import type { Placeholders } from "./placeholders.ts";
import type { Ending, Outcome, Reaction, Request } from "./protocol.ts";

export interface Reach {
  tools: ReadonlyMap<string, Tool>;
  bounds: Bounds;
  placeholders: Placeholders;
}

interface Call {
  id: number;
  tool: Tool;
  input: unknown;
  readOnly: boolean;
}

/** Runs a script as the code of a workflow, and gives what it printed and returned. */
export function runScript(code: string, reach: Reach, ctx: WorkflowContext): Promise<string> {
  return new Promise((resolve, reject) => new Script(code, reach, ctx, { resolve, reject }).react());
}

type Caller = { resolve(output: string): void; reject(error: unknown): void };

/** Turns a script's requests into nested calls, and their outcomes into stimuli. */
class Script {
  readonly #code: string;
  readonly #reach: Reach;
  readonly #ctx: WorkflowContext;
  readonly #caller: Caller;
  readonly #queue: CallQueue<Call>;
  #isolate?: Isolate;
  #sleeping = 0;
  #printed = "";
  #returned?: string;
  #over = false;
  readonly #tally = { done: new Map<string, number>(), failed: 0, lastFailure: "" };

  constructor(code: string, reach: Reach, ctx: WorkflowContext, caller: Caller) {
    this.#code = code;
    this.#reach = reach;
    this.#ctx = ctx;
    this.#caller = caller;
    this.#queue = new CallQueue(reach.bounds.concurrency);
  }

  /** Lets the script do all that it can with an outcome, and then starts the calls that it asked for. */
  react(outcome?: Outcome): void {
    void this.#ctx.compute(async (computing) => {
      const { signal } = computing;
      if (this.#over || signal.aborted) return;
      try {
        this.#isolate ??= this.#open(signal);
        const outcomes = [outcome];
        // A request that is refused at once adds its outcome to this list.
        for (const outcome of outcomes) {
          const reaction = await this.#isolate.react({ now: this.#ctx.now(), outcome }, computing);
          if (signal.aborted) return;
          outcomes.push(...this.#accept(reaction));
          if (this.#over) return;
        }
        this.#advance();
      } catch (error) {
        if (!signal.aborted) this.#fail(`The script could not be run: ${messageOf(error)}`);
      }
    });
  }

  #open(signal: AbortSignal): Isolate {
    const { tools, bounds } = this.#reach;
    const digest = hash("sha256", `${this.#ctx.idempotencyKey} random`, "buffer");
    const seed = [0, 4, 8, 12].map((offset) => digest.readInt32LE(offset));
    const job = { code: this.#code, tools: [...tools.keys()], seed, memory: bounds.memory, calls: bounds.calls };
    return new Isolate(job, bounds.time, signal);
  }

  /** Gives the outcomes of the requests that cannot become calls. */
  #accept({ printed, requests, ending }: Reaction): Outcome[] {
    this.#printed += printed;
    if (ending) this.#end(ending);
    if (this.#over) return [];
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

  #end(ending: Ending): void {
    if ("returned" in ending) this.#returned = ending.returned;
    else if ("threw" in ending) this.#fail(`The script failed. ${ending.threw}`);
    else this.#fail(exceeded(ending.exceeded, this.#reach.bounds));
  }

  #sleep({ id, json }: Request): void {
    const slept = this.#ctx.sleep(JSON.parse(json));
    this.#sleeping++;
    void this.#outcomeOf(id, slept).then((outcome) => {
      this.#sleeping--;
      this.react(outcome);
    });
  }

  #callFor({ id, tool: name = "", json }: Request): Call {
    const tool = this.#reach.tools.get(name);
    if (!tool) throw new Error(`There is no tool named "${name}".`);
    const read = parseArguments(json);
    if (read.error !== undefined) throw new Error(`${name} takes one object of arguments, but ${read.error}.`);
    const input = this.#reach.placeholders.restore(read.input);
    return { id, tool, input, readOnly: isReadOnly(tool, input) };
  }

  /** A script that has returned is over once the calls that it did not await are. */
  #advance(): void {
    for (let call = this.#queue.take(); call; call = this.#queue.take()) void this.#start(call);
    if (!this.#queue.empty) return;
    if (this.#returned !== undefined) this.#succeed(this.#returned);
    else if (!this.#sleeping) this.#fail("The script awaits a promise that nothing will ever settle.");
  }

  async #start(call: Call): Promise<void> {
    const { id, tool, input } = call;
    const outcome = await this.#outcomeOf(id, this.#ctx.call(tool, input));
    const { done } = this.#tally;
    if (outcome.error === undefined && !call.readOnly) done.set(tool.name, (done.get(tool.name) ?? 0) + 1);
    this.#queue.finish(call);
    this.react(outcome);
  }

  async #outcomeOf(id: number, result: Promise<unknown>): Promise<Outcome> {
    try {
      return { id, json: JSON.stringify(this.#reach.placeholders.hide(await result)) };
    } catch (error) {
      return this.#failure(id, error);
    }
  }

  #failure(id: number, cause: unknown): Outcome {
    const error = this.#reach.placeholders.hide(messageOf(cause));
    this.#tally.failed++;
    this.#tally.lastFailure = error;
    return { id, error, code: cause instanceof PerdureError ? cause.code : "failed" };
  }

  /** Failed calls are always told of, since a script that does not await one never hears of it. */
  #succeed(returned: string): void {
    const { failed, lastFailure } = this.#tally;
    const warning = failed
      ? `[Failed calls: ${failed}. The last said: ${lastFailure.slice(0, 300).toWellFormed()}]`
      : "";
    this.#caller.resolve(this.#close(returned, warning) || "The script ended, and printed and returned nothing.");
  }

  /** The model is told what took effect, so that its next script does not do that again. */
  #fail(why: string): void {
    const done = Array.from(this.#tally.done, ([name, count]) => `${name} (${count})`).join(", ");
    this.#caller.reject(new Error(this.#close(why, done && `Calls that had made changes by then: ${done}.`)));
  }

  #close(...lines: string[]): string {
    this.#over = true;
    this.#isolate?.close();
    return this.#reach.placeholders.publish([this.#printed.trimEnd(), ...lines].filter(Boolean).join("\n"));
  }
}
