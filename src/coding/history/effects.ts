import { resolve } from "node:path";
import { dataOf } from "../../core/content.ts";
import { type CallStatus, callId, type Event } from "../../core/events.ts";
import type { Tool } from "../../tools/tool.ts";
import type { Turn } from "./timeline.ts";

/** A call that may have changed something that no snapshot holds. */
export interface OutsideEffect {
  call: string;
  tool: string;
  input: unknown;
  /** `compensable` ones can still be taken back. A workflow is counted among them until it has been tried. */
  state: "lasting" | "compensable" | "compensated" | "failed";
  note?: string;
}

interface Call {
  id: string;
  request: Event<"call.requested">;
  input: unknown;
  nested: Call[];
  hosts: Set<string>;
  started?: true;
  replayed?: boolean;
  status?: CallStatus;
}

/** The coding agent's tools that change only the session or its sandbox. */
const INWARD = new Set(["todo", "job", "plan_mode", "allow_hosts"]);

/** The calls of a turn that reach beyond the workspace's files, in the order that they were made. */
export function effectsOf(turn: Turn, tools: readonly Tool[]): OutsideEffect[] {
  const workspace = turn.stretches[0]?.workspace;
  return callsOf(turn.events).flatMap((call): OutsideEffect[] => {
    const note = reachOf(call, workspace);
    if (note === undefined) return [];
    const effect = { call: call.id, tool: call.request.data.name, input: call.input };
    if (call.request.seq < (turn.forkedAt ?? 0)) return [{ ...effect, state: "lasting", note: "made before the fork" }];
    const tool = tools.find(({ name }) => name === effect.tool);
    const compensable = call.status === "ok" && (tool?.compensate || mayCompensate(call, tools));
    const state = compensable ? "compensable" : "lasting";
    return [{ ...effect, state, note: note || undefined }];
  });
}

/** A step's compensation is known only to the code that made it, so any finished step may have one. */
function mayCompensate({ nested }: Call, tools: readonly Tool[]): boolean {
  return nested.some((call) => {
    const { kind, name } = call.request.data;
    if (call.status !== "ok" || call.request.data.readOnly || (kind !== "step" && kind !== "tool")) return false;
    const tool = tools.find((one) => one.name === name);
    return kind === "step" || !tool || Boolean(tool.compensate) || mayCompensate(call, tools);
  });
}

/** Undefined if the call stayed inside. Else what is known of how it went further, which may be nothing. */
function reachOf(call: Call, workspace: string | undefined): string | undefined {
  const { kind, name, readOnly } = call.request.data;
  if (kind === "spawn") return "a subagent, whose own log lists its calls";
  if (readOnly || !call.started || kind === "wait" || kind === "undo") return undefined;
  if (call.nested.length) {
    const notes = call.nested.flatMap((nested) => reachOf(nested, workspace) ?? []);
    return notes.length ? [...new Set(notes)].filter(Boolean).join("; ") : undefined;
  }
  if (workspace !== undefined && kind === "tool") {
    const { outside, path } = Object(call.input);
    if (name === "bash" && outside) return "ran outside the sandbox";
    if (name === "bash") return call.hosts.size ? `connected to ${[...call.hosts].join(", ")}` : undefined;
    if (name === "write" || name === "edit") {
      const inside = resolve(workspace, String(path)).startsWith(`${workspace}/`);
      return inside || call.status === "error" ? undefined : "outside the workspace";
    }
    if (INWARD.has(name)) return undefined;
  }
  return call.status === "ok" ? "" : call.status === "error" ? "failed, perhaps part way" : "its outcome is unknown";
}

/** Corrects an effect whose compensations have run, since a workflow's steps may have had none. */
export function checkCompensated(effect: OutsideEffect, events: readonly Event[]): OutsideEffect {
  const calls = callsOf(events);
  const steps = calls.find(({ id }) => id === effect.call)?.nested ?? [];
  const undoers = calls.flatMap(({ nested }) => nested).filter(({ request }) => request.data.name === effect.call);
  // A tool's own `compensate` covers all that the tool did, and is not replayed.
  if (effect.state !== "compensated" || !undoers.some(({ replayed }) => replayed)) return effect;
  const undone = undoers.flatMap(({ nested }) => nested).map(({ request }) => request.data.name);
  if (!undone.length) return { ...effect, state: "lasting", note: "none of its steps has a compensation" };
  const left = steps
    .filter((step) => reachOf(step, undefined) !== undefined && !undone.includes(step.id))
    .map(({ request }) => request.data.name)
    .filter((name) => !undone.includes(name));
  return left.length ? { ...effect, note: `but for ${left.join(", ")}` } : effect;
}

function callsOf(events: readonly Event[]): Call[] {
  const calls = new Map<string, Call>();
  let latest: Call | undefined;
  for (const event of events) {
    if (event.type === "call.requested") {
      const source = event.data.order === undefined ? event : events[0];
      const id = callId(event.seq);
      const call: Call = { id, request: event, input: dataOf(source?.content), nested: [], hosts: new Set() };
      calls.set(id, call);
      calls.get(event.data.parent ?? "")?.nested.push(call);
    } else if (event.type === "call.started") {
      const call = calls.get(event.data.call);
      if (call) Object.assign(call, { started: true, replayed: event.data.recovery === "replay" });
      if (call?.request.data.name === "bash") latest = call;
    } else if (event.type === "call.finished") {
      const call = calls.get(event.data.call);
      if (call) call.status = event.data.status;
    } else if (event.type === "record" && event.data.namespace === "connection") {
      latest?.hosts.add(String(Object(event.data.value).host));
    }
  }
  return [...calls.values()].filter(({ request }) => !request.data.parent);
}
