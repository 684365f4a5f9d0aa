// Turns a log into spans, with no I/O. The console draws them, usage adds them up, and telemetry exports them.

import type { Problem } from "../core/errors.ts";
import { type CallKind, callId, type Event, seqOf, type WaitKind, waitId } from "../core/events.ts";
import type { Usage } from "../core/usage.ts";

interface SpanBase {
  /** Of the event that began it. No two spans of a log share one. */
  seq: number;
  /** The agent, model, tool, signal or child session that it is about. */
  name: string;
  start: number;
  /** These three are absent while it is open. `status` is that of a turn or a call, a wait's answer, or `lost`. */
  end?: number;
  endSeq?: number;
  status?: string;
  error?: Problem;
  /** The `seq` of the span that it is part of, and of its turn. */
  parent?: number;
  turn?: number;
  agent: string;
  version?: string;
  /** The user on whose behalf it ran. */
  user?: string;
  /** The `traceparent` of whoever began its turn. */
  trace?: string;
  /** It came with a fork, and is the original's work. */
  inherited?: true;
}

type SpanDetails =
  /** An `ordered` turn is one call, with no model. `model` is the one that another turn ended with. */
  | { kind: "turn"; ordered?: boolean; model?: string }
  /** `request` is the number that `session.prompt` takes. `step` counts from 1, and a repeated request keeps it. */
  | {
      kind: "model";
      purpose: string;
      request: number;
      step?: number;
      usage?: Usage;
      calls?: number;
      cut?: true;
      refused?: true;
      interrupted?: true;
    }
  /** `ran` is in milliseconds, over all attempts, and leaves out waits. `since` is when the current attempt began. */
  | { kind: "call"; call: string; callKind: CallKind; wireId?: string; attempts: number; ran: number; since?: number }
  | { kind: "wait"; wait: string; waitKind: WaitKind }
  | { kind: "child"; wait: string; usage?: Usage }
  /** From the last event of a process that stopped in the middle of a turn, to the first of the one that took over. */
  | { kind: "crash" };

/** One thing that took time. */
export type Span = SpanBase & SpanDetails;

/** How far a log has been read. It is small, plain JSON, so a reader can store it and resume later. */
export interface TimelineState {
  seq: number;
  time: number;
  agent: string;
  version?: string;
  model: string;
  requests: number;
  steps: number;
  /** The last run ended in a logged error, or was a fork's original, so the next epoch follows no crash. */
  failed?: boolean;
  /** Of the open turn. */
  user?: string;
  trace?: string;
  /** Who sent each message or order that no turn has taken yet, by its `seq`. */
  senders?: Record<number, string>;
  open: Span[];
}

export const newTimelineState = (agent = ""): TimelineState => ({
  seq: 0,
  time: 0,
  agent,
  model: "",
  requests: 0,
  steps: 0,
  open: [],
});

/**
 * The spans of a log, in the order that they began. Any slice of a log works: what began before it is left out, and
 * `before` says how many requests and steps that was.
 */
export function timeline(
  events: Iterable<Event>,
  before: Partial<Pick<TimelineState, "requests" | "steps">> = {},
): Span[] {
  const state = { ...newTimelineState(), ...before };
  const spans: Span[] = [];
  for (const event of events) {
    spans.push(...advance(state, event));
    if (event.type === "session.forked") for (const span of spans) span.inherited = true;
  }
  return [...spans, ...state.open].sort((one, other) => one.seq - other.seq);
}

/** Applies the next event, and returns the spans that it ended. */
export function advance(state: TimelineState, event: Event): Span[] {
  const ended = applyEvent(state, event);
  state.seq = event.seq;
  state.time = event.time;
  return ended;
}

const isModel = ({ kind }: Span) => kind === "model";
const isWait = ({ kind }: Span) => kind === "wait" || kind === "child";

function applyEvent(state: TimelineState, event: Event): Span[] {
  const end = (which: (span: Span) => boolean, status: string, error?: Problem) =>
    close(state, event, which, status, error);
  switch (event.type) {
    case "config.changed": {
      const { agent, version, model } = event.data;
      Object.assign(state, { agent, version, model });
      // With a request open, the model's server was down and a fallback takes over.
      return end(isModel, "error");
    }
    case "session.forked": {
      const turn = state.open.find((span) => span.kind === "turn" && !span.ordered);
      const ended = end(() => true, "forked");
      if (turn && event.data.continues) begin(state, event, state.agent, { kind: "turn" });
      state.failed = true;
      return ended;
    }
    case "epoch.opened":
      return detectCrash(state, event);
    case "run.failed":
      state.failed = true;
      return end(isModel, "error", { code: event.data.code, message: event.data.message });
    case "interrupt.received":
      return end(isModel, "cancelled");
    case "message.received":
    case "order.received":
      if (event.data.by) state.senders = { ...state.senders, [event.seq]: event.data.by };
      return [];
    case "turn.started":
      Object.assign(state, { user: event.data.by, trace: event.data.trace });
      begin(state, event, state.agent, { kind: "turn", ordered: event.data.order !== undefined });
      admit(state, [event.data.order ?? 0]);
      return [];
    case "turn.ended":
      state.trace = undefined;
      for (const span of state.open) if (span.kind === "turn" && !span.ordered) span.model = state.model;
      return [...end(isModel, "cancelled"), ...end(({ kind }) => kind === "turn", event.data.status, event.data.error)];
    case "model.requested": {
      const { purpose } = event.data;
      const ended = end(isModel, "lost");
      admit(state, event.data.admits);
      const step = purpose === "step" ? state.steps + 1 : undefined;
      begin(state, event, state.model, { kind: "model", purpose, request: ++state.requests, step });
      return ended;
    }
    case "model.replied": {
      const { usage, calls, cut, refused, interrupted } = event.data;
      const ended = end(isModel, "ok");
      for (const span of ended) {
        if (span.kind !== "model") continue;
        Object.assign(span, { usage, calls, cut, refused, interrupted });
        if (!refused) state.steps = span.step ?? state.steps;
      }
      return ended;
    }
    case "model.overflowed":
      return end(isModel, "error", { code: "context-overflow", message: "The prompt was too long for the model." });
    case "call.requested": {
      const { name, kind: callKind, wireId, parent } = event.data;
      const call = { kind: "call", call: callId(event.seq), callKind, wireId, attempts: 0, ran: 0 } as const;
      begin(state, event, name, call, parent);
      return [];
    }
    case "wait.answered":
      return end((span) => span.kind === "wait" && span.wait === event.data.wait, event.data.answer);
    default:
      return "call" in event.data ? applyCallEvent(state, event, seqOf(event.data.call)) : [];
  }
}

/** A turn runs for whoever sent the last message that it took in. Its own span keeps the first. */
function admit(state: TimelineState, entries: number[] = []): void {
  for (const seq of entries) {
    state.user = state.senders?.[seq] ?? state.user;
    delete state.senders?.[seq];
    for (const span of state.open) if (span.kind === "turn") span.user ??= state.user;
  }
}

function applyCallEvent(state: TimelineState, event: Event, seq: number): Span[] {
  const call = state.open.find((span) => span.seq === seq);
  if (call?.kind !== "call") return [];
  const isItsWait = (span: Span) => isWait(span) && span.parent === seq;
  switch (event.type) {
    case "call.started":
      if (!event.data.checking) Object.assign(call, { attempts: call.attempts + 1, since: event.time });
      return close(state, event, isItsWait, "ok");
    case "call.lost":
    case "call.parked":
    case "call.returned":
      stopAttempt(call, event.time);
      return [];
    case "wait.opened": {
      stopAttempt(call, event.time);
      const ended = close(state, event, isItsWait, "ok");
      const { kind: waitKind, name = call.name } = event.data;
      const wait = waitId(event.seq);
      const what = waitKind === "child" ? { kind: waitKind, wait } : ({ kind: "wait", wait, waitKind } as const);
      begin(state, event, name, what, call.call);
      return ended;
    }
    case "child.reported":
      for (const span of state.open) if (span.kind === "child" && isItsWait(span)) span.usage = event.data.usage;
      return [];
    case "call.finished": {
      const family = new Set([seq]);
      for (const span of state.open) if (family.has(span.parent ?? 0)) family.add(span.seq);
      const left = close(
        state,
        event,
        (span) => span.kind === "call" && span !== call && family.has(span.seq),
        "cancelled",
      );
      return [...left, ...close(state, event, (span) => family.has(span.seq), event.data.status)];
    }
    default:
      return [];
  }
}

/** A process releases a session only when its turn has ended, waits or has failed. Anything else was a crash. */
function detectCrash(state: TimelineState, event: Event): Span[] {
  const { open, failed, time } = state;
  state.failed = undefined;
  const busy = open.some((span) => isModel(span) || (span.kind === "call" && span.since !== undefined));
  const midTurn = open.some(({ kind }) => kind === "turn") && !open.some(isWait) && !failed;
  if (!busy && !midTurn) return [];
  // Nobody knows when it died, so open spans end at its last event.
  for (const span of open) stopAttempt(span, time);
  const lost = close(state, { seq: event.seq, time }, isModel, "lost");
  begin(state, { seq: event.seq, time }, state.agent, { kind: "crash" });
  return [...lost, ...close(state, event, ({ kind }) => kind === "crash", "lost")];
}

type Moment = Pick<Event, "seq" | "time">;

function begin(state: TimelineState, { seq, time }: Moment, name: string, what: SpanDetails, call?: string): void {
  const { agent, version, user, trace, open } = state;
  const above = open.find((span) => (call ? span.seq === seqOf(call) : span.kind === "turn"));
  const turn = what.kind === "turn" ? seq : above?.turn;
  open.push({ seq, name, start: time, parent: above?.seq, turn, agent, version, user, trace, ...what });
}

function close(
  state: TimelineState,
  at: Moment,
  which: (span: Span) => boolean,
  status: string,
  error?: Problem,
): Span[] {
  const ended = state.open.filter(which);
  if (ended.length) state.open = state.open.filter((span) => !ended.includes(span));
  for (const span of ended) {
    stopAttempt(span, at.time);
    // Two machines' clocks may disagree.
    Object.assign(span, { end: Math.max(span.start, at.time), endSeq: at.seq, status, error });
  }
  return ended;
}

function stopAttempt(span: Span, time: number): void {
  if (span.kind !== "call" || span.since === undefined) return;
  span.ran += Math.max(0, time - span.since);
  span.since = undefined;
}
