import { messageOf } from "../../core/errors.ts";
import { PerdureError, type Tool, type ToolContext, type WorkflowContext, workflow } from "../../index.ts";
import { MOVED } from "../../workspace/records.ts";
import { childLogs } from "./child-logs.ts";
import { checkCompensated, effectsOf, type OutsideEffect } from "./effects.ts";
import type { ChangedFile, KeptFile } from "./files.ts";
import { movedTo, STRETCH, type Stretch, type Timeline, type Trace, type Turn, timelineOf, UNDO } from "./timeline.ts";

export interface UndoRequest {
  /** `redo` takes back the last undo. `compensate` only runs the compensations of turns that are already undone. */
  action?: Trace["action"];
  /** Goes back to just before the turn with this `seq`, and not just one turn. */
  before?: number;
  /** Runs the compensations of the turns' calls too. */
  compensate?: boolean;
  /** Restores even the files that someone else has changed since. A redo brings their changes back. */
  force?: boolean;
}

export interface UndoReport extends Trace {
  /** What the undo did to each file. */
  files: ChangedFile[];
  /** Files in which later edits were carried over. */
  merged: string[];
  kept: KeptFile[];
  warnings: string[];
}

/** `to` is where the conversation goes back to, and `since` when the first of the turns began to write. */
type Plan = UndoReport & { to?: number; since?: number };

/** The hidden workflow behind `undo`. It logs its plan before it touches a file, so a crash leaves nothing half done. */
export function undoTool(home: string): Tool<UndoRequest, UndoReport> {
  return workflow({
    name: UNDO,
    hidden: true,
    async run(request: UndoRequest, ctx): Promise<UndoReport> {
      const retry = { recovery: "retry", timeout: "1h" } as const;
      const { to, since, ...report } = await ctx.step(`${UNDO}.plan`, (step) => plan(request, home, ctx, step), retry);
      const { change } = report;
      if (change) {
        const left = await ctx.step(
          `${UNDO}.restore`,
          (step) => restore(movedTo(step.recall(MOVED), change), home, since),
          retry,
        );
        report.kept.push(...left);
        report.files = report.files.filter(({ path }) => !left.some((file) => file.path === path));
      }
      if (request.compensate || request.action === "compensate") {
        const undone = new Map<string, Promise<void>>();
        for (const effect of report.effects.toReversed()) await compensate(effect, undone, ctx);
      }
      report.effects = await ctx.step(`${UNDO}.record`, (step) => leaveTrace(report, ctx, step), retry);
      if (to !== undefined) ctx.rewind(to);
      return report;
    },
  }) as Tool<UndoRequest, UndoReport>;
}

/** The turns that a request is about. It throws if there are none. */
export function turnsFor({ action = "undo", before }: UndoRequest, { turns, undos }: Timeline): Turn[] {
  const first = before === undefined ? turns.length - 1 : turns.findIndex(({ seq }) => seq === before);
  if (action === "undo" && first >= 0) return turns.slice(first);
  if (action === "undo") {
    const fault = before === undefined ? "no turn left to undo" : `no turn that began at event ${before}`;
    throw new PerdureError("nothing-to-undo", `The session has ${fault}.`);
  }
  const undone = (action === "redo" ? undos.slice(-1) : undos.toReversed()).flatMap((undo) => undo.turns);
  if (undone.length) return undone;
  throw new PerdureError("nothing-to-undo", "Nothing has been undone since the session's last turn.");
}

async function plan(request: UndoRequest, home: string, flow: WorkflowContext, ctx: ToolContext): Promise<Plan> {
  const { action = "undo" } = request;
  const { open } = timelineOf(await ctx.events());
  if (open) {
    const { endStretch, forgetDeath } = await import("./stretch.ts");
    await ctx.remember(STRETCH, await endStretch(open, home, await ctx.events()), { local: true });
    forgetDeath(open, home);
  }
  const timeline = timelineOf(await ctx.events());
  const turns = turnsFor(request, timeline);
  const logs = await childLogs(
    flow,
    turns.flatMap((turn) => turn.events),
  );
  const effects = turns
    .flatMap((turn) => effectsOf(turn, flow.tools, logs))
    .map((effect) => timeline.settled.get(effect.call) ?? effect);
  const report = { action, turns: turns.map(({ seq, prompt }) => ({ seq, prompt: prompt.slice(0, 10_000) })) };
  const blank: UndoReport = { ...report, files: [], merged: [], kept: [], effects, warnings: [] };
  if (action === "compensate") return blank;
  if (action === "undo") {
    const stretches = turns.flatMap((turn) => turn.stretches);
    const files = await planFiles(stretches, home, request);
    if (stretches.some(({ movedHead }) => movedHead)) {
      files.warnings.push("Git's commits, branches and index are not taken back. See what moved with: git reflog");
    }
    return { ...blank, ...files, to: (turns[0]?.seq ?? 1) - 1, since: stretches[0]?.since };
  }
  const { seq = 1, change } = timeline.undos.at(-1) ?? {};
  const files = await planFiles(change ? [{ ...change, turn: seq, since: 0 }] : [], home, request);
  return { ...blank, ...files, effects: effects.filter(({ state }) => state === "compensated"), to: seq - 1 };
}

async function planFiles(stretches: Stretch[], home: string, { force }: UndoRequest) {
  if (!stretches.length) return { warnings: [] as string[] };
  const { describeChanges, describeKept, spansOf } = await import("./files.ts");
  const { snapshotsOf } = await import("./stretch.ts");
  const { readablePath } = await import("../../workspace/paths.ts");
  const { place, spans, warnings } = spansOf(stretches);
  if (!place) return { warnings };
  try {
    const snapshots = snapshotsOf(place, home);
    const { from, to, kept, merged } = await snapshots.planReversal(spans, force ? "all" : undefined);
    const files = describeChanges(await snapshots.changes(from, to));
    return {
      change: { ...place, from, to },
      files,
      kept: describeKept(kept),
      merged: merged.map(readablePath),
      warnings,
    };
  } catch (error) {
    // Anything else may pass, and is better tried again than done by half.
    if (!(error instanceof PerdureError && ["no-snapshot", "no-workspace"].includes(error.code))) throw error;
    return { warnings: [...warnings, `No file was restored. ${error.message}`] };
  }
}

async function restore(change: NonNullable<Trace["change"]>, home: string, since?: number): Promise<KeptFile[]> {
  const [{ describeKept }, { snapshotsOf }] = await Promise.all([import("./files.ts"), import("./stretch.ts")]);
  return describeKept(await snapshotsOf(change, home).apply(change, { since }));
}

/** The trace is a record, and not the undo's result, since a guardrail may rewrite that. Gives the effects. */
async function leaveTrace({ action, turns, change, ...report }: UndoReport, flow: WorkflowContext, ctx: ToolContext) {
  const events = await ctx.events();
  const logs = await childLogs(
    flow,
    events.filter(({ seq }) => turns.some((turn) => turn.seq <= seq)),
  );
  const effects = report.effects.map((effect) => checkCompensated(effect, events, logs));
  const trace: Trace = { action, turns, change, effects };
  await ctx.remember(UNDO, trace, { local: true });
  return effects;
}

/** `undone` has each of the turn's calls that was tried, since several of a subagent's effects may go back to one. */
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
