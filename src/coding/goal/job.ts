// A job longer than any window. It is a workflow, so the log has each window and each check, and a kill loses neither.

import { cut } from "../../context/render.ts";
import { messageOf, type Problem } from "../../core/errors.ts";
import { type Agent, type Tool, type ToolContext, type WorkflowContext, workflow } from "../../index.ts";
import { inputOf } from "../tools/input.ts";
import { type Outcome, runCommand, withExitCode } from "./commands.ts";
import { FEATURES_FILE, type Feature, GOAL, type Goal, GUIDANCE, isMet, parseFeatures } from "./features.ts";
import planPrompt from "./plan.md";
import windowPrompt from "./window.md";

/** Windows in a row that may end with no valid plan, or with no more checks passing than ever before. */
const PATIENCE = 3;
const SETUP = "test ! -f .goal/setup.sh || sh .goal/setup.sh";
const SHOWN_OUTPUT = 3000;
const BUDGETS = ["limit-tokens", "limit-cost", "limit-time"];

/** `coder` gives the agent that has this tool, which runs each window. */
export const goalTool = (bash: Tool, coder: () => Agent) =>
  workflow({
    name: GOAL,
    hidden: true,
    input: inputOf<{ goal: string }>(["goal"], { goal: { type: "string", minLength: 1 } }),
    async run({ goal }, ctx) {
      const job = new Job(ctx, withExitCode(bash), { ...coder(), output: undefined }, goal);
      const problem = await job.pursue();
      if (!problem) return `The goal is met. ${job.tally}`;
      const limit = { code: problem.code, message: `${problem.message} ${job.tally}` };
      // A workflow's own end is a success or a failure, and this is neither: the turn has reached a limit.
      await ctx.stop(limit);
      return limit.message;
    },
  });

class Job {
  readonly #ctx: WorkflowContext;
  readonly #bash: Tool;
  readonly #coder: Agent;
  readonly #goal: Goal;
  /** How many windows each feature has had since it last passed. */
  readonly #tries = new Map<Feature, number>();

  constructor(ctx: WorkflowContext, bash: Tool, coder: Agent, goal: string) {
    this.#ctx = ctx;
    this.#bash = bash;
    this.#coder = coder;
    this.#goal = { goal, features: [] };
  }

  get #passing(): number {
    return this.#goal.features.filter(({ passing }) => passing).length;
  }

  get tally(): string {
    const { length } = this.#goal.features;
    return length ? `${this.#passing} of ${length} checks pass.` : "No feature list was made.";
  }

  /** Gives the reason for stopping, unless every check passes. */
  async pursue(): Promise<Problem | undefined> {
    await this.#begin();
    const unplanned = this.#goal.features.length ? undefined : await this.#plan();
    if (unplanned) return unplanned;

    let last: Feature | undefined;
    let spent: Problem | undefined;
    for (let best = -1, fruitless = 0; ; fruitless++) {
      const setup = await this.#run(SETUP);
      const next = await this.#survey(last);
      const guidance = await this.#record(this.tally);
      if (!next) return undefined;
      if (this.#passing > best) [best, fruitless] = [this.#passing, 0];
      if (spent) return spent;
      if (fruitless === PATIENCE) {
        return { code: "goal-stalled", message: `${PATIENCE} windows in a row made no more checks pass.` };
      }
      last = next.feature;
      this.#tries.set(last, (this.#tries.get(last) ?? 0) + 1);
      spent = await this.#window(windowPrompt, guidance, [
        `The feature: ${last.name}\nIts check: ${last.check}\nThat now fails with:\n${shown(next.outcome)}`,
        setup.passed ? "" : `Mend .goal/setup.sh first. It fails with:\n${shown(setup)}`,
        this.tally,
      ]);
    }
  }

  async #plan(): Promise<Problem | undefined> {
    let fault = "";
    for (let tries = 0; tries < PATIENCE; tries++) {
      const guidance = await this.#record("plan the features");
      const spent = await this.#window(planPrompt, guidance, [fault && `An earlier window began this. ${fault}`]);
      if (spent) return spent;
      const { passed, output } = await this.#run(`cat ${FEATURES_FILE}`);
      const features = passed ? parseFeatures(output) : cut(output, 500);
      if (typeof features !== "string") {
        this.#goal.features = features;
        return void (await this.#record("freeze the checks"));
      }
      fault = `${FEATURES_FILE} cannot be used. ${features}`;
    }
    return { code: "goal-stalled", message: `After ${PATIENCE} windows, ${fault}` };
  }

  /**
   * Reruns the checks that passed and the one that was worked on, and then the others until one fails. So the goal is
   * met only when all pass with no window between. The feature with the fewest tries is next, so none blocks the rest.
   */
  async #survey(last?: Feature): Promise<{ feature: Feature; outcome: Outcome } | undefined> {
    const { features } = this.#goal;
    const outcomes = new Map<Feature, Outcome>();
    const check = async (feature: Feature) => {
      const outcome = outcomes.get(feature) ?? (await this.#run(feature.check));
      outcomes.set(feature, outcome);
      feature.passing = outcome.passed;
      if (outcome.passed) this.#tries.delete(feature);
      return outcome;
    };
    for (const feature of features) if (feature.passing || feature === last) await check(feature);
    const triesOf = (feature: Feature) => this.#tries.get(feature) ?? 0;
    for (const feature of features.toSorted((one, other) => triesOf(one) - triesOf(other))) {
      const outcome = await check(feature);
      if (!outcome.passed) return { feature, outcome };
    }
    return undefined;
  }

  /** Runs a window in a session of its own, and says so if the budget is spent. */
  async #window(instructions: string, guidance: string | undefined, facts: string[]): Promise<Problem | undefined> {
    const parts = [
      instructions.trim(),
      `The goal: ${this.#goal.goal}`,
      guidance && `The user adds: ${guidance}`,
      ...facts,
    ];
    // Windows run one at a time, so each may have all that is left, and not a subagent's usual half.
    const limits = Object.fromEntries(
      Object.entries(this.#coder.limits ?? {}).filter(
        ([name, limit]) => (name === "tokens" || name === "cost") && Number.isFinite(limit),
      ),
    );
    try {
      const { error } = await this.#ctx.spawn(this.#coder, parts.filter(Boolean).join("\n\n"), { limits });
      if (!error || !BUDGETS.includes(error.code)) return undefined;
      return { code: error.code, message: `The job is out of budget. In its last window: ${error.message}` };
    } catch (error) {
      const cause = messageOf(error).replace(" Do the work yourself.", "");
      return { code: "goal-budget", message: `The job can start no more windows. ${cause}` };
    }
  }

  #run(command: string): Promise<Outcome> {
    return runCommand(this.#ctx, this.#bash, command);
  }

  /** Takes up the features of an earlier run at the same goal. Replayed code reads records only through a step. */
  async #begin(): Promise<void> {
    const begin = async (ctx: ToolContext) => {
      const earlier = ctx.recall<Goal>(GOAL);
      if (earlier?.goal === this.#goal.goal) return earlier.features;
      await ctx.remember(GOAL, this.#goal);
    };
    this.#goal.features = (await this.#ctx.step("look for an earlier plan", begin, { recovery: "retry" })) ?? [];
  }

  /** Logs the features as they stand, under a name that tells a watcher so, and gives the user's latest words. */
  #record(name: string): Promise<string | undefined> {
    const goal = structuredClone(this.#goal);
    const record = async (ctx: ToolContext) => {
      await ctx.remember(GOAL, goal);
      if (isMet(goal)) await ctx.remember(GUIDANCE, null);
      return ctx.recall<string | null>(GUIDANCE) ?? undefined;
    };
    return this.#ctx.step(name, record, { recovery: "retry" });
  }
}

const shown = ({ output }: Outcome) => cut(output, SHOWN_OUTPUT) || "(no output)";
