import { dataOf } from "../core/content.ts";
import { callId, seqOf } from "../core/events.ts";
import { parse } from "../tools/schema.ts";
import type { Tool } from "../tools/tool.ts";
import type { Run } from "./run.ts";

/** A workflow that is replayed over the log of a finished call, only to find that call's compensations. */
export type Undoing = Tool & { undoes?: string };

/**
 * The tool that takes back the finished call `id`, as the call `undoer`. It does nothing if the call did not succeed,
 * was taken back before, or belongs to the session that this one was forked from.
 */
export async function undoTool(run: Run, id: string, undoer: string, known?: Tool): Promise<Undoing | undefined> {
  const events = (await run.journal.after(seqOf(id) - 1)).filter(({ seq }) => seq < seqOf(undoer));
  const [requested] = events;
  if (requested?.type !== "call.requested") return undefined;
  const { name } = requested.data;
  const undoers = new Set<string>();
  const found = { input: requested.seq, output: 0, spent: false };
  for (const event of events) {
    if (event.type === "session.forked") found.spent = true;
    if (event.type === "call.requested" && event.data.kind === "undo" && event.data.name === id)
      undoers.add(callId(event.seq));
    if (event.type === "call.reviewed" && event.data.call === id && event.content) found.input = event.seq;
    if (event.type !== "call.finished" || event.data.status !== "ok") continue;
    if (event.data.call === id) found.output = event.seq;
    if (undoers.has(event.data.call)) found.spent = true;
  }
  const nothing: Tool = { name, description: "", recovery: "retry", run() {} };
  if (found.spent || !found.output) return nothing;

  const tool = known ?? run.agent.tools.find((tool) => tool.name === name) ?? run.host.orderedTools.get(name);
  if (!tool) return undefined;
  const logged = async (seq: number) => structuredClone(dataOf(await run.journal.content(seq)));
  const parsed = await parse(tool.input, await logged(found.input));
  if (parsed.faults !== undefined) return undefined;
  const { compensate, recovery, timeout } = tool;
  const input = parsed.value;
  if (!compensate) {
    return recovery === "replay"
      ? { ...nothing, recovery, undoes: id, run: (_, ctx) => tool.run(input, ctx) }
      : nothing;
  }
  const output = await logged(found.output);
  const own = recovery === "replay" ? "ask" : recovery;
  return {
    ...nothing,
    recovery: typeof own === "function" ? (_, ctx) => own(input, ctx) : own,
    timeout: typeof timeout === "function" ? timeout(input) : timeout,
    run: (_, ctx) => compensate(input, output, ctx),
  };
}
