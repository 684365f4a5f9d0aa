// A retry of a failed workflow is a new call that refers to the old one. Its code runs from the top, and each nested
// call is matched with its counterpart in the old run. A valid outcome is copied into the new log, and a failed call
// runs again.

import { dataOf, type Part, textOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import {
  type CallStatus,
  callId,
  type Draft,
  type Event,
  type EventData,
  type Recovery,
  seqOf,
} from "../core/events.ts";
import { NOTHING_TO_UNDO } from "./compensation.ts";
import type { Log } from "./log.ts";
import type { NestedCall } from "./replay.ts";

type CallRequest = EventData["call.requested"];

/** Calls are matched by this, and then by occurrence. */
export const matchKey = ({ kind, name, scope = "" }: Pick<CallRequest, "kind" | "name" | "scope">) =>
  `${scope} ${kind} ${name}`;

/** The record that a run took a patch. It is not a call, so code can remove a `ctx.patched` without diverging. */
export const PATCH = "patch";

/** The patch's name, if this event records a patch for the run that began as the call `origin`. */
export function patchIn({ type, data }: Event, origin: string): string | undefined {
  const patch = type === "record" && data.namespace === PATCH ? Object(data.value) : undefined;
  return patch?.call === origin ? patch.name : undefined;
}

/** The order that retries the session's last turn. Undefined if there is unfinished work, which only needs resuming. */
export async function retryOrder(log: Log, by?: string): Promise<Draft<"order.received"> | undefined> {
  const { state, row } = log;
  if (state.turn || state.failure || state.pending.some(({ mode }) => mode !== "held")) return undefined;
  const refuse = (reason: string) => new PerdureError("invalid-retry", `${row.name} cannot be retried: ${reason}.`);
  if (state.last?.status === "limit") throw refuse("its last turn reached a limit");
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
    if (name && dataOf(event.content) !== NOTHING_TO_UNDO)
      undone.add(/^c\d+$/.test(name) ? await nameOf(log, name) : name);
  }
  if (!ordered) throw refuse("its last turn was not a workflow's. Send it a message");
  if (isForked) throw refuse("the workflow failed in the session that this one was forked from. Retry that one");
  if (state.last.error?.code === "call-unknown") throw refuse("the call that failed may have taken effect");
  if (undone.size) {
    const names = [...undone].slice(0, 5).join(", ");
    throw refuse(`compensations have run (${names}), so its finished calls are no longer valid. Start a new run`);
  }
  const resumes = callId(ordered.seq);
  const { name: tool, origin = resumes } = ordered.data;
  // The id deduplicates concurrent retries of one failure.
  const data = { tool, id: `retry of ${resumes}`, by, resumes, origin };
  return { type: "order.received", data, content: await log.content(ordered.seq) };
}

async function nameOf(log: Log, id: string): Promise<string> {
  const event = await log.at(seqOf(id));
  return event.type === "call.requested" ? event.data.name : textOf(event.content);
}

/** A nested call of an earlier run. */
export interface PreviousCall {
  /** Its latest entry in the log, which may be a copy. */
  id: string;
  /** `source` is the call that actually ran, and `origin` the one whose idempotency key it used. */
  source: string;
  origin: string;
  hash: string;
  scope: string;
  name: string;
  recovery?: Recovery;
  /** Absent if the call must run again. */
  outcome?: { status: CallStatus; content?: Part[]; time: number };
  /** The event that ended its latest entry. */
  ended: number;
  /** Outcomes are copied in this order, which is the one that the code last saw. */
  rank: number;
  /** It ended before the failure, so code that does not repeat it has diverged. */
  required?: boolean;
}

export const hasInput = ({ data, legacyHash }: NestedCall, hash: string) => hash === data.hash || hash === legacyHash;

/** The counterpart, if its outcome can be copied for this call. */
export const originalOf = (nested: NestedCall) =>
  nested.counterpart?.outcome && hasInput(nested, nested.counterpart.hash) ? nested.counterpart : undefined;

/** The fields that link a call's `call.requested` to its counterpart. */
export function retryFields(nested: NestedCall): Pick<CallRequest, "repeats" | "resumes" | "origin"> {
  const { counterpart } = nested;
  if (!counterpart) return {};
  const { id, outcome, recovery, hash, source, origin } = counterpart;
  // An idempotency key belongs to one input, so a call whose input changed gets a new one.
  const keepsKey = !outcome && (recovery === "replay" || hasInput(nested, hash));
  return keepsKey ? { repeats: id, resumes: source, origin } : { repeats: id };
}

/** What a retry inherits from the earlier runs. */
export class Retry {
  /** When the first run began. */
  readonly time: number;
  readonly patches: string[];
  /** The previous calls that the code has yet to repeat. */
  readonly required: Set<PreviousCall>;
  /** Calls whose outcomes are yet to be copied from their counterparts, next last. */
  readonly copies: NestedCall[] = [];
  /** By `matchKey`, oldest last. */
  readonly #counterparts: Map<string, PreviousCall[]>;

  constructor(counterparts: Map<string, PreviousCall[]>, time: number, patches: string[]) {
    this.#counterparts = counterparts;
    this.time = time;
    this.patches = patches;
    this.required = new Set([...counterparts.values()].flat().filter(({ required }) => required));
  }

  takeCounterpart({ data }: NestedCall): PreviousCall | undefined {
    return this.#counterparts.get(matchKey(data))?.pop();
  }

  queueCopy(nested: NestedCall): void {
    const rankOf = ({ counterpart }: NestedCall) => counterpart?.rank ?? 0;
    this.copies.splice(this.copies.findLastIndex((other) => rankOf(other) > rankOf(nested)) + 1, 0, nested);
  }
}

export async function loadRetry(log: Log, latest: Event<"call.requested">): Promise<Retry> {
  const runs: string[] = [];
  let first = latest;
  while (first.data.resumes) {
    runs.unshift(first.data.resumes);
    first = (await log.at(seqOf(first.data.resumes))) as Event<"call.requested">;
  }
  const counterparts = new Map<string, PreviousCall[]>();
  const byId = new Map<string, PreviousCall>();
  const patches: string[] = [];
  let made: PreviousCall[] = [];
  for await (const event of log.scan(first.seq)) {
    if (event.seq >= latest.seq) break;
    const patch = patchIn(event, latest.data.origin ?? "");
    if (patch) patches.push(patch);
    if (event.type === "call.requested" && runs.includes(event.data.parent ?? "") && event.data.kind !== "undo") {
      const id = callId(event.seq);
      const { hash, name, scope = "", origin = id, repeats = "" } = event.data;
      let call = byId.get(repeats);
      if (!call) {
        call = {} as PreviousCall;
        const key = matchKey(event.data);
        if (!counterparts.get(key)?.push(call)) counterparts.set(key, [call]);
      }
      if (!(call.outcome && call.hash === hash)) Object.assign(call, { source: id, origin, hash, outcome: undefined });
      byId.delete(repeats);
      byId.set(id, Object.assign(call, { id, name, scope }));
      made.push(call);
    } else if (event.type === "call.started") {
      const call = byId.get(event.data.call);
      if (call) call.recovery = event.data.recovery;
    } else if ((event.type === "call.finished" || event.type === "call.returned") && runs.includes(event.data.call)) {
      if (!made.length) continue;
      for (const call of byId.values()) call.required = false;
      markCallsToRerun(made, event.data.causes ?? []);
      made = [];
    } else if (event.type === "call.finished") {
      const call = byId.get(event.data.call);
      if (!call) continue;
      const content = event.content ?? (event.data.from ? await log.content(event.seq) : undefined);
      call.outcome ??= { status: event.data.status, content, time: event.time };
      call.ended = event.seq;
      // A later run's outcomes rank first, since the code reached those most recently.
      call.rank = event.seq - runs.findLastIndex((run) => seqOf(run) < event.seq) * 2 ** 40;
    }
  }
  for (const calls of counterparts.values()) calls.reverse();
  return new Retry(counterparts, first.time, patches);
}

/**
 * Chooses which of a run's calls to run again: those whose errors it threw, and failures after which it made no call. A
 * handled failure is kept, since the code may have done the same thing another way. So is an unknown outcome.
 */
function markCallsToRerun(made: PreviousCall[], causes: string[]): void {
  const latestIn = new Map<string, number>();
  const latestUnder = new Map<string, number>();
  for (const { id, scope } of made) {
    latestIn.set(scope, seqOf(id));
    for (const outer of scopesAround(scope)) latestUnder.set(outer, seqOf(id));
  }
  const continuedAfter = ({ scope, ended }: PreviousCall) =>
    (latestUnder.get(scope) ?? 0) > ended ||
    [scope, ...scopesAround(scope)].some((s) => (latestIn.get(s) ?? 0) > ended);
  const thrown = new Set(causes);
  let failedAt = Infinity;
  for (const call of made) {
    const status = call.outcome?.status;
    // One that succeeded still throws if its result could not be stored.
    const mayRepeatEffect = status === "unknown" || (status === "ok" && call.recovery !== "retry");
    if (mayRepeatEffect || !(thrown.has(call.id) || (status !== "ok" && !continuedAfter(call)))) continue;
    call.outcome = undefined;
    failedAt = Math.min(failedAt, call.ended);
  }
  for (const call of made) call.required = call.outcome !== undefined && call.ended < failedAt;
}

/** For `0.7/1.2`, these are the workflow's own scope and `0.7`. */
function scopesAround(scope: string): string[] {
  const items = scope ? scope.split("/") : [];
  return items.map((_, depth) => items.slice(0, depth).join("/"));
}
