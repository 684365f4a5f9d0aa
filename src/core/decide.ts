import { text } from "./content.ts";
import { type Effect, isWork, record } from "./effects.ts";
import type { Problem } from "./errors.ts";
import { draft } from "./events.ts";
import { isChildResting } from "./fold-calls.ts";
import { limitProblem, reachedLimit } from "./limits.ts";
import { finish, recover, start } from "./recovery.ts";
import type { Call, State, Turn, Wait } from "./state.ts";

/** What a session in this state should be doing. With no work in the list, it is at rest. */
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

/** `detached` says that calls go on beside the steps. The turn then stays open for their results, and for a person's words. */
function nextStep(state: State, turn: Turn, detached: boolean): Effect[] {
  if (state.request) return [{ type: "ask", request: state.request.seq }];
  const more = !turn.order && state.pending.some(({ mode }) => mode === "join");
  if (turn.answer && !more) return detached ? [] : [{ type: "conclude", answer: turn.answer }];
  const limits = state.config?.limits ?? {};
  const error = turn.unpriced && limits.cost !== undefined ? UNPRICED : reachedLimit(turn.spent, limits);
  if (!error) return [{ type: "prepare" }];
  // With no step taken, its messages would only start another turn like it. An interrupt holds them back,
  // and cancels what is open.
  if (!turn.spent.steps || detached) return [record(draft("interrupt.received", { limit: error }))];
  return [endTurn(turn, { status: "limit", error })];
}

const EXPIRED = "Nobody answered the request for approval in time, so it expired.";

const UNPRICED: Problem = {
  code: "limit-cost",
  message: "The model's price is unknown, so the cost limit cannot be kept. Set its price, or limit tokens instead.",
};

function endTurn(turn: Turn, ending: NonNullable<Turn["stopping"]>): Effect {
  return record(draft("turn.ended", { ...ending, answer: turn.lastReply, earlier: turn.earlier }));
}

/** Reads run side by side, and any other call alone, in the model's order. */
function advanceCalls(state: State, open: Call[], now: number): Effect[] {
  const scene = { state, open, now, signals: [...state.signals] };
  const effects: Effect[] = [];
  const earlier = { any: false, writer: false, asking: false };
  for (const call of open.toSorted((a, b) => Number(!a.follows) - Number(!b.follows))) {
    if (call.parent) continue;
    const blocked = call.phase === "requested" && !call.cancelled && (call.readOnly ? earlier.writer : earlier.any);
    if (state.turn?.stopping && !call.cancelled && !call.shielded) effects.push(cancel(call));
    else if (!blocked) effects.push(...advance(call, scene));
    // A person who has to come anyway should get all of the step's questions at once.
    else if (earlier.asking && !call.reviewed) effects.push({ type: "review", call, ahead: true });
    if (call.detached) continue;
    earlier.any = true;
    earlier.writer ||= !call.readOnly;
    earlier.asking ||= call.wait?.kind === "approval";
  }
  return effects;
}

interface Scene {
  state: State;
  open: Call[];
  now: number;
  /** Those that no wait has taken in this decision. */
  signals: State["signals"];
}

function advance(call: Call, scene: Scene): Effect[] {
  switch (call.phase) {
    case "requested":
      if (call.recovery === "replay") return [start(call, "replay")];
      if (call.cancelled) return [abandon(call)];
      if (call.exclusive && scene.open.find(({ exclusive }) => exclusive === call.exclusive) !== call) return [];
      return [{ type: call.kind === "spawn" ? "child" : "review", call }];
    case "running":
      return call.recovery === "replay"
        ? [{ type: "run", call }, ...advanceNested(call, scene)]
        : [{ type: "run", call }];
    case "parked": {
      const nested = advanceNested(call, scene);
      return call.stirred > call.since || nested.some(isWork) ? [start(call, "replay")] : nested;
    }
    case "lost":
      return [recover(call, scene.now)];
    case "checking":
      return [{ type: "check", call }];
    case "returned":
      return [{ type: "inspect", call }];
    case "settled":
      return [finish(call, call.status ?? "unknown", call.since)];
    case "waiting":
      return call.wait ? advanceWait(call, call.wait, scene) : [];
  }
}

function advanceNested(parent: Call, scene: Scene): Effect[] {
  return scene.open
    .filter((call) => call.parent === parent.id)
    .flatMap((call) => (parent.cancelled && !call.cancelled && !call.shielded ? [cancel(call)] : advance(call, scene)));
}

function advanceWait(call: Call, { id, kind, name, until, failures, busy }: Wait, { now, signals }: Scene): Effect[] {
  const expired = until !== undefined && until <= now;
  const alarms: Effect[] = until === undefined || call.cancelled ? [] : [{ type: "alarm", at: until, busy }];
  if (kind === "unknown-outcome") return [];
  if (kind === "child") {
    if (expired && !call.cancelled) return [cancel(call)];
    const wakeAt = call.child?.wakeAt ?? Number.POSITIVE_INFINITY;
    const signalled = call.child?.waiting.some((wait) => signalFor(wait, signals));
    if (!isChildResting(call) || wakeAt <= now || signalled) return [{ type: "child", call }, ...alarms];
    return Number.isFinite(wakeAt) ? [{ type: "alarm", at: wakeAt }, ...alarms] : alarms;
  }
  if (call.cancelled) return [abandon(call)];
  if (kind === "approval" && expired)
    return [record(draft("wait.answered", { wait: id, answer: "deny", expired: true }, [text(EXPIRED)]))];
  if (failures !== undefined && expired) return [{ type: "review", call }];
  const signal = signalFor({ kind, name, until }, signals);
  if (signal) return [finish(call, "ok", signals.splice(signals.indexOf(signal), 1)[0]?.seq)];
  return expired ? [finish(call, kind === "timer" || kind === "task" ? "ok" : "error")] : alarms;
}

/** The first of the kept signals that answers a wait, if any does. */
export function signalFor({ kind, name, until }: Pick<Wait, "kind" | "name" | "until">, signals: State["signals"]) {
  if (kind !== "signal") return undefined;
  return signals.find((signal) => signal.name === name && signal.sent <= (until ?? signal.sent));
}

const cancel = (call: Call) => record(draft("call.cancelled", { call: call.id }));

/** Ends a cancelled call that is not running. An earlier attempt at it may have taken effect. */
const abandon = (call: Call) => finish(call, call.loss ? "unknown" : "cancelled");
