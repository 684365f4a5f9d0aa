// A retry of a failed workflow is a new call that names the old one. Its code runs from the top, and each nested call
// finds its counterpart in the old run: one that stands is copied into the new log, and one that failed is made again.

import { dataOf, type Part, textOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type CallStatus, callId, type Draft, type Event, type EventData, seqOf } from "../core/events.ts";
import { NOTHING } from "./compensation.ts";
import type { Log } from "./log.ts";

type Request = EventData["call.requested"];

/** Calls are matched by this, and then by occurrence. */
export const matchKey = ({ kind, name, scope = "" }: Pick<Request, "kind" | "name" | "scope">) =>
  `${scope} ${kind} ${name}`;

/** The record that says a run took a patch. It is no call, so code can drop a `ctx.patched` without diverging. */
export const PATCH = "patch";

/** The name of the patch that this event gave the run which began as the call `origin`, if it is such an event. */
export function patchIn({ type, data }: Event, origin: string): string | undefined {
  const patch = type === "record" && data.namespace === PATCH ? Object(data.value) : undefined;
  return patch?.call === origin ? patch.name : undefined;
}

/** The order that retries the session's last turn. Nothing if work is open, which `resume` does. */
export async function retryOrder(log: Log, by?: string): Promise<Draft<"order.received"> | undefined> {
  const { state, row } = log;
  if (state.turn || state.failure || state.pending.some(({ mode }) => mode !== "held")) return undefined;
  const refuse = (why: string) => new PerdureError("invalid-retry", `${row.name} cannot be retried: ${why}.`);
  if (state.last?.status !== "failed") throw refuse("its last turn did not fail");

  let ordered: Event<"call.requested"> | undefined;
  let isForked = false;
  const undoers = new Map<string, string>();
  const undone = new Set<string>();
  for await (const event of log.scan(0)) {
    if (event.type === "turn.started") [ordered, isForked] = [undefined, false];
    if (event.type === "session.forked") isForked = true;
    if (event.type === "call.requested" && event.data.order) {
      ordered = event;
      undone.clear();
    }
    if (event.type === "call.requested" && event.data.kind === "undo") undoers.set(callId(event.seq), event.data.name);
    const name = event.type === "call.finished" && undoers.get(event.data.call);
    if (name && dataOf(event.content) !== NOTHING) undone.add(/^c\d+$/.test(name) ? await nameOf(log, name) : name);
  }
  if (!ordered) throw refuse("its last turn was not a workflow's. Send it a message");
  if (isForked) throw refuse("the workflow failed in the session that this one was forked from. Retry that one");
  if (state.last.error?.code === "call-unknown") throw refuse("the call that failed may have taken effect");
  if (undone.size) {
    const names = [...undone].slice(0, 5).join(", ");
    throw refuse(`compensations have run (${names}), so its finished calls no longer stand. Run it anew`);
  }
  const resumes = callId(ordered.seq);
  const { name: tool, origin = resumes } = ordered.data;
  // Its id makes two people's retries of one failure a single one.
  const data = { tool, id: `retry of ${resumes}`, by, resumes, origin };
  return { type: "order.received", data, content: await log.content(ordered.seq) };
}

async function nameOf(log: Log, id: string): Promise<string> {
  const event = await log.at(seqOf(id));
  return event.type === "call.requested" ? event.data.name : textOf(event.content);
}

/** A nested call of an earlier run. */
export interface Counterpart {
  /** Its latest entry in the log, which may be a copy. */
  id: string;
  /** The call that really ran, and the one whose idempotency key it had. */
  source: string;
  origin: string;
  hash: string;
  scope: string;
  name: string;
  isWorkflow?: boolean;
  /** Absent if it is to be made again. */
  outcome?: { status: CallStatus; content?: Part[]; time: number };
  /** The event that ended its latest entry. */
  ended: number;
  /** Outcomes are copied in this order, which is the one that the code last saw. */
  rank: number;
  /** It came before the failure, so code that does not make it again has diverged. */
  required?: boolean;
}

/** What a retry has from the runs before it. */
export interface Inheritance {
  /** By `matchKey`, oldest last. */
  counterparts: Map<string, Counterpart[]>;
  /** When the first run began. */
  time: number;
  patches: string[];
}

export async function inherit(log: Log, latest: Event<"call.requested">): Promise<Inheritance> {
  const runs: string[] = [];
  let first = latest;
  while (first.data.resumes) {
    runs.unshift(first.data.resumes);
    first = (await log.at(seqOf(first.data.resumes))) as Event<"call.requested">;
  }
  const counterparts = new Map<string, Counterpart[]>();
  const byId = new Map<string, Counterpart>();
  const patches: string[] = [];
  let made: Counterpart[] = [];
  for await (const event of log.scan(first.seq)) {
    if (event.seq >= latest.seq) break;
    const patch = patchIn(event, latest.data.origin ?? "");
    if (patch) patches.push(patch);
    if (event.type === "call.requested" && runs.includes(event.data.parent ?? "") && event.data.kind !== "undo") {
      const id = callId(event.seq);
      const { hash, name, scope = "", origin = id, repeats = "" } = event.data;
      let call = byId.get(repeats);
      if (!call) {
        call = {} as Counterpart;
        const key = matchKey(event.data);
        if (!counterparts.get(key)?.push(call)) counterparts.set(key, [call]);
      }
      if (!(call.outcome && call.hash === hash)) Object.assign(call, { source: id, origin, hash, outcome: undefined });
      byId.delete(repeats);
      byId.set(id, Object.assign(call, { id, name, scope }));
      made.push(call);
    } else if (event.type === "call.started" && event.data.recovery === "replay") {
      const call = byId.get(event.data.call);
      if (call) call.isWorkflow = true;
    } else if ((event.type === "call.finished" || event.type === "call.returned") && runs.includes(event.data.call)) {
      if (!made.length) continue;
      for (const call of byId.values()) call.required = false;
      reopen(made, event.data.causes ?? []);
      made = [];
    } else if (event.type === "call.finished") {
      const call = byId.get(event.data.call);
      if (!call) continue;
      const content = event.content ?? (event.data.from ? await log.content(event.seq) : undefined);
      call.outcome ??= { status: event.data.status, content, time: event.time };
      call.ended = event.seq;
      // A later run's come first, since they are the ones that it got to.
      call.rank = event.seq - runs.findLastIndex((run) => seqOf(run) < event.seq) * 2 ** 40;
    }
  }
  for (const calls of counterparts.values()) calls.reverse();
  return { counterparts, time: first.time, patches };
}

/**
 * Chooses the calls of one run to make again: those whose errors it threw, and failures that it did not go on from. One
 * that it handled stands, since the code may have done the same thing another way. So does an unknown outcome.
 */
function reopen(made: Counterpart[], causes: string[]): void {
  const latestIn = new Map<string, number>();
  const latestUnder = new Map<string, number>();
  for (const { id, scope } of made) {
    latestIn.set(scope, seqOf(id));
    for (const outer of scopesAround(scope)) latestUnder.set(outer, seqOf(id));
  }
  const wentOn = ({ scope, ended }: Counterpart) =>
    (latestUnder.get(scope) ?? 0) > ended ||
    [scope, ...scopesAround(scope)].some((s) => (latestIn.get(s) ?? 0) > ended);
  const thrown = new Set(causes);
  let failedAt = Infinity;
  for (const call of made) {
    const status = call.outcome?.status;
    if (status === "unknown" || !(thrown.has(call.id) || (status !== "ok" && !wentOn(call)))) continue;
    call.outcome = undefined;
    failedAt = Math.min(failedAt, call.ended);
  }
  for (const call of made) call.required = call.outcome !== undefined && call.ended < failedAt;
}

/** Of `0.7/1.2`: the workflow's own, and `0.7`. */
function scopesAround(scope: string): string[] {
  const items = scope ? scope.split("/") : [];
  return items.map((_, depth) => items.slice(0, depth).join("/"));
}
