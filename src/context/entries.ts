import type { Part } from "../core/content.ts";
import type { CallStatus, Replacement } from "../core/events.ts";

/** A piece of the conversation that is kept or removed whole. */
export type Entry = TextEntry | StepEntry | OrderEntry;

interface EntryBase {
  /** The event that put it in the prompt. A summary comes first, at 0. */
  seq: number;
  /** The oldest event that it is made from. */
  first: number;
  cleared?: "stripped" | "dropped";
  /** The most characters that each of its texts may have. */
  cap?: number;
  /** Its rendered size, in bytes. */
  size?: number;
}

export interface TextEntry extends EntryBase {
  kind: "message" | "note" | "summary";
  parts: Part[];
  topic?: string;
}

/** A reply, with its calls and their results. */
export interface StepEntry extends EntryBase {
  kind: "step";
  parts: Part[];
  calls: StepCall[];
}

/** A call that a person made, with no model. */
export interface OrderEntry extends EntryBase {
  kind: "order";
  call: StepCall;
}

export const isWork = (entry: Entry): entry is StepEntry | OrderEntry =>
  entry.kind === "step" || entry.kind === "order";

export function callsOf(entry: Entry): StepCall[] {
  if (entry.kind === "step") return entry.calls;
  return entry.kind === "order" ? [entry.call] : [];
}

/** The call failed, or it ran a command with a non-zero exit code. */
export function hasFailed({ result }: StepCall): boolean {
  return result?.status !== "ok" || result.parts.some((part) => part.type === "detail" && Object(part.value).exitCode);
}

/** The id that the model passes to `recall` to read the entry again. */
export const idOf = (entry: Entry) => `e${entry.kind === "step" ? entry.seq : entry.first}`;

export function applyClearing<T extends Entry>(entry: T, { strip, drop, cap, capped }: Clearing): T {
  const changed = { ...entry };
  if (isWork(entry) && entry.seq < strip) changed.cleared ??= "stripped";
  if (isWork(entry) && entry.seq < drop) changed.cleared = "dropped";
  if (cap !== undefined && capped?.includes(entry.first)) changed.cap = Math.min(cap, entry.cap ?? cap);
  return changed.cleared === entry.cleared && changed.cap === entry.cap ? entry : { ...changed, size: undefined };
}

export type Clearing = Omit<Extract<Replacement, { cause: "cleared" }>, "cause">;

export interface StepCall {
  id: string;
  wireId?: string;
  name: string;
  input: Part[];
  result?: { status: CallStatus; parts: Part[]; cap?: number };
}
