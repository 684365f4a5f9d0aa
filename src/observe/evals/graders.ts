// Grading is a workflow in a session of its own, so each grade is logged, survives a crash and is never made twice.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { recallItems } from "../../context/recall.ts";
import { cut } from "../../context/render.ts";
import { type Duration, milliseconds } from "../../core/duration.ts";
import { messageOf, PerdureError } from "../../core/errors.ts";
import type { Event } from "../../core/events.ts";
import type { Result } from "../../core/result.ts";
import type { Model } from "../../models/model.ts";
import { createSandbox, type SandboxPolicy } from "../../sandbox/index.ts";
import { perdureHome } from "../../settings/home.ts";
import { agent } from "../../tools/agent.ts";
import { workflow } from "../../tools/tool.ts";
import type { WorkflowContext } from "../../tools/workflow.ts";
import judgeInstructions from "./judge.md";

type GradeResult = { pass: boolean; reason?: string };

/** A failed assertion, or anything else that it throws, fails the trial. */
export type GradeFunction = (trial: {
  result: Result;
  workspace: string;
  events: Event[];
}) => boolean | GradeResult | Promise<boolean | GradeResult>;

export type Grader = { command: string; timeout?: Duration } | { function: GradeFunction } | { rubric: string };

export interface Grade extends GradeResult {
  /** `ending` is the only grade of a trial that did not complete. */
  by: "command" | "function" | "model-labelled" | "ending";
}

/** How commands are confined. They run what a model wrote, so by default they get a sandbox. */
export type GraderSandbox = Partial<Omit<SandboxPolicy, "workspace" | "directory">>;

interface Grading {
  graders: Grader[];
  workspace: string;
  events(): Promise<Event[]>;
  judge?: Model | string;
  sandbox?: GraderSandbox;
}

const COMMAND_TIMEOUT = 600_000;
const MAX_TRANSCRIPT = 60_000;
const VERDICT = {
  type: "object",
  properties: { reason: { type: "string" }, pass: { type: "boolean" } },
  required: ["reason", "pass"],
  additionalProperties: false,
};

export const gradingWorkflow = (grading: Grading) =>
  workflow({
    name: "eval-grader",
    async run(result: Result, ctx): Promise<Grade[]> {
      if (result.status !== "completed") {
        const reason = result.error?.message ?? `It ended as ${result.status}, and nobody answers in an eval.`;
        return [{ by: "ending", pass: false, reason }];
      }
      const grades: Grade[] = [];
      for (const grader of grading.graders) grades.push(await gradeBy(grader, result, grading, ctx));
      return grades;
    },
  });

async function gradeBy(grader: Grader, result: Result, grading: Grading, ctx: WorkflowContext): Promise<Grade> {
  const { workspace, events, sandbox, judge } = grading;
  if ("command" in grader) {
    const timeout = milliseconds(grader.timeout ?? COMMAND_TIMEOUT);
    const run = ({ signal }: { signal: AbortSignal }) =>
      runCommand(grader.command, workspace, sandbox, { timeout, signal });
    return { by: "command", ...(await ctx.step("command", run, { recovery: "retry", timeout: timeout + 60_000 })) };
  }
  if ("function" in grader) {
    const run = async () => verdictOf(grader.function, { result, workspace, events: await events() });
    return { by: "function", ...(await ctx.step("function", run, { recovery: "retry" })) };
  }
  const transcript = await ctx.step("transcript", async () => transcriptOf(await events()), { recovery: "retry" });
  const judging = agent({ name: "eval-judge", model: judge, instructions: judgeInstructions.trim(), output: VERDICT });
  const { output, error } = await ctx.spawn(judging, `Rubric:\n${grader.rubric}\n\nTranscript:\n${transcript}`);
  if (!output) throw new PerdureError("no-grade", `The judge gave no verdict. ${error?.message ?? ""}`);
  return { by: "model-labelled", ...(output as GradeResult) };
}

async function verdictOf(grade: GradeFunction, trial: Parameters<GradeFunction>[0]): Promise<GradeResult> {
  let verdict: boolean | GradeResult;
  try {
    verdict = await grade(trial);
  } catch (error) {
    return { pass: false, reason: messageOf(error) };
  }
  if (typeof verdict === "boolean") return { pass: verdict };
  if (typeof verdict?.pass === "boolean")
    return { pass: verdict.pass, reason: verdict.reason && String(verdict.reason) };
  throw new PerdureError("no-grade", "A grader's function must return true, false or { pass, reason }.");
}

/** Passes if the command exits with 0. */
export async function runCommand(
  command: string,
  workspace: string,
  confinement: GraderSandbox = {},
  limits: { timeout: number; signal?: AbortSignal } = { timeout: COMMAND_TIMEOUT },
): Promise<GradeResult> {
  const directory = mkdtempSync(join(tmpdir(), "perdure-grader-"));
  const sandbox = createSandbox({
    mode: "workspace-write",
    protectedPaths: [perdureHome()],
    ...confinement,
    workspace,
    directory,
  });
  try {
    const { ending, output } = await sandbox.exec({ command, key: "command", ...limits });
    if (ending.kind === "exited" && ending.code === 0) return { pass: true };
    const how = ending.kind === "exited" ? `exit code ${ending.code}` : ending.kind;
    return { pass: false, reason: `${command}: ${how}\n${cut(output.head + output.tail, 2000)}`.trimEnd() };
  } finally {
    await sandbox.close();
    rmSync(directory, { recursive: true, force: true });
  }
}

function transcriptOf(events: Event[]): string {
  const past = recallItems(events).filter(({ source, text }) => text && source !== "the runtime");
  const room = Math.max(400, MAX_TRANSCRIPT / past.length);
  const lines = past.map(({ source, text }) =>
    JSON.stringify({ from: source === "you" ? "the agent" : source, text: cut(text, room) }),
  );
  return cut(lines.join("\n"), 2 * MAX_TRANSCRIPT);
}
