import { messageOf } from "../../core/errors.ts";
import { fold } from "../../core/fold.ts";
import { PerdureError, type Tool, type ToolContext, type WorkflowContext, workflow } from "../../index.ts";
import { MOVED } from "../../workspace/records.ts";
import { childLogs } from "./child-logs.ts";
import { checkCompensated, effectsOf, type OutsideEffect } from "./effects.ts";
import type { FilePlan, KeptFile, SessionLocation } from "./files.ts";
import {
  EXACT_RECORD,
  isExact,
  type LoggedTurn,
  movedTo,
  type SnapshotLocation,
  type Timeline,
  timelineOf,
  UNDO,
  type UndoRecord,
} from "./timeline.ts";

export interface UndoRequest {
  /** `redo` reverses the last undo. `compensate` only runs the compensations of turns that are already undone. */
  action?: "undo" | "redo" | "compensate";
  /** Goes back to just before the turn with this `seq`, and not just one turn. */
  before?: number;
  /** Runs the compensations of the turns' calls too. */
  compensate?: boolean;
  /** Restores even the files that someone else has changed since. A redo brings their changes back. */
  force?: boolean;
  /** Files and folders to leave as they are, by their paths from the workspace. */
  keep?: string[];
  /** Reverts only these files and folders, and keeps the conversation. */
  only?: string[];
}

export interface UndoReport extends UndoRecord, FilePlan {}

/** `to` is where the conversation goes back to, and `tokens` its size there. */
type UndoPlan = UndoReport & { to?: number; tokens?: number };

const loadFiles = () => import("./files.ts");

/** The hidden workflow behind `undo`. It logs its plan before it touches a file, so it can finish after a crash. */
export function undoTool(home: string): Tool<UndoRequest, UndoReport> {
  return workflow({
    name: UNDO,
    hidden: true,
    async run(request: UndoRequest, ctx): Promise<UndoReport> {
      const retry = { recovery: "retry", timeout: "1h" } as const;
      const { to, tokens, ...report } = await ctx.step(`${UNDO}.plan`, (step) => plan(request, home, ctx, step), retry);
      const { change } = report;
      if (change) {
        const here = (step: ToolContext) => movedTo(step.recall(MOVED), change);
        const apply = async (step: ToolContext) =>
          (await loadFiles()).applyFiles(here(step), { home, owner: step.session.id });
        const skipped: KeptFile[] = await ctx.step(`${UNDO}.restore`, apply, retry);
        // A separate step, since the changes use the names from before the moves and must not be repeated after them.
        const move = async (step: ToolContext) => (await loadFiles()).undoMoves(here(step));
        const unmoved = change.moves?.length ? await ctx.step(`${UNDO}.move`, move, retry) : [];
        report.kept = [...report.kept, ...skipped, ...unmoved];
        const isSkipped = (name: string) => [...skipped, ...unmoved].some(({ path }) => path === name);
        report.files = report.files.filter(({ path, from }) => !isSkipped(from ?? path));
      }
      if (request.compensate || request.action === "compensate") {
        const undone = new Map<string, Promise<void>>();
        for (const effect of report.effects.toReversed()) await compensate(effect, undone, ctx);
      }
      report.effects = await ctx.step(`${UNDO}.record`, (step) => recordUndo(report, ctx, step), retry);
      if (to !== undefined) ctx.rewind(to, { tokens });
      return report;
    },
  }) as Tool<UndoRequest, UndoReport>;
}

/** The turns that a request is about. It throws if there are none. */
export function turnsFor({ action = "undo", before }: UndoRequest, { turns, undos }: Timeline): LoggedTurn[] {
  const first = before === undefined ? turns.length - 1 : turns.findIndex(({ seq }) => seq === before);
  if (action === "undo" && first >= 0) return turns.slice(first);
  if (action === "undo") {
    const missing = before === undefined ? "no turn left to undo" : `no turn that began at event ${before}`;
    throw new PerdureError("nothing-to-undo", `The session has ${missing}.`);
  }
  const undone = (action === "redo" ? undos.slice(-1) : undos.toReversed()).flatMap((undo) => undo.turns);
  if (undone.length) return undone;
  throw new PerdureError("nothing-to-undo", "Nothing has been undone since the session's last turn.");
}

async function plan(
  request: UndoRequest,
  home: string,
  workflowContext: WorkflowContext,
  ctx: ToolContext,
): Promise<UndoPlan> {
  const action = request.only ? "revert" : (request.action ?? "undo");
  const events = await ctx.events();
  const timeline = timelineOf(events);
  const turns = turnsFor(request, timeline);
  const logs = await childLogs(
    workflowContext,
    turns.flatMap((turn) => turn.events),
  );
  const effects = turns
    .flatMap((turn) => effectsOf(turn, workflowContext.tools, logs))
    .map((effect) => timeline.settled.get(effect.call) ?? effect);
  const prompts = turns.map(({ seq, prompt }) => ({ seq, prompt: prompt.slice(0, 10_000) }));
  const blank: UndoReport = { action, turns: prompts, files: [], merged: [], kept: [], effects, warnings: [] };
  if (action === "compensate") return blank;
  const where = { home, owner: ctx.session.id, workspace: ctx.recall<SnapshotLocation>(EXACT_RECORD)?.workspace };
  const planned = { ...blank, ...(await filesFor(request, timeline, where)) };
  if (action === "revert") return { ...planned, effects: [] };
  const to = ((action === "undo" ? turns[0] : timeline.undos.at(-1))?.seq ?? 1) - 1;
  const { tokens } = fold(events.filter(({ seq }) => seq <= to)).context;
  const listed = action === "undo" ? effects : effects.filter(({ state }) => state === "compensated");
  return { ...planned, effects: listed, to, tokens };
}

/** What a request would do to the files. It changes none. */
export async function filesFor(request: UndoRequest, timeline: Timeline, given: SessionLocation): Promise<FilePlan> {
  const { action = "undo" } = request;
  const writes = action === "undo" ? turnsFor(request, timeline).flatMap((turn) => turn.writes) : [];
  const undone = action === "redo" ? timeline.undos.at(-1)?.change : undefined;
  if (!writes.length && !undone) return { files: [], merged: [], kept: [], warnings: [] };
  const where = timeline.inCopy ? { ...given, workspace: undefined } : given;
  const planned = await (await loadFiles()).planFiles(undone ?? writes, where, request);
  if (!request.only && writes.some((write) => !isExact(write) && write.movedHead)) {
    planned.warnings.push("Git's commits, branches and index are not undone. See what moved with: git reflog");
  }
  return planned;
}

/** Logs the undo as a record, since a guardrail may rewrite its result. Returns the effects. */
async function recordUndo(
  { action, turns, change, ...report }: UndoReport,
  workflowContext: WorkflowContext,
  ctx: ToolContext,
) {
  const events = await ctx.events();
  const logs = await childLogs(
    workflowContext,
    events.filter(({ seq }) => turns.some((turn) => turn.seq <= seq)),
  );
  const effects = report.effects.map((effect) => checkCompensated(effect, events, logs));
  const record: UndoRecord = { action, turns, change, effects };
  await ctx.remember(UNDO, record, { local: true });
  // The conversation stays, and would otherwise mislead the model about these files.
  const names = report.files.slice(0, 50).map(({ path }) => path);
  if (action === "revert" && names.length) ctx.note(`The user took back your changes to: ${names.join(", ")}`);
  return effects;
}

/** `undone` holds the calls already tried, since several of a subagent's effects can share one top-level call. */
async function compensate(
  effect: OutsideEffect,
  undone: Map<string, Promise<void>>,
  ctx: WorkflowContext,
): Promise<void> {
  if (effect.state !== "compensable" && effect.state !== "failed") return;
  try {
    const [call = ""] = effect.call.split(".");
    if (!undone.has(call)) undone.set(call, ctx.undo(call));
    await undone.get(call);
    Object.assign(effect, { state: "compensated", note: undefined });
  } catch (error) {
    Object.assign(effect, { state: "failed", note: messageOf(error) });
  }
}
