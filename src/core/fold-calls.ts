import { type CallStatus, callId, type Event, type EventType, waitId } from "./events.ts";
import type { Call, State, Turn } from "./state.ts";

type CallEvent = Event<Extract<EventType, `call.${string}` | `wait.${string}` | "child.reported">>;

/** How many recent calls are compared to detect a repeat. This is also the longest cycle that is detected. */
const RECENT_CALLS = 16;

/** The part of `fold` that moves calls through their phases. */
export function applyToCalls(state: State, event: CallEvent): void {
  if (event.type === "call.requested") return open(state, event);
  if (event.type === "wait.answered") return answer(state, event);
  const call = state.calls[event.data.call];
  if (!call) return;
  const { seq } = event;

  switch (event.type) {
    case "call.reviewed":
      call.reviewed = !event.data.edited;
      // The approver's input may not be read-only, even if the model's was.
      if (event.data.edited) Object.assign(call, { edited: true, asked: call.input, readOnly: undefined });
      if (event.content) call.input = seq;
      return;
    case "call.started":
      call.recovery = event.data.recovery;
      call.deadline = event.data.deadline;
      call.reviewed = true;
      return enter(call, event.data.checking ? "checking" : "running", seq);
    case "call.lost": {
      const { cause, lingering } = event.data;
      return lose(call, seq, { cause, lingering, from: event.content && seq }, cause !== "shutdown");
    }
    case "call.reset":
      call.loss = undefined;
      return enter(call, "requested", seq);
    case "call.parked":
      call.losses = 0;
      return enter(call, "parked", seq);
    case "call.cancelled":
      call.cancelled = true;
      call.wokenBy = seq;
      return;
    case "call.detached":
      call.detached = true;
      state.lastTool = call.name;
      return state.turn && countOutcome(state.turn, call, { status: "ok" });
    case "call.returned":
      call.status = event.data.status;
      return enter(call, "returned", seq);
    case "call.finished":
      return finish(state, call, event);
    case "wait.opened": {
      const { call: _, ...wait } = event.data;
      call.wait = { ...wait, id: waitId(seq) };
      if (wait.failures !== undefined) [call.failures, call.losses] = [wait.failures, 0];
      call.reviewed = true;
      if (wait.kind === "approval" && call.asked) call.asked = call.approved = undefined;
      if (wait.kind === "child" && state.turn) state.turn.spent.children++;
      return enter(call, "waiting", seq);
    }
    case "child.reported": {
      const { call: _, ...report } = event.data;
      call.child = { ...report, from: seq };
      return;
    }
    default:
      event satisfies never;
  }
}

/** A new epoch has opened, so every attempt that was still running is lost. */
export function markAttemptsLost(state: State, { seq, data }: Event<"epoch.opened">): void {
  const calls = Object.values(state.calls);
  const live = calls.filter(({ phase }) => phase === "running" || phase === "checking");
  const suspects = [...live, ...calls.filter((call) => call.kind === "spawn" && !isChildWaiting(call))];
  for (const call of live) {
    // A crash counts against a workflow only if none of its nested calls could have caused it.
    const blamed = !suspects.some(({ parent }) => parent === call.id);
    const busyUntil = data.overlapping ? call.deadline : undefined;
    lose(call, seq, { ...call.loss, cause: "crash", lingering: undefined, busyUntil }, blamed);
  }
}

/** The child is waiting, and has seen every event of its parent that concerns it. */
export function isChildWaiting({ child, wokenBy }: Call): boolean {
  return child !== undefined && child.waiting.length > 0 && child.seen >= wokenBy;
}

function enter(call: Call, phase: Call["phase"], seq: number): void {
  call.phase = phase;
  call.since = seq;
  if (phase !== "waiting") call.wait = undefined;
}

function lose(call: Call, seq: number, loss: Call["loss"], counts: boolean): void {
  call.loss = loss;
  if (counts) call.losses++;
  enter(call, "lost", seq);
}

function open(state: State, { seq, data }: Event<"call.requested">): void {
  const id = callId(seq);
  state.calls[id] = {
    id,
    kind: data.kind,
    name: data.name,
    hash: data.hash,
    parent: data.parent,
    ordered: data.order !== undefined,
    follows: data.follows,
    readOnly: data.readOnly,
    exclusive: data.exclusive,
    shielded: data.shielded,
    cut: data.cut,
    origin: data.origin,
    input: data.order ?? seq,
    phase: "requested",
    since: seq,
    losses: 0,
    wokenBy: 0,
  };
}

function answer(state: State, { seq, data }: Event<"wait.answered">): void {
  // An id such as `w12.w7` names a wait of the child that `w12` waits for.
  const [id, ofChild] = data.wait.split(".");
  const call = Object.values(state.calls).find(({ wait }) => wait?.id === id);
  if (!call) return;
  if (ofChild) {
    call.wokenBy = seq;
    state.signals = state.signals.filter((signal) => signal.seq !== data.signal);
    if (call.child) call.child.waiting = call.child.waiting.filter((wait) => `${id}.${wait.id}` !== data.wait);
    return;
  }
  switch (data.answer) {
    case "approve":
      call.approved = call.wait?.binds;
      return enter(call, "requested", seq);
    case "retry":
      call.losses = 0;
      // A person asked for this attempt, so an earlier interrupt no longer applies to it.
      if (call.cancelled && call.recovery !== "replay") Object.assign(call, { cancelled: false, shielded: true });
      return enter(call, "requested", seq);
    case "deny":
      call.status = call.loss ? "unknown" : "denied";
      return enter(call, "settled", seq);
    case "done":
    case "failed":
      call.status = data.answer === "done" ? "ok" : "error";
      return enter(call, "settled", seq);
  }
}

function finish(state: State, call: Call, event: Event<"call.finished">): void {
  close(state, call);
  if (call.kind === "wait") state.signals = state.signals.filter(({ seq }) => seq !== event.data.from);
  const parent = call.parent && state.calls[call.parent];
  if (parent) {
    parent.wokenBy = event.seq;
    parent.losses = 0;
  } else if (call.detached) {
    // The result of a cancelled call does not start a step. It enters the next request.
    state.pending.push({ seq: event.seq, kind: "note", mode: call.cancelled ? "held" : "join", isResult: true });
  } else if (call.ordered) {
    if (state.turn) state.turn.answer = event.seq;
  } else if (!call.follows) {
    state.lastTool = call.name;
    if (state.turn) countOutcome(state.turn, call, event.data);
  }
}

function close(state: State, call: Call): void {
  delete state.calls[call.id];
  if (call.recovery !== "replay") return;
  for (const nested of Object.values(state.calls)) if (nested.parent === call.id) close(state, nested);
}

function countOutcome({ spent, recent }: Turn, call: Call, data: { status: CallStatus; hash?: string }): void {
  spent.failures = data.status === "ok" ? 0 : spent.failures + 1;
  const fingerprint = `${call.hash}${data.hash ?? data.status}`;
  spent.repeats = recent.includes(fingerprint) ? spent.repeats + 1 : 0;
  if (recent.push(fingerprint) > RECENT_CALLS) recent.shift();
}
