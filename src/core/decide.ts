import { text } from "./content.ts";
import { type Effect, isWork, record } from "./effects.ts";
import type { Problem } from "./errors.ts";
import { draft } from "./events.ts";
import { isChildWaiting } from "./fold-calls.ts";
import { limitProblem, reachedLimit } from "./limits.ts";
import { finishCall, recover, startCall } from "./recovery.ts";
import type { Call, State, Turn, Wait } from "./state.ts";

/** The effects that should be in progress in this state. If none of them is work, the session is idle or waiting. */
export function decide(state: State, now: number): Effect[] {
  if (state.failure?.epoch === state.epoch) return [];
  const { turn } = state;
  const open = Object.values(state.calls);
  const effects = open.length ? advanceCalls(state, open, now) : [];

  if (!turn) return open.length ? effects : betweenTurns(state);
  if (turn.stopping) return effects.some(isWork) ? effects : [endTurn(turn, turn.stopping)];
  if (open.every((call) => call.parent || call.detached)) effects.push(...nextStep(state, turn, open.length > 0));

  const limit = state.config?.limits.time;
  if (limit === undefined || !effects.some(isWork)) return effects;
  const deadline = state.time + limit - turn.spent.time;
  if (now < deadline) return [...effects, { type: "alarm", at: deadline }];
  return [record(draft("interrupt.received", { limit: limitProblem("time", limit) }))];
}

function betweenTurns(state: State): Effect[] {
  if (state.request) return [{ type: "ask", request: state.request.seq }];
  if (state.context.compact) return [{ type: "prepare" }];
  const next = state.pending.find(({ mode }) => mode !== "held");
  if (!next) return [];
  if (next.tool === undefined) return [record(draft("turn.started", { trace: next.trace }))];
  const { tool: name, seq: order, by, resumes, origin } = next;
  const call = draft("call.requested", { kind: "tool", name, hash: "", order, by, resumes, origin });
  return [record(draft("turn.started", { order: next.seq, trace: next.trace })), record(call)];
}

/** `detached` means that background calls are open. The turn then stays open for their results and for new messages. */
function nextStep(state: State, turn: Turn, detached: boolean): Effect[] {
  if (state.request) return [{ type: "ask", request: state.request.seq }];
  const more = !turn.order && state.pending.some(({ mode }) => mode === "join");
  if (turn.answer && !more) return detached ? [] : [{ type: "conclude", answer: turn.answer }];
  const limits = state.config?.limits ?? {};
  const error = turn.unpriced && limits.cost !== undefined ? UNPRICED : reachedLimit(turn.spent, limits);
  if (!error) return [{ type: "prepare" }];
  // If no step was taken, the pending messages would start another turn that ends the same way. An interrupt holds them
  // back, and cancels open calls.
  if (!turn.spent.steps || detached) return [record(draft("interrupt.received", { limit: error }))];
  return [endTurn(turn, { status: "limit", error })];
}

const EXPIRED = "Nobody answered the request for approval in time, so it expired.";

const UNPRICED: Problem = {
  code: "limit-cost",
  message: "The model's price is unknown, so the cost limit cannot be kept. Set its price, or limit tokens instead.",
};

function endTurn(turn: Turn, outcome: NonNullable<Turn["stopping"]>): Effect {
  return record(draft("turn.ended", { ...outcome, answer: turn.lastReply, earlier: turn.earlier }));
}

/** Read-only calls run concurrently. Any other call runs alone, in the model's order. */
function advanceCalls(state: State, open: Call[], now: number): Effect[] {
  const decision = { state, open, now, signals: [...state.signals] };
  const effects: Effect[] = [];
  const earlier = { any: false, writer: false, asking: false };
  for (const call of open.toSorted((a, b) => Number(!a.follows) - Number(!b.follows))) {
    if (call.parent) continue;
    const blocked = call.phase === "requested" && !call.cancelled && (call.readOnly ? earlier.writer : earlier.any);
    if (state.turn?.stopping && !call.cancelled && !call.shielded) effects.push(cancel(call));
    else if (!blocked) effects.push(...advance(call, decision));
    // Once one call needs approval, ask for the step's other approvals at the same time.
    else if (earlier.asking && !call.reviewed) effects.push({ type: "review", call, ahead: true });
    if (call.detached) continue;
    earlier.any = true;
    earlier.writer ||= !call.readOnly;
    earlier.asking ||= call.wait?.kind === "approval";
  }
  return effects;
}

interface Decision {
  state: State;
  open: Call[];
  now: number;
  /** The buffered signals that no wait has consumed in this decision. */
  signals: State["signals"];
}

function advance(call: Call, decision: Decision): Effect[] {
  switch (call.phase) {
    case "requested":
      if (call.recovery === "replay") return [startCall(call, "replay")];
      if (call.cancelled) return [abandon(call)];
      if (call.exclusive && decision.open.find(({ exclusive }) => exclusive === call.exclusive) !== call) return [];
      return [{ type: call.kind === "spawn" ? "child" : "review", call }];
    case "running":
      return call.recovery === "replay"
        ? [{ type: "run", call }, ...advanceNested(call, decision)]
        : [{ type: "run", call }];
    case "parked": {
      const nested = advanceNested(call, decision);
      return call.wokenBy > call.since || nested.some(isWork) ? [startCall(call, "replay")] : nested;
    }
    case "lost":
      return [recover(call, decision.now)];
    case "checking":
      return [{ type: "check", call }];
    case "returned":
      return [{ type: "inspect", call }];
    case "settled":
      return [finishCall(call, call.status ?? "unknown", call.since)];
    case "waiting":
      return call.wait ? advanceWait(call, call.wait, decision) : [];
  }
}

function advanceNested(parent: Call, decision: Decision): Effect[] {
  return decision.open
    .filter((call) => call.parent === parent.id)
    .flatMap((call) =>
      parent.cancelled && !call.cancelled && !call.shielded ? [cancel(call)] : advance(call, decision),
    );
}

function advanceWait(
  call: Call,
  { id, kind, name, until, failures, busy }: Wait,
  { now, signals }: Decision,
): Effect[] {
  const expired = until !== undefined && until <= now;
  const alarms: Effect[] = until === undefined || call.cancelled ? [] : [{ type: "alarm", at: until, busy }];
  if (kind === "unknown-outcome") return [];
  if (kind === "child") {
    if (expired && !call.cancelled) return [cancel(call)];
    const wakeAt = call.child?.wakeAt ?? Number.POSITIVE_INFINITY;
    const signalled = call.child?.waiting.some((wait) => signalFor(wait, signals));
    if (!isChildWaiting(call) || wakeAt <= now || signalled) return [{ type: "child", call }, ...alarms];
    return Number.isFinite(wakeAt) ? [{ type: "alarm", at: wakeAt }, ...alarms] : alarms;
  }
  if (call.cancelled) return [abandon(call)];
  if (kind === "approval" && expired)
    return [record(draft("wait.answered", { wait: id, answer: "deny", expired: true }, [text(EXPIRED)]))];
  if (failures !== undefined && expired) return [{ type: "review", call }];
  const signal = signalFor({ kind, name, until }, signals);
  if (signal) return [finishCall(call, "ok", signals.splice(signals.indexOf(signal), 1)[0]?.seq)];
  return expired ? [finishCall(call, kind === "timer" || kind === "task" ? "ok" : "error")] : alarms;
}

/** The first buffered signal that matches a wait. */
export function signalFor({ kind, name, until }: Pick<Wait, "kind" | "name" | "until">, signals: State["signals"]) {
  if (kind !== "signal") return undefined;
  return signals.find((signal) => signal.name === name && signal.sent <= (until ?? signal.sent));
}

const cancel = (call: Call) => record(draft("call.cancelled", { call: call.id }));

/** Ends a cancelled call that is not running. If an earlier attempt was lost, the outcome is unknown. */
const abandon = (call: Call) => finishCall(call, call.loss ? "unknown" : "cancelled");
