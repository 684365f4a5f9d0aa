import type { Part } from "../core/content.ts";
import type { CallStatus } from "../core/events.ts";

/** A piece of the conversation that is kept or removed whole. */
export type Entry = WordsEntry | StepEntry | OrderEntry;

interface Placed {
  /** The event that put it in the prompt. A summary stands before all, at 0. */
  seq: number;
  /** The oldest event that it is made from. */
  first: number;
  wear?: "stripped" | "dropped";
  /** The most characters that each of its texts may have. */
  cap?: number;
  /** As rendered, in characters. */
  size?: number;
}

export interface WordsEntry extends Placed {
  kind: "message" | "note" | "summary";
  parts: Part[];
  topic?: string;
}

/** A reply, with its calls and their results. */
export interface StepEntry extends Placed {
  kind: "step";
  parts: Part[];
  calls: StepCall[];
}

/** A call that a person made, with no model. */
export interface OrderEntry extends Placed {
  kind: "order";
  call: StepCall;
}

export interface StepCall {
  id: string;
  wireId?: string;
  name: string;
  input: Part[];
  result?: { status: CallStatus; parts: Part[]; cap?: number };
}
