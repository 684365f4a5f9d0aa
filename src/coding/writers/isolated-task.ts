import { cut } from "../../context/render.ts";
import { messageOf } from "../../core/errors.ts";
import { type Agent, PerdureError, type ToolContext, type WorkflowContext } from "../../index.ts";
import type { ChangeSpan } from "../../workspace/changes.ts";
import { abbreviateList } from "../abbreviate.ts";
import { RETRY } from "../records.ts";
import type { Role } from "../subagents/roles.ts";
import { type AgentFactory, describeRefusal, IsolatedWriter, patchOf } from "./writer.ts";

/** The namespace of the record of a task whose change was not merged. */
export const unmergedRecord = (id: string) => `unmerged ${id}`;
export const howToRedo = (id: string) =>
  `Its work is kept. To have it redone on the files as they are now, call task with redo: "${id}".`;
const WORKSPACE_GONE =
  "The subagent's work is kept. Ask the user to put the workspace back, or to give its new place with --cwd. After that turn, you are told how to have the work redone.";
const MAX_PATCH = 30_000;
const MAX_LISTED = 50;

interface TaskRequest {
  prompt: string;
  check?: string;
  redo?: string;
}

export type UnmergedChange = ChangeSpan & { prompt: string; check?: string };

/** Runs a subagent in a copy of the workspace, and merges its change. `runSubagent` returns its report. */
export async function isolatedTask(
  factory: AgentFactory,
  request: TaskRequest,
  role: Role,
  ctx: WorkflowContext,
  runSubagent: (child: Agent, prompt: string) => Promise<unknown>,
): Promise<string> {
  const { redo } = request;
  const { prompt, check, earlier } = redo
    ? await ctx.step("task.redo", (step) => prepareRedo(factory, request, step), RETRY)
    : { ...request, earlier: "" };
  const writer = new IsolatedWriter(factory, ctx);
  let child: Agent | undefined;
  let keepsCopy = false;
  try {
    child = await writer.open(role, { task: { id: ctx.callId, prompt, check } });
    const { text, finished } = await runSubagent(child, prompt + earlier).then(
      (report) => ({ text: String(report), finished: true }),
      (error) => ({ text: messageOf(error), finished: false }),
    );
    const { change, ignoredFiles } = await writer.collect();
    const dropped = ignoredFiles.length
      ? `\nIts changes to ignored files were not merged, and are not kept: ${abbreviateList(ignoredFiles, MAX_LISTED)}`
      : "";
    if (change.from === change.to) {
      if (!finished) throw new PerdureError("subagent-stopped", text + dropped);
      return `${text}\n${dropped || "\nIt changed no file."}`;
    }
    const outcome = finished ? await writer.apply(change, check) : undefined;
    if (Array.isArray(outcome)) {
      const checked = check ? ", with the check passed" : "";
      return `${text}\n\nMerged into the workspace${checked}: ${abbreviateList(outcome, MAX_LISTED)}${dropped}`;
    }
    const kept: UnmergedChange = { ...change, prompt, check };
    await ctx.step("task.keep", (step) => step.remember(unmergedRecord(ctx.callId), kept, { local: true }), RETRY);
    const remedy = howToRedo(ctx.callId);
    const cause = outcome ? describeRefusal(outcome) : "it did not finish.";
    throw new PerdureError(
      "not-merged",
      `Nothing was merged, since ${cause}\n${remedy}${dropped}\nIts report: ${text}`,
    );
  } catch (error) {
    if (!child || Object(error).code !== "no-workspace") throw error;
    // The sweep of cancelled tasks saves the work, once a turn ends with the workspace in reach.
    keepsCopy = true;
    throw new PerdureError("no-workspace", `${messageOf(error)} ${WORKSPACE_GONE}`);
  } finally {
    if (!keepsCopy) await writer.remove();
  }
}

async function prepareRedo(factory: AgentFactory, { redo = "", prompt, check }: TaskRequest, ctx: ToolContext) {
  const kept = ctx.recall<UnmergedChange>(unmergedRecord(redo));
  if (!kept) throw new PerdureError("no-task", `No task ${redo} has work that did not land. Leave "redo" out.`);
  const patch = cut(await patchOf(factory, kept, ctx), MAX_PATCH);
  const earlier = `\n\nThis change was made for it before, and did not land. Make it again, on the files as they are now:\n${patch}\n${prompt}`;
  return { prompt: kept.prompt, check: check ?? kept.check, earlier };
}
