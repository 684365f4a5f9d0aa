// A log's workflows as a tree of calls, maps and their items, of which a view gets one level at a time. It is pure.

import { textOf } from "../core/content.ts";
import { callId, type Event, type WaitKind } from "../core/events.ts";

export const NODE_STATES = ["failed", "running", "waiting", "done", "cancelled"] as const;
export type NodeState = (typeof NODE_STATES)[number];

/** A call, a map that it made, or one item of a map. */
export interface WorkflowNode {
  /** A call's id. A map or an item adds its scope to its workflow's, as in `c4:0` and `c4:0.7`. */
  id: string;
  kind: "call" | "map" | "item";
  name: string;
  state: NodeState;
  start: number;
  end?: number;
  /** For a map or an item, those of all the calls within. */
  retries: number;
  /** Why each attempt before the last failed. */
  failures: string[];
  /** A retry of the workflow took its outcome from the run before. */
  reused?: true;
  /** The run of which this one is a retry. */
  resumes?: string;
  waitsFor?: { kind: WaitKind; until?: number };
  /** Its subagent's session. */
  child?: string;
  input?: string;
  /** What it gave, or why it failed. For a map or an item, the first failure within. */
  result?: string;
  /** How many of the nodes just below it are in each state. */
  counts: Partial<Record<NodeState, number>>;
  /** The names of the first of them. */
  names: string[];
}

export interface WorkflowLevel {
  /** The latest calls that have calls of their own, oldest first. A retry is a new one. */
  runs: WorkflowNode[];
  /** From a run down to the node that was asked for. Empty if there is no such node. */
  trail: WorkflowNode[];
  /** A page of the nodes just below it, and how many pages there are. */
  nodes: WorkflowNode[];
  pages: number;
}

export interface LevelQuery {
  /** The latest run, by default. */
  node?: string;
  state?: NodeState;
  page?: number;
}

type Branch = Omit<WorkflowNode, "counts" | "names"> & { attempts: number; above?: Branch; below: Branch[] };

const PAGE = 50;
const RUNS_SHOWN = 50;
const NAMES_SHOWN = 5;
const TEXT_SHOWN = 4000;

export async function workflowLevel(events: AsyncIterable<Event>, query: LevelQuery): Promise<WorkflowLevel> {
  const tree = new Tree();
  for await (const event of events) tree.take(event);
  const runs = tree.roots.filter(({ below }) => below.length);
  for (const run of runs) sumUp(run);
  const chosen = query.node === undefined ? runs.at(-1) : tree.branches.get(query.node);
  const trail: Branch[] = [];
  for (let branch = chosen; branch; branch = branch.above) trail.unshift(branch);
  const below = chosen?.below.filter(({ state }) => state === (query.state ?? state)) ?? [];
  const pages = Math.ceil(below.length / PAGE);
  const first = (Math.min(query.page ?? 1, pages) - 1) * PAGE;
  return {
    runs: runs.slice(-RUNS_SHOWN).map((run) => ({ ...shown(run), input: undefined, result: undefined })),
    trail: trail.map(shown),
    nodes: below.slice(first, first + PAGE).map(shown),
    pages,
  };
}

class Tree {
  readonly roots: Branch[] = [];
  readonly branches = new Map<string, Branch>();
  /** The orders that a program gave for its own ends, such as an undo. */
  readonly #quiet = new Set<number | undefined>();

  take(event: Event): void {
    if (event.type === "order.received" && event.data.quiet) this.#quiet.add(event.seq);
    if (event.type === "call.requested") return this.#request(event);
    const call = "call" in event.data && this.branches.get(event.data.call);
    if (call) follow(call, event);
  }

  #request({ seq, time, data, content }: Event<"call.requested">): void {
    const { parent, scope, kind, name, order, repeats, resumes } = data;
    const above = parent === undefined ? undefined : this.#placeOf(parent, scope, time);
    const call = this.#add(callId(seq), "call", kind === "undo" ? `Compensate ${name}` : name, time, above);
    Object.assign(call, { input: shortened(content), resumes, reused: repeats ? true : undefined });
    if (!parent && !this.#quiet.has(order)) this.roots.push(call);
  }

  /** A map logs nothing of its own, so it is known from the scopes of its items' calls: `0.7/1.2` is in two maps. */
  #placeOf(workflow: string, scope: string | undefined, time: number): Branch | undefined {
    let branch = this.branches.get(workflow);
    let path = `${workflow}:`;
    for (const part of scope ? scope.split("/") : []) {
      const [map, item] = part.split(".").map(Number) as [number, number];
      branch = this.branches.get(path + map) ?? this.#add(path + map, "map", `Map ${map + 1}`, time, branch);
      branch = this.branches.get(path + part) ?? this.#add(path + part, "item", `Item ${item}`, time, branch);
      path += `${part}/`;
    }
    return branch;
  }

  #add(id: string, kind: Branch["kind"], name: string, start: number, above?: Branch): Branch {
    const branch: Branch = {
      id,
      kind,
      name,
      start,
      above,
      state: "running",
      attempts: 0,
      retries: 0,
      failures: [],
      below: [],
    };
    this.branches.set(id, branch);
    above?.below.push(branch);
    return branch;
  }
}

function follow(call: Branch, event: Event): void {
  if (event.type === "call.started" && !event.data.checking) {
    // A workflow's code starts again each time that it wakes, which is no retry.
    call.attempts = event.data.recovery === "replay" ? call.failures.length + 1 : call.attempts + 1;
    Object.assign(call, { state: "running", retries: call.attempts - 1, reused: undefined, waitsFor: undefined });
  } else if (event.type === "call.lost") call.failures.push(`It was cut off (${event.data.cause}).`);
  else if (event.type === "call.parked") call.state = "waiting";
  else if (event.type === "wait.opened") {
    const { kind, until, name, failures } = event.data;
    if (failures && failures > call.failures.length) call.failures.push(shortened(event.content) ?? "It failed.");
    Object.assign(call, { state: "waiting", waitsFor: { kind, until }, reused: undefined });
    if (kind === "child") Object.assign(call, { state: "running", child: name });
  } else if (event.type === "call.finished") {
    const { status } = event.data;
    const state = status === "ok" ? "done" : status === "cancelled" ? status : "failed";
    const cause = state === "failed" && status !== "error" ? `Its outcome: ${status}.` : undefined;
    Object.assign(call, { state, end: event.time, waitsFor: undefined, result: shortened(event.content) ?? cause });
  }
}

/** Gives each map and item the state, the end and the retries of what is within it. */
function sumUp(branch: Branch): void {
  const { below } = branch;
  for (const one of below) sumUp(one);
  if (branch.kind === "call") return;
  const order = ["running", "waiting", "failed", "cancelled", "done"] as const;
  branch.state = order.find((state) => below.some((one) => one.state === state)) ?? "done";
  branch.retries = below.reduce((sum, { retries }) => sum + retries, 0);
  branch.result = below.find(({ state }) => state === "failed")?.result;
  branch.input = below[0]?.input;
  branch.reused = below.every(({ reused }) => reused) || undefined;
  if (below.every(({ end }) => end)) branch.end = below.reduce((last, { end = 0 }) => Math.max(last, end), 0);
  if (branch.kind === "map") below.sort((one, other) => indexOf(one) - indexOf(other));
}

const indexOf = ({ id }: Branch) => Number(id.slice(id.lastIndexOf(".") + 1));

function shown({ above: _, attempts: __, below, ...node }: Branch): WorkflowNode {
  const counts: WorkflowNode["counts"] = {};
  for (const { state } of below) counts[state] = (counts[state] ?? 0) + 1;
  const steps = node.kind === "map" ? (below[0]?.below ?? []) : below;
  return { ...node, counts, names: [...new Set(steps.map(({ name }) => name))].slice(0, NAMES_SHOWN) };
}

const shortened = (content: Event["content"]) => textOf(content).slice(0, TEXT_SHOWN) || undefined;
