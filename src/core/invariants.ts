import type { Draft } from "./events.ts";
import type { Call, State } from "./state.ts";

/**
 * Says why an event cannot follow this state, if it cannot. Only a bug gets here, and the log is append-only, so the
 * event is refused before it is stored and before the effect that it would start.
 */
export function violation(state: State, { type, data }: Draft): string | undefined {
  switch (type) {
    case "turn.started":
      return state.turn && "a turn is open";
    case "turn.ended":
      if (!state.turn) return "no turn is open";
      return data.status === "completed" && Object.keys(state.calls).length ? "a call is open" : undefined;
    case "model.requested":
      if (state.request) return "the last request has no reply";
      return data.purpose === "step" && !state.turn ? "no turn is open" : undefined;
    case "model.replied":
      return state.request ? undefined : "no request is open";
    case "call.requested":
      return data.parent && !state.calls[data.parent] ? "its parent is not open" : undefined;
  }
  if (!("call" in data)) return undefined;
  const call = state.calls[data.call];
  if (!call) return `the call ${data.call} is not open`;
  if (type === "call.started" && !mayStart(call, data.checking)) return `the call ${call.id} could take effect twice`;
  return undefined;
}

/** An attempt follows another only if that one failed cleanly, was found to have done nothing, or is safe to repeat. */
function mayStart({ phase, recovery, wait }: Call, checking = false): boolean {
  switch (phase) {
    case "requested":
    case "parked":
      return true;
    case "waiting":
      return wait?.failures !== undefined;
    case "lost":
      return checking || recovery === "retry" || recovery === "replay";
    default:
      return false;
  }
}
