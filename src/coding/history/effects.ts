import { resolve } from "node:path";
import { dataOf } from "../../core/content.ts";
import { type CallStatus, callId } from "../../core/events.ts";
import type { Event, Tool } from "../../index.ts";
import { ATTEMPTS } from "../writers/attempts-input.ts";
import { COPY } from "../writers/copies.ts";
import type { LoggedTurn } from "./timeline.ts";

/** A call that may have changed something that no snapshot holds. */
export interface OutsideEffect {
  /** A subagent's call is named by the turn's call, the subagent's session and its own id: `c9.task-1f.c7`. */
  call: string;
  tool: string;
  input: unknown;
  /** A `compensable` effect can still be reversed. A workflow counts as one until that has been tried. */
  state: "lasting" | "compensable" | "compensated" | "failed";
  note?: string;
}

interface LoggedCall {
  id: string;
  request: Event<"call.requested">;
  input: unknown;
  nested: LoggedCall[];
  hosts: Set<string>;
  started?: true;
  replayed?: boolean;
  status?: CallStatus;
  /** The session that it spawned. */
  child?: string;
}

/** The logs of a session's subagents, at any depth, by name. */
export type ChildLogs = ReadonlyMap<string, readonly Event[]>;

/** The coding agent's tools that change only the session or its sandbox. */
const INTERNAL_TOOLS = new Set(["todo", "job", "plan_mode", "allow_hosts", ATTEMPTS]);

/** The calls of a turn and its subagents that have effects beyond the workspace's files, in order. */
export function effectsOf(turn: LoggedTurn, tools: readonly Tool[], logs: ChildLogs): OutsideEffect[] {
  /** A call can be compensated only if it and all that led to it succeeded. */
  function effects(call: LoggedCall, path: string[], reachable: boolean, workspace?: string): OutsideEffect[] {
    const { name } = call.request.data;
    const [top = call.id, child] = path;
    const live = reachable && call.status === "ok";
    const inherited = childrenOf(call).flatMap((child) =>
      callsOf(logs.get(child) ?? [])
        .filter((inner) => !isOrdered(inner))
        .flatMap((inner) => effects(inner, [top, child], live, copyIn(logs.get(child)) ?? workspace)),
    );
    const reach = outsideReach(call, workspace, logs);
    if (reach === undefined) return inherited;
    const tool = tools.find((one) => one.name === name);
    // A subagent may have tools that its parent lacks. Whether those can be compensated is known only by trying.
    const compensable = live && (tool?.compensate || (child && !tool) || mayCompensate(call, tools));
    const note = [child && "by a subagent", reach].filter(Boolean).join("; ") || undefined;
    const state = compensable ? "compensable" : "lasting";
    return [{ call: [...path, call.id].join("."), tool: name, input: call.input, state, note }, ...inherited];
  }
  return callsOf(turn.events).flatMap((call) => {
    const found = effects(call, [], true, turn.writes[0]?.workspace);
    if (call.request.seq >= (turn.forkedAt ?? 0)) return found;
    return found.map((effect): OutsideEffect => ({ ...effect, state: "lasting", note: "made before the fork" }));
  });
}

/** The copy of the workspace that an isolated subagent worked in. */
function copyIn(events: readonly Event[] = []): string | undefined {
  for (const { type, data } of events) if (type === "record" && data.namespace === COPY) return String(data.value);
  return undefined;
}

/** The only order that a subagent gets is to undo. */
const isOrdered = ({ request }: LoggedCall) => request.data.order !== undefined;

const childrenOf = ({ child, nested }: LoggedCall): string[] => (child ? [child] : nested.flatMap(childrenOf));

/** A step's compensation is known only to the code that made it, so any finished step may have one. */
function mayCompensate({ nested }: LoggedCall, tools: readonly Tool[]): boolean {
  return nested.some((call) => {
    const { kind, name } = call.request.data;
    if (call.status !== "ok" || call.request.data.readOnly || (kind !== "step" && kind !== "tool")) return false;
    const tool = tools.find((one) => one.name === name);
    return kind === "step" || !tool || Boolean(tool.compensate) || mayCompensate(call, tools);
  });
}

/** Undefined if the call had no outside effect. Otherwise a description of the effect, which may be empty. */
function outsideReach(call: LoggedCall, workspace: string | undefined, logs?: ChildLogs): string | undefined {
  const { kind, name, readOnly } = call.request.data;
  if (kind === "spawn")
    return call.child && logs && !logs.has(call.child) ? "a subagent, whose log is not here" : undefined;
  if (readOnly || !call.started || kind === "wait" || kind === "undo" || name === "task.role") return undefined;
  if (call.nested.length) {
    const notes = call.nested.flatMap((nested) => outsideReach(nested, workspace, logs) ?? []);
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
    if (INTERNAL_TOOLS.has(name)) return undefined;
  }
  return call.status === "ok" ? "" : call.status === "error" ? "failed, perhaps part way" : "its outcome is unknown";
}

/** Corrects an effect whose compensations have run, since a workflow's steps or a subagent's call may have had none. */
export function checkCompensated(tried: OutsideEffect, events: readonly Event[], logs: ChildLogs): OutsideEffect {
  const [top, child, own = top] = tried.call.split(".");
  const calls = callsOf(child ? (logs.get(child) ?? []) : events);
  const steps = calls.find(({ id }) => id === own)?.nested ?? [];
  const compensations = calls.flatMap(({ nested }) => nested).filter(({ request }) => request.data.name === own);
  const effect = child ? withChildOutcome(tried, compensations, calls.some(isOrdered)) : tried;
  // A tool's own `compensate` covers all that the tool did, and is not replayed.
  if (effect.state !== "compensated" || !compensations.some(({ replayed }) => replayed)) return effect;
  const undone = compensations.flatMap(({ nested }) => nested).map(({ request }) => request.data.name);
  if (!undone.length) return { ...effect, state: "lasting", note: "none of its steps has a compensation" };
  const left = steps
    .filter((step) => outsideReach(step, undefined) !== undefined && !undone.includes(step.id))
    .map(({ request }) => request.data.name)
    .filter((name) => !undone.includes(name));
  return left.length ? { ...effect, note: `but for ${left.join(", ")}` } : effect;
}

/** A subagent's calls are compensated together, and its own log has the outcome of each. */
function withChildOutcome(effect: OutsideEffect, compensations: LoggedCall[], asked: boolean): OutsideEffect {
  const note = "by a subagent";
  if (effect.state === "lasting" || effect.state === "compensable") return effect;
  if (compensations.some(({ status }) => status === "ok")) return { ...effect, state: "compensated", note };
  if (compensations.length) return { ...effect, state: "failed" };
  if (effect.state === "failed" && !asked) return effect;
  return { ...effect, state: "lasting", note: `${note}; it has no compensation` };
}

function callsOf(events: readonly Event[]): LoggedCall[] {
  const calls = new Map<string, LoggedCall>();
  let latest: LoggedCall | undefined;
  for (const event of events) {
    if (event.type === "call.requested") {
      const source = event.data.order === undefined ? event : events[0];
      const id = callId(event.seq);
      const call: LoggedCall = { id, request: event, input: dataOf(source?.content), nested: [], hosts: new Set() };
      calls.set(id, call);
      const parent = calls.get(event.data.parent ?? "");
      // The steps of attempts only make copies and merge one, which undo takes back with the files.
      if (parent?.request.data.name !== ATTEMPTS || event.data.kind !== "step") parent?.nested.push(call);
    } else if (event.type === "call.started") {
      const call = calls.get(event.data.call);
      if (call) Object.assign(call, { started: true, replayed: event.data.recovery === "replay" });
      if (call?.request.data.name === "bash") latest = call;
    } else if (event.type === "call.finished") {
      const call = calls.get(event.data.call);
      if (call) call.status = event.data.status;
    } else if (event.type === "wait.opened" && event.data.kind === "child") {
      const call = calls.get(event.data.call);
      if (call) call.child = event.data.name;
    } else if (event.type === "record" && event.data.namespace === "connection") {
      latest?.hosts.add(String(Object(event.data.value).host));
    }
  }
  return [...calls.values()].filter(({ request }) => !request.data.parent);
}
