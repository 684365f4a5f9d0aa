import { hash, randomBytes } from "node:crypto";
import { mkdirSync, realpathSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { PerdureError } from "../../core/errors.ts";
import type { Result } from "../../core/result.ts";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Agent } from "../../tools/agent.ts";
import type { Case } from "./cases.ts";
import { difference, type Estimate, type Summary, summaryOf } from "./statistics.ts";
import { type Play, playTrial, runTrial, type Trial, type TrialSettings } from "./trial.ts";

/** An agent under test. A function is given each trial's workspace. */
export type Version = { name: string } & (
  | { agent: Agent | ((workspace: string) => Agent) }
  /** @internal For a caller that plays trials in other processes. `identity` is what must be the same to resume. */
  | { play(play: Play): Promise<Result>; identity: unknown }
);

export interface EvalOptions extends TrialSettings {
  cases: Case[];
  candidate: Version;
  baseline?: Version;
  /** How often each version runs each case: once by default. */
  repeats?: number;
  /** How many trials run at a time: 4 by default. */
  concurrency?: number;
  /** The lowest pass rate that is `ok`, from 0 to 1. By default 1, or with a baseline, 0. */
  minPassRate?: number;
  /** Starts over, even if an earlier run of the same eval is unfinished. */
  fresh?: boolean;
  /** Where the workspaces are made: `~/.cache/perdure/evals` by default. */
  directory?: string;
  onStart?(run: { run: string; trials: number; resumed: boolean }): void;
  onTrial?(trial: Trial): void;
}

export interface EvalReport {
  run: string;
  /** No trial had an error, the pass rate is high enough, and it is not shown to be below the baseline's. */
  ok: boolean;
  candidate: Summary;
  baseline?: Summary;
  /** The candidate's pass rate less the baseline's. */
  difference?: Estimate;
  trials: Trial[];
}

const MAX_TRIALS = 100_000;

/** Runs and grades cases. Called again after a crash or an error, it does only what is left. */
export async function evaluate(runtime: Runtime, options: EvalOptions): Promise<EvalReport> {
  const { cases, candidate, baseline, repeats = 1, concurrency = 4, minPassRate = baseline ? 0 : 1 } = options;
  const versions = baseline ? [baseline, candidate] : [candidate];
  check(options, versions, repeats, concurrency);
  const { documents } = runtime.store;
  const identities = versions.map((version) => ("play" in version ? version.identity : version.name));
  const key = `eval/${hash("sha256", JSON.stringify([cases, identities, repeats]))}`;
  const unfinished = await documents.get(DEFAULT_TENANT, key);
  const run = (!options.fresh && unfinished) || randomBytes(4).toString("hex");
  await documents.swap(DEFAULT_TENANT, key, unfinished, run);
  const folder = join(options.directory ?? join(homedir(), ".cache", "perdure", "evals"), run);
  mkdirSync(folder, { recursive: true, mode: 0o700 });

  // The versions take turns, so that a slow hour at a provider falls on both.
  const plans = cases.flatMap((task) =>
    Array.from({ length: repeats }, (_, index) =>
      versions.map((version) => ({ task, version, repeat: index + 1 })),
    ).flat(),
  );
  options.onStart?.({ run, trials: plans.length, resumed: run === unfinished });
  const trials: Trial[] = [];
  const queue = plans.entries();
  const work = async () => {
    for (const [index, { task, version, repeat }] of queue) {
      const session = `eval-${run}-${index + 1}`;
      const workspace = join(realpathSync(folder), `${index + 1}`);
      const plan = { case: task.name, version: version.name, repeat, session, workspace };
      trials[index] = await runTrial(runtime, plan, task, playerOf(runtime, version), options);
      options.onTrial?.(trials[index]);
    }
  };
  await Promise.all(Array.from({ length: Math.min(concurrency, plans.length) }, work));

  const finished = trials.every(({ outcome }) => outcome !== "error");
  if (finished) await documents.swap(DEFAULT_TENANT, key, run, undefined);
  if (finished && !options.keep) rmSync(folder, { recursive: true, force: true });
  const [ours, theirs] = [summaryOf(candidate.name, trials), baseline && summaryOf(baseline.name, trials)];
  const gain = theirs && difference(ours.passRate, theirs.passRate);
  const ok = finished && ours.passRate.value >= minPassRate && !(gain && gain.high < 0);
  return { run, ok, candidate: ours, baseline: theirs, difference: gain, trials };
}

function playerOf(runtime: Runtime, version: Version): (play: Play) => Promise<Result> {
  if ("play" in version) return version.play;
  const { agent } = version;
  return (play) => playTrial(runtime, typeof agent === "function" ? agent(play.workspace) : agent, play);
}

function check({ cases, judge }: EvalOptions, versions: Version[], repeats: number, concurrency: number): void {
  const refuse = (message: string) => {
    throw new PerdureError("invalid-eval", message);
  };
  if (!cases.length) refuse("There are no cases. Give at least one.");
  if (![repeats, concurrency].every((count) => Number.isInteger(count) && count > 0)) {
    refuse("repeats and concurrency must be whole numbers, 1 or more.");
  }
  if (cases.length * versions.length * repeats > MAX_TRIALS)
    refuse(`A run has at most ${MAX_TRIALS} trials. Repeat less.`);
  for (const [what, named] of Object.entries({ cases, versions })) {
    const duplicate = named.find(({ name }, index) => named.findIndex((other) => other.name === name) < index);
    if (duplicate) refuse(`Two ${what} are named "${duplicate.name}". Rename one.`);
  }
  for (const { name, prompt, graders } of cases) {
    if (!prompt?.length || !graders?.length) refuse(`The case "${name}" needs a prompt and a grader.`);
    if (!judge && graders.some((grader) => "rubric" in grader))
      refuse(`The case "${name}" has a rubric. Name a model as its judge.`);
  }
}
