import { existsSync, rmSync } from "node:fs";
import { messageOf, PerdureError } from "../../core/errors.ts";
import type { Result } from "../../core/result.ts";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import { NO_USAGE, type Usage } from "../../core/usage.ts";
import type { Model } from "../../models/model.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { SessionOptions } from "../../runtime/session.ts";
import type { Agent } from "../../tools/agent.ts";
import { isReadOnly } from "../../tools/arguments.ts";
import type { Extension } from "../../tools/extension.ts";
import { eventsOf } from "../../transcript/session-api.ts";
import { timeline } from "../../transcript/timeline.ts";
import { type Case, resetWorkspace } from "./cases.ts";
import { type Grade, type GraderSandbox, gradingWorkflow, runCommand } from "./graders.ts";

/** One run of one case by one version. */
export interface Trial {
  case: string;
  version: string;
  /** From 1. */
  repeat: number;
  session: string;
  /** An `error` is a failure outside the agent, such as a server that is down. It counts in no rate. */
  outcome: "passed" | "failed" | "error";
  grades: Grade[];
  error?: string;
  /** The agent's own, with its children's. Grading is not in it. */
  usage: Usage;
  steps: number;
  seconds: number;
}

/** What the agent's part of a trial needs. It is plain JSON, so that another process can play it. */
export interface Play {
  session: string;
  workspace: string;
  prompts: string[];
}

export interface TrialSettings {
  /** The model that grades by a rubric. */
  judge?: Model | string;
  sandbox?: GraderSandbox;
  /** Leaves the workspaces on disk. */
  keep?: boolean;
}

type TrialPlan = Pick<Trial, "case" | "version" | "repeat" | "session"> & { workspace: string };

/** Memory outlasts a session, so one trial could teach the next, or the user's own sessions. */
const readOnlyMemory: Extension = {
  permit: ({ tool, input }) =>
    tool.name === "memory" && !isReadOnly(tool, input)
      ? { verdict: "deny", reason: "Memory is read-only here." }
      : undefined,
};

/** Each prompt has an id, so this continues from wherever an earlier process got to. */
export async function playTrial(runtime: Runtime, agent: Agent, play: Play, options?: SessionOptions): Promise<Result> {
  const extensions = [...(agent.extensions ?? []), readOnlyMemory];
  const session = runtime.session({ ...agent, extensions }, play.session, { workspace: play.workspace, ...options });
  await session.create();
  await archive(runtime, play.session);
  let result: Result | undefined;
  for (const [index, prompt] of play.prompts.entries()) {
    result = await session.run(prompt, { id: `prompt ${index}` });
    if (result.status !== "completed") break;
  }
  if (result?.status === "waiting") {
    // Nobody will answer, and a timer must not wake it once its workspace is gone.
    await session.interrupt();
    await session.resume();
  }
  return result as Result;
}

/** Plays and grades a trial, or as much of that as is left. */
export async function runTrial(
  runtime: Runtime,
  { workspace, ...plan }: TrialPlan,
  task: Case,
  play: (play: Play) => Promise<Result>,
  settings: TrialSettings,
): Promise<Trial> {
  const session = runtime.attach(plan.session);
  const events = () => eventsOf(session);
  const grading = runtime.session(
    gradingWorkflow({ ...settings, graders: task.graders, workspace, events }),
    `${plan.session}-grade`,
  );
  try {
    await grading.create();
    await archive(runtime, grading.name);
    let graded = await grading.resume();
    if (!graded.output) {
      if (!(await runtime.store.find(session.tenant, { name: session.name }))) await prepare(task, workspace);
      if (!existsSync(workspace)) throw new Error(`Its workspace ${workspace} is gone. Start a fresh run.`);
      const result = await play({ session: plan.session, workspace, prompts: [task.prompt].flat() });
      if (result.status === "failed" || result.error?.code === "suspended") throw new Error(result.error?.message);
      // Grading that has just failed again is left for the next run, and one that failed for good begins anew.
      if (graded.status === "completed" || (await grading.status()).state === "idle")
        graded = await grading.run(result);
    }
    const grades = graded.output;
    if (!grades) throw new Error(`It could not be graded: ${graded.error?.message ?? graded.status}`);
    if (!settings.keep) rmSync(workspace, { recursive: true, force: true });
    const { usage, steps } = await session.status();
    const turns = timeline(await events()).filter(({ kind }) => kind === "turn");
    const seconds = turns.reduce((sum, { start, end = start }) => sum + end - start, 0) / 1000;
    return { ...plan, outcome: grades.every(({ pass }) => pass) ? "passed" : "failed", grades, usage, steps, seconds };
  } catch (error) {
    return { ...plan, outcome: "error", grades: [], error: messageOf(error), usage: NO_USAGE, steps: 0, seconds: 0 };
  }
}

async function prepare(task: Case, workspace: string): Promise<void> {
  await resetWorkspace(task, workspace);
  const setup = task.setup ? await runCommand(task.setup, workspace, { mode: "off" }) : undefined;
  if (setup?.pass === false) throw new PerdureError("invalid-case", `Its setup failed. ${setup.reason}`);
}

/** Hundreds of trials would bury the user's own sessions. */
async function archive({ store }: Runtime, name: string): Promise<void> {
  const row = await store.find(DEFAULT_TENANT, { name });
  if (row && !row.archived) await store.update(row, { archived: true });
}
