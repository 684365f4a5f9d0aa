import { messageOf } from "../core/errors.ts";
import { callId, seqOf } from "../core/events.ts";
import { UNDO_SUBAGENT } from "../core/tool-names.ts";
import { decode } from "../tools/codec.ts";
import type { ToolContext } from "../tools/context.ts";
import { parseInput } from "../tools/gateway.ts";
import { type Tool, workflow } from "../tools/tool.ts";
import type { Run } from "./run.ts";

export const NOTHING_TO_UNDO = "There was nothing to take back.";

/** With `undoes`, a workflow that is replayed over a finished call's log, only to collect its compensations. */
export type UndoTool = Tool & { undoes?: string };

/**
 * The tool that compensates the finished call `id`, run as the call `undoer`. It does nothing if the call did not
 * succeed, was already undone, or belongs to the session that this one was forked from.
 */
export async function undoTool(run: Run, id: string, undoer: string, known?: Tool): Promise<UndoTool | undefined> {
  const [at, before] = [seqOf(id), seqOf(undoer)];
  const requested = at > 0 && at < before ? await run.journal.at(at) : undefined;
  if (requested?.type !== "call.requested") return undefined;
  const { name } = requested.data;
  const { calls, forks } = await outcomesOf(run);
  const found = calls.get(id);
  const nothing = doNothing(name);
  const isUndone = (found?.undone ?? before) < before || forks.some((seq) => seq > at && seq < before);
  if (isUndone || !found?.output || found.output > before) return nothing;

  const tool = known ?? run.agent.tools.find((tool) => tool.name === name) ?? run.services.orderedTools.get(name);
  if (!tool) return undefined;
  const parsed = await parseInput(tool, await run.journal.content(found.input));
  if (parsed.issues !== undefined) return undefined;
  const { compensate, recovery, timeout, retry, limit } = tool;
  const input = parsed.value;
  if (!compensate) {
    return recovery === "replay"
      ? { ...nothing, recovery, undoes: id, run: (_, ctx) => tool.run(input, ctx) }
      : nothing;
  }
  const output = decode(await run.journal.content(found.output));
  const own = recovery === "replay" ? "ask" : recovery;
  return {
    ...nothing,
    retry,
    limit,
    recovery: typeof own === "function" ? (_, ctx) => own(input, ctx) : own,
    timeout: typeof timeout === "function" ? timeout(input) : timeout,
    run: (_, ctx) => compensate(input, output, ctx),
  };
}

/** For each call, the `seq` of its input, its result and its first successful undo. */
interface Outcomes {
  seq: number;
  forks: number[];
  calls: Map<string, { input: number; output?: number; undone?: number; undoes?: string }>;
}

const outcomesByRun = new WeakMap<Run, Promise<Outcomes>>();

/** Reads only new events, so that undoing many calls takes linear time. */
function outcomesOf(run: Run): Promise<Outcomes> {
  const read = (async () => {
    const known: Outcomes = (await outcomesByRun.get(run)) ?? { seq: 0, forks: [], calls: new Map() };
    for await (const { type, seq, data, content } of run.journal.scan(known.seq)) {
      known.seq = seq;
      if (type === "session.forked") known.forks.push(seq);
      if (type === "call.requested")
        known.calls.set(callId(seq), { input: seq, undoes: data.kind === "undo" ? data.name : undefined });
      const call = "call" in data ? known.calls.get(data.call) : undefined;
      if (call && type === "call.reviewed" && content) call.input = seq;
      if (!call || type !== "call.finished" || data.status !== "ok") continue;
      call.output = seq;
      const original = known.calls.get(call.undoes ?? "");
      if (original) original.undone ??= seq;
    }
    return known;
  })();
  outcomesByRun.set(run, read);
  return read;
}

export const doNothing = (name: string): Tool => ({
  name,
  description: "",
  recovery: "retry",
  run: () => NOTHING_TO_UNDO,
});

/** The positions of a workflow's compensations that succeeded in an earlier undo attempt. */
export async function completedCompensations(run: Run, id: string, undoer: string): Promise<Set<number>> {
  const tries = new Map<string, number>();
  const positions = new Map<string, number>();
  const done = new Set<number>();
  for (const event of await run.journal.after(seqOf(id))) {
    if (event.seq >= seqOf(undoer)) break;
    if (event.type === "call.requested") {
      const { kind, name, parent = "" } = event.data;
      const position = tries.get(parent);
      if (kind === "undo" && name === id) tries.set(callId(event.seq), 0);
      if (position === undefined) continue;
      positions.set(callId(event.seq), position);
      tries.set(parent, position + 1);
    } else if (event.type === "call.finished" && event.data.status === "ok") {
      const position = positions.get(event.data.call);
      if (position !== undefined) done.add(position);
    }
  }
  return done;
}

/** Runs in a finished subagent's session when the call that spawned it is undone. */
export const undoSubagent: Tool = workflow({
  name: UNDO_SUBAGENT,
  hidden: true,
  async run(_, ctx) {
    const calls = await ctx.step("find", (step) => compensableCalls(step, ctx.tools), { recovery: "retry" });
    const errors: string[] = [];
    const outcomes: unknown[] = [];
    for (const { id, name } of calls.toReversed()) {
      outcomes.push(await ctx.undo(id).catch((error) => errors.push(`${name}: ${messageOf(error)}`)));
    }
    if (errors.length) throw new Error(errors.join("\n"));
    return outcomes.every((outcome) => outcome === NOTHING_TO_UNDO) ? NOTHING_TO_UNDO : undefined;
  },
});

async function compensableCalls(ctx: ToolContext, tools: readonly Tool[]) {
  const events = await ctx.events();
  const succeeded = new Set(
    events.map(({ type, data }) => type === "call.finished" && data.status === "ok" && data.call),
  );
  return events.flatMap(({ type, data, seq }) => {
    if (type !== "call.requested" || data.parent || data.readOnly || !succeeded.has(callId(seq))) return [];
    const tool = tools.find(({ name }) => name === data.name);
    return tool?.compensate || tool?.recovery === "replay" ? [{ id: callId(seq), name: data.name }] : [];
  });
}
