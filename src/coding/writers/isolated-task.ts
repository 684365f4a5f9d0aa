import { cut } from "../../context/render.ts";
import { messageOf } from "../../core/errors.ts";
import { type Agent, PerdureError, type WorkflowContext } from "../../index.ts";
import type { ChangeSpan } from "../../workspace/changes.ts";
import type { Role } from "../subagents/roles.ts";
import { type AgentFactory, describeRefusal, IsolatedWriter, patchOf } from "./writer.ts";

/** The namespace of the record of a task whose change was not merged. */
export const unmergedRecord = (id: string) => `unmerged ${id}`;
export const howToRedo = (id: string) =>
  `Its work is kept. To have it redone on the files as they are now, call task with redo: "${id}".`;
const MAX_PATCH = 30_000;
const MAX_LISTED = 50;

interface Request {
  prompt: string;
  check?: string;
  redo?: string;
}

export type UnmergedChange = ChangeSpan & { prompt: string; check?: string };

/** Runs a subagent in a copy of the workspace, and merges its change. `runSubagent` returns its report. */
export async function isolatedTask(
  factory: AgentFactory,
  request: Request,
  role: Role,
  ctx: WorkflowContext,
  runSubagent: (child: Agent, prompt: string) => unknown,
): Promise<string> {
  const { redo } = request;
  const { prompt, check, earlier } = redo
    ? await ctx.step("task.redo", (step) => prepareRedo(factory, request, step), { recovery: "retry" })
    : { ...request, earlier: "" };
  const writer = new IsolatedWriter(factory, ctx);
  try {
    const child = await writer.open(role, { task: { id: ctx.callId, prompt, check } });
    const report = await (async () => runSubagent(child, prompt + earlier))().then(
      (text) => ({ text }),
      (stopped) => ({ stopped: messageOf(stopped) }),
    );
    const change = await writer.collect();
    const text = "text" in report ? String(report.text) : report.stopped;
    if (change.from === change.to) {
      if ("stopped" in report) throw new PerdureError("subagent-stopped", text);
      return `${text}\n\nIt changed no file.`;
    }
    const outcome = "text" in report ? await writer.apply(change, check) : undefined;
    if (Array.isArray(outcome)) {
      const more = outcome.length > MAX_LISTED ? ` and ${outcome.length - MAX_LISTED} more` : "";
      return `${text}\n\nMerged into the workspace${check ? ", with the check passed" : ""}: ${outcome.slice(0, MAX_LISTED).join(", ")}${more}`;
    }
    const kept: UnmergedChange = { ...change, prompt, check };
    await ctx.step("task.keep", (step) => step.remember(unmergedRecord(ctx.callId), kept, { local: true }), {
      recovery: "retry",
    });
    const remedy = howToRedo(ctx.callId);
    const cause = outcome ? describeRefusal(outcome) : "it did not finish.";
    throw new PerdureError("not-merged", `Nothing was merged, since ${cause}\n${remedy}\nIts report: ${text}`);
  } finally {
    await writer.remove();
  }
}

async function prepareRedo(
  factory: AgentFactory,
  { redo = "", prompt, check }: Request,
  ctx: Parameters<typeof patchOf>[2],
) {
  const kept = ctx.recall<UnmergedChange>(unmergedRecord(redo));
  if (!kept) throw new PerdureError("no-task", `No task ${redo} has work that did not land. Leave "redo" out.`);
  const patch = cut(await patchOf(factory, kept, ctx), MAX_PATCH);
  const earlier = `\n\nThis change was made for it before, and did not land. Make it again, on the files as they are now:\n${patch}\n${prompt}`;
  return { prompt: kept.prompt, check: check ?? kept.check, earlier };
}
