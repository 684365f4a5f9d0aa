import type { Draft } from "./events.ts";
import type { Call } from "./state.ts";

/** What should be in progress now. The driver starts missing effects, and drops those no longer listed. */
export type Effect =
  /** Append this event. */
  | { type: "record"; event: Draft }
  /** Log the next model request, after any screening, notes or compaction that it needs. */
  | { type: "prepare" }
  /** Send the logged request. */
  | { type: "ask"; request: number }
  /** Check the turn's answer, and end the turn or send the answer back. */
  | { type: "conclude"; answer: number }
  /** Check the call's input, guardrails and permissions, then start it. With `ahead`, only ask for its approval. */
  | { type: "review"; call: Call; ahead?: boolean }
  | { type: "run"; call: Call }
  /** Call the tool's recovery function. */
  | { type: "check"; call: Call }
  /** Run the guardrails on the call's result. */
  | { type: "inspect"; call: Call }
  /** Create the call's child session, or drive it until it is idle or waiting. */
  | { type: "child"; call: Call }
  /** Decide again at this time. Only a `busy` alarm keeps the process holding the session. */
  | { type: "alarm"; at: number; busy?: boolean };

export const record = (event: Draft): Effect => ({ type: "record", event });

export const isWork = (effect: Effect) => effect.type !== "alarm" || effect.busy === true;
