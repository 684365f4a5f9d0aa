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
  try {
    const child = await writer.open(role, { task: { id: ctx.callId, prompt, check } });
    const { text, finished } = await runSubagent(child, prompt + earlier).then(
      (report) => ({ text: String(report), finished: true }),
      (error) => ({ text: messageOf(error), finished: false }),
    );
    const change = await writer.collect();
    if (change.from === change.to) {
      if (!finished) throw new PerdureError("subagent-stopped", text);
      return `${text}\n\nIt changed no file.`;
    }
    const outcome = finished ? await writer.apply(change, check) : undefined;
    if (Array.isArray(outcome)) {
      const checked = check ? ", with the check passed" : "";
      return `${text}\n\nMerged into the workspace${checked}: ${abbreviateList(outcome, MAX_LISTED)}`;
    }
    const kept: UnmergedChange = { ...change, prompt, check };
    await ctx.step("task.keep", (step) => step.remember(unmergedRecord(ctx.callId), kept, { local: true }), RETRY);
    const remedy = howToRedo(ctx.callId);
    const cause = outcome ? describeRefusal(outcome) : "it did not finish.";
    throw new PerdureError("not-merged", `Nothing was merged, since ${cause}\n${remedy}\nIts report: ${text}`);
  } finally {
    await writer.remove();
  }
}

async function prepareRedo(factory: AgentFactory, { redo = "", prompt, check }: TaskRequest, ctx: ToolContext) {
  const kept = ctx.recall<UnmergedChange>(unmergedRecord(redo));
  if (!kept) throw new PerdureError("no-task", `No task ${redo} has work that did not land. Leave "redo" out.`);
  const patch = cut(await patchOf(factory, kept, ctx), MAX_PATCH);
  const earlier = `\n\nThis change was made for it before, and did not land. Make it again, on the files as they are now:\n${patch}\n${prompt}`;
  return { prompt: kept.prompt, check: check ?? kept.check, earlier };
}
