// Works on a goal that outlasts one context window. It is a workflow, so every window and check is logged and survives
// a crash. Replay compares each window's prompt with the logged one, so rewording a prompt here or in plan.md or
// window.md breaks unfinished goals.

import { cut } from "../../context/render.ts";
import { messageOf, type Problem } from "../../core/errors.ts";
import { type Agent, type Tool, type ToolContext, type WorkflowContext, workflow } from "../../index.ts";
import { denyInPlanMode } from "../plan.ts";
import { RETRY } from "../records.ts";
import { inputOf } from "../tools/input.ts";
import { type CommandOutcome, runCommand, withExitCode } from "./commands.ts";
import { FEATURES_FILE, type Feature, GOAL, type Goal, GUIDANCE, isMet, parseFeatures } from "./features.ts";
import planPrompt from "./plan.md";
import windowPrompt from "./window.md";

/** How many windows in a row may end with no valid plan, or with no new best count of passing checks. */
const MAX_STALLED_WINDOWS = 3;
const SETUP = "test ! -f .goal/setup.sh || sh .goal/setup.sh";
const SHOWN_OUTPUT = 3000;
const BUDGETS = ["limit-tokens", "limit-cost", "limit-time"];

/** `coder` returns the agent that owns this tool. That agent runs each window. */
export const goalTool = (bash: Tool, coder: () => Agent) =>
  workflow({
    name: GOAL,
    hidden: true,
    permit: denyInPlanMode,
    input: inputOf<{ goal: string }>(["goal"], { goal: { type: "string", minLength: 1 } }),
    async run({ goal }, ctx) {
      const runner = new GoalRunner(ctx, withExitCode(bash), { ...coder(), output: undefined }, goal);
      const problem = await runner.run();
      if (!problem) return `The goal is met. ${runner.tally}`;
      const limit = { code: problem.code, message: `${problem.message} ${runner.tally}` };
      // Returning or throwing would mean success or failure. Stopping ends the turn with the status `limit`.
      await ctx.stop(limit);
      return limit.message;
    },
  });

class GoalRunner {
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

  /** Returns the reason for stopping, unless every check passes. */
  async run(): Promise<Problem | undefined> {
    await this.#begin();
    const unplanned = this.#goal.features.length ? undefined : await this.#plan();
    if (unplanned) return unplanned;

    let last: Feature | undefined;
    let overBudget: Problem | undefined;
    for (let best = -1, stalled = 0; ; stalled++) {
      const setup = await this.#runCommand(SETUP);
      const next = await this.#runChecks(last);
      const guidance = await this.#record(this.tally);
      if (!next) return undefined;
      if (this.#passing > best) [best, stalled] = [this.#passing, 0];
      if (overBudget) return overBudget;
      if (stalled === MAX_STALLED_WINDOWS) {
        return { code: "goal-stalled", message: `${MAX_STALLED_WINDOWS} windows in a row made no more checks pass.` };
      }
      last = next.feature;
      this.#tries.set(last, (this.#tries.get(last) ?? 0) + 1);
      overBudget = await this.#runWindow(windowPrompt, guidance, [
        `The feature: ${last.name}\nIts check: ${last.check}\nThat now fails with:\n${shown(next.outcome)}`,
        setup.passed ? "" : `Mend .goal/setup.sh first. It fails with:\n${shown(setup)}`,
        this.tally,
      ]);
    }
  }

  async #plan(): Promise<Problem | undefined> {
    let problem = "";
    for (let tries = 0; tries < MAX_STALLED_WINDOWS; tries++) {
      const guidance = await this.#record("plan the features");
      const overBudget = await this.#runWindow(planPrompt, guidance, [
        problem && `An earlier window began this. ${problem}`,
      ]);
      if (overBudget) return overBudget;
      const { passed, output } = await this.#runCommand(`cat ${FEATURES_FILE}`);
      const features = passed ? parseFeatures(output) : cut(output, 500);
      if (typeof features !== "string") {
        this.#goal.features = features;
        return void (await this.#record("freeze the checks"));
      }
      problem = `${FEATURES_FILE} cannot be used. ${features}`;
    }
    return { code: "goal-stalled", message: `After ${MAX_STALLED_WINDOWS} windows, ${problem}` };
  }

  /**
   * Reruns the checks that passed and the one that was worked on, and then the others until one fails. So the goal is
   * met only when all pass with no window between. The feature with the fewest tries is next, so none blocks the rest.
   */
  async #runChecks(last?: Feature): Promise<{ feature: Feature; outcome: CommandOutcome } | undefined> {
    const { features } = this.#goal;
    const outcomes = new Map<Feature, CommandOutcome>();
    const check = async (feature: Feature) => {
      const outcome = outcomes.get(feature) ?? (await this.#runCommand(feature.check));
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

  /** Runs a window in its own session. Returns a problem if the budget is spent. */
  async #runWindow(instructions: string, guidance: string | undefined, facts: string[]): Promise<Problem | undefined> {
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

  #runCommand(command: string): Promise<CommandOutcome> {
    return runCommand(this.#ctx, this.#bash, command);
  }

  /** Reuses the features of an earlier run with the same goal. Replayed code may read records only inside a step. */
  async #begin(): Promise<void> {
    const begin = async (ctx: ToolContext) => {
      const earlier = ctx.recall<Goal>(GOAL);
      if (earlier?.goal === this.#goal.goal) return earlier.features;
      await ctx.remember(GOAL, this.#goal);
    };
    this.#goal.features = (await this.#ctx.step("look for an earlier plan", begin, RETRY)) ?? [];
  }

  /** Logs the features in a step whose `name` shows as progress. Returns the user's latest guidance. */
  #record(name: string): Promise<string | undefined> {
    const goal = structuredClone(this.#goal);
    const record = async (ctx: ToolContext) => {
      await ctx.remember(GOAL, goal);
      if (isMet(goal)) await ctx.remember(GUIDANCE, null);
      return ctx.recall<string | null>(GUIDANCE) ?? undefined;
    };
    return this.#ctx.step(name, record, RETRY);
  }
}

const shown = ({ output }: CommandOutcome) => cut(output, SHOWN_OUTPUT) || "(no output)";
