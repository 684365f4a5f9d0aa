import type { Part } from "../core/content.ts";
import type { CallStatus, Replacement } from "../core/events.ts";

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
  /** As rendered, in bytes. */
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

export const isWork = (entry: Entry): entry is StepEntry | OrderEntry =>
  entry.kind === "step" || entry.kind === "order";

export function callsOf(entry: Entry): StepCall[] {
  if (entry.kind === "step") return entry.calls;
  return entry.kind === "order" ? [entry.call] : [];
}

/** A call that went wrong, or a command that ran and said that it failed. */
export function hasFailed({ result }: StepCall): boolean {
  return result?.status !== "ok" || result.parts.some((part) => part.type === "detail" && Object(part.value).exitCode);
}

/** What the model asks for in order to read an entry's own words back. */
export const idOf = (entry: Entry) => `e${entry.kind === "step" ? entry.seq : entry.first}`;

/** The entry as a clearing leaves it. */
export function worn<T extends Entry>(entry: T, { strip, drop, cap, capped }: Clearing): T {
  const changed = { ...entry };
  if (isWork(entry) && entry.seq < strip) changed.wear ??= "stripped";
  if (isWork(entry) && entry.seq < drop) changed.wear = "dropped";
  if (cap !== undefined && capped?.includes(entry.first)) changed.cap = Math.min(cap, entry.cap ?? cap);
  return changed.wear === entry.wear && changed.cap === entry.cap ? entry : { ...changed, size: undefined };
}

export type Clearing = Omit<Extract<Replacement, { cause: "cleared" }>, "cause">;

export interface StepCall {
  id: string;
  wireId?: string;
  name: string;
  input: Part[];
  result?: { status: CallStatus; parts: Part[]; cap?: number };
}
