import type { Draft } from "./events.ts";
import type { Call } from "./state.ts";

/** What should be under way now. The driver starts those that are not, and drops those no longer listed. */
export type Effect =
  /** Append this event. */
  | { type: "record"; event: Draft }
  /** Log the next model request, with what must come before it. */
  | { type: "prepare" }
  /** Send the logged request. */
  | { type: "ask"; request: number }
  /** Check the turn's answer, and end the turn or send the answer back. */
  | { type: "conclude"; answer: number }
  /** Take the call through the gateway, up to its start. `ahead` of its turn, only to ask for its approval. */
  | { type: "review"; call: Call; ahead?: boolean }
  | { type: "run"; call: Call }
  /** Call the tool's recovery function. */
  | { type: "check"; call: Call }
  /** Show the call's outcome to the guardrails. */
  | { type: "inspect"; call: Call }
  /** Create the call's child session, or drive it until it rests. */
  | { type: "child"; call: Call }
  /** Decide again at this time. Unless it is `busy`, an alarm does not keep a process with the session. */
  | { type: "alarm"; at: number; busy?: boolean };

export const record = (event: Draft): Effect => ({ type: "record", event });

export const isWork = (effect: Effect) => effect.type !== "alarm" || effect.busy === true;
