import { PerdureError } from "../core/errors.ts";
import { seqOf, type Waiting } from "../core/events.ts";
import type { Result } from "../core/result.ts";
import { open, type Runtime } from "../runtime/runtime.ts";
import type { Session } from "../runtime/session.ts";
import { openStore } from "../store/index.ts";
import type { Agent } from "../tools/agent.ts";
import { systemClock } from "../tools/clock.ts";
import type { ToolContext } from "../tools/context.ts";
import type { Tool } from "../tools/tool.ts";
import { Dead, KillableProcess } from "./killable-process.ts";

const MAX_RUNS = 1000;

/** Simulates everything outside the agent. It survives each crash. */
export interface World {
  /**
   * Call it where the tool would have its effect. With `dedupes`, it is a service that takes each idempotency key once.
   * It returns `output`, which is also what a person finds if they are asked about the call.
   */
  effect<T = undefined>(ctx: ToolContext, name: string, options?: { dedupes?: boolean; output?: T }): T;
  /** Whether this call has had an effect, for a `recovery` function. */
  happened(ctx: ToolContext): boolean;
}

export interface CrashTestOptions {
  /** The message, or the workflow's input. */
  input?: unknown;
  /** Answers a signal or a question, or overrides the answer to an approval. Return true if it did. */
  answer?(waiting: Waiting, session: Session<unknown, unknown>): unknown;
}

export interface CrashFault {
  kind: "repeated" | "lost";
  effect: string;
  /** Where the process was killed. */
  crash: string;
}

export interface CrashReport {
  /** How many crashes were tried. */
  crashes: number;
  /** The effects of the run with no crash. */
  effects: string[];
  faults: CrashFault[];
  /** The crashes after which a person had to say what had happened. */
  asked: string[];
}

interface Effect {
  name: string;
  key: string;
  call: string;
  output: unknown;
}

/**
 * Runs an agent once for each point at which its process could die: before and after every commit and every effect.
 * A new process finishes each run, and its effects are compared with those of a run with no crash.
 */
export async function crashTest(
  build: (world: World) => Agent | Tool,
  options: CrashTestOptions = {},
): Promise<CrashReport> {
  const clean = await new Trial(build, options, -1).run();
  const expected = clean.effects.map(({ name }) => name);
  const report: CrashReport = { crashes: 0, effects: expected, faults: [], asked: [] };
  for (let point = 0; point < clean.points; point++) {
    const { effects, crash, asked } = await new Trial(build, options, point).run();
    if (!crash) continue;
    report.crashes++;
    if (asked) report.asked.push(crash);
    const names = effects.map(({ name }) => name);
    for (const effect of new Set([...expected, ...names])) {
      const count = (list: string[]) => list.filter((name) => name === effect).length;
      const extra = count(names) - count(expected);
      if (extra) report.faults.push({ kind: extra > 0 ? "repeated" : "lost", effect, crash });
    }
  }
  return report;
}

/** One run of the agent, with a crash at one point. */
class Trial {
  readonly effects: Effect[] = [];
  points = 0;
  crash?: string;
  asked = false;
  readonly #build: (world: World) => Agent | Tool;
  readonly #options: CrashTestOptions;
  readonly #crashAt: number;
  /** Time passes as it does, but waits are skipped. */
  #skipped = 0;

  constructor(build: (world: World) => Agent | Tool, options: CrashTestOptions, crashAt: number) {
    this.#build = build;
    this.#options = options;
    this.#crashAt = crashAt;
  }

  async run(): Promise<this> {
    const store = await openStore(":memory:");
    const clock = { now: () => Date.now() + this.#skipped, after: systemClock.after };
    try {
      for (let finished = false; !finished; ) {
        const process = new KillableProcess(store, clock, (point) => {
          const dies = this.points++ === this.#crashAt;
          if (dies) this.crash = point;
          return dies;
        });
        await Promise.race([this.#runProcess(process), process.died]);
        finished = !process.dead;
        if (!finished) await process.died;
      }
    } finally {
      await store.close();
    }
    return this;
  }

  async #runProcess(process: KillableProcess): Promise<void> {
    const runtime = await open({ store: process.store, clock: process.clock });
    const session = runtime.session(this.#build(this.#world(process)) as Tool, "crash-test");
    let result: Result = await session.run(this.#options.input ?? "Go.", { id: "first" });
    for (let runs = 0; result.status === "waiting"; runs++) {
      if (runs === MAX_RUNS)
        throw new PerdureError("never-ends", `The agent was still waiting after ${MAX_RUNS} answers.`);
      await this.#answerWaits(runtime, session, result.waiting);
      result = await session.resume();
    }
    await runtime.close();
    if (result.status === "failed" && !result.error?.code.startsWith("call-")) {
      const when = this.crash ? `After a crash ${this.crash}` : "With no crash";
      throw new PerdureError("run-failed", `${when}, the run failed: ${result.error?.message}`);
    }
  }

  #world(process: KillableProcess): World {
    const happened = (ctx: ToolContext) => this.effects.some(({ key }) => key === ctx.idempotencyKey);
    const effect: World["effect"] = (ctx, name, { dedupes, output } = {}) => {
      if (!process.survives(`before the effect "${name}"`)) throw new Dead();
      const call = `${ctx.session.name} ${ctx.callId}`;
      if (!dedupes || !happened(ctx)) this.effects.push({ name, key: ctx.idempotencyKey, call, output });
      if (!process.survives(`after the effect "${name}"`)) throw new Dead();
      return output as never;
    };
    return { effect, happened };
  }

  /** Plays the people and the passing time. */
  async #answerWaits(runtime: Runtime, session: Session<unknown, unknown>, waiting: Waiting[]): Promise<void> {
    for (const wait of waiting) {
      if (wait.kind === "unknown-outcome") {
        const call = await callBehind(runtime, session.name, wait.id);
        const found = this.effects.find((effect) => effect.call === call);
        this.asked = true;
        return void (await session.resolve(
          wait.id,
          found ? { outcome: "done", output: found.output } : { outcome: "retry" },
        ));
      }
      if (await this.#options.answer?.(wait, session)) return;
      if (wait.kind === "approval") return void (await session.approve(wait.id));
    }
    const next = Math.min(...waiting.map(({ until }) => until ?? Number.POSITIVE_INFINITY));
    if (Number.isFinite(next)) this.#skipped = Math.max(this.#skipped, next - Date.now() + 1);
    else {
      const what = waiting.map(({ kind, name }) => `a ${kind}${name ? ` "${name}"` : ""}`).join(" and ");
      throw new PerdureError(
        "unanswered",
        `The agent waits for ${what}. Give crashTest an answer function that sends it.`,
      );
    }
  }
}

/** The session and the call that a wait belongs to, however deep among the children. */
export async function callBehind(runtime: Runtime, name: string, id: string): Promise<string> {
  const [own = "", ...inner] = id.split(".");
  for await (const event of runtime.attach(name).events({ after: seqOf(own) - 1 })) {
    if (event.type !== "wait.opened") break;
    return inner.length ? callBehind(runtime, event.data.name ?? "", inner.join(".")) : `${name} ${event.data.call}`;
  }
  throw new PerdureError("invalid-answer", `${name} has no wait ${id}.`);
}
