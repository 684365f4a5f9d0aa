import { type Effect, record } from "./effects.ts";
import { type CallStatus, draft, type Recovery } from "./events.ts";
import type { Call } from "./state.ts";

/** A call that is lost this many times with no progress may be what kills the process. */
const MAX_LOST_ATTEMPTS = 3;

const LOSS_REASONS = {
  crash: "The process ended while the call was running",
  shutdown: "The process shut down while the call was running",
  timeout: "The call timed out",
  cancelled: "The call was interrupted",
  fault: "The call lost track of its effect",
};

/** The recovery table: what follows when the log shows that a call began, but not how it ended. */
export function recover(call: Call, now: number): Effect {
  const { recovery = "ask", loss } = call;
  // A fenced owner cannot write the log, but until the deadline it can still change the world.
  const mayOverlap = recovery === "retry" || recovery === "replay";
  if (loss?.busyUntil && loss.busyUntil > now && !mayOverlap) return { type: "alarm", at: loss.busyUntil, busy: true };
  if (call.cancelled && call.readOnly && recovery !== "replay") return finishCall(call, "cancelled");
  if (call.losses >= MAX_LOST_ATTEMPTS)
    return askPerson(call, `The call was lost ${call.losses} times, and may be the cause.`);

  switch (recovery) {
    case "retry":
      return call.cancelled ? finishCall(call, "unknown", loss?.from) : { type: "review", call };
    case "replay":
      return startCall(call, recovery);
    case "check":
      return record(draft("call.started", { call: call.id, recovery, checking: true }));
    case "report":
      return finishCall(call, "unknown", loss?.from);
    case "ask":
      return askPerson(call, unknownOutcomeReason(call));
  }
}

export function unknownOutcomeReason({ loss }: Call): string {
  return `${LOSS_REASONS[loss?.cause ?? "crash"]}, so it may or may not have taken effect.`;
}

export function startCall(call: Call, recovery: Recovery): Effect {
  return record(draft("call.started", { call: call.id, recovery }));
}

export function finishCall(call: Call, status: CallStatus, from?: number): Effect {
  return record(draft("call.finished", { call: call.id, status, from }));
}

function askPerson(call: Call, reason: string): Effect {
  return record(draft("wait.opened", { call: call.id, kind: "unknown-outcome", reason }));
}
