// A session as people see it: turns made of items. Each view and protocol only gives these its own form.

import type { Part, Source } from "../core/content.ts";
import type { Problem } from "../core/errors.ts";
import type { Answer, CallKind, CallStatus, Delta, TurnStatus, Waiting } from "../core/events.ts";
import type { Usage } from "../core/usage.ts";

export interface TranscriptTurn {
  /** The id of the message that began it, so that a sender knows it beforehand. */
  id: string;
  status: "running" | TurnStatus;
  items: Item[];
  startedAt: number;
  endedAt?: number;
  /** How many replies the session had had by its end. */
  steps: number;
  answer: string;
  output?: unknown;
  error?: Problem & { retryable?: true };
  /** It is one call that a program made for its own ends, and the model is not told of it. */
  quiet?: true;
}

/** One thing in a conversation. */
export type Item = MessageItem | StepItem | TextItem | CallItem | NoteItem | NoticeItem;

interface ItemBase {
  id: string;
  /** The id of its turn, unless it came between turns or has yet to start. */
  turn?: string;
}

/** It is placed where the model read it, which may be later than it was sent. */
export interface MessageItem extends ItemBase {
  kind: "message";
  /** The id that its sender gave. */
  sentAs?: string;
  by?: string;
  parts: Part[];
  /** The model has not read it yet: it waits for the next step, or for a turn of its own. */
  queued?: "step" | "turn";
  /** It is the input of a call with no model, which follows. */
  order?: { tool: string; quiet?: true };
}

/** One request to the model. It completes after its reply and its calls. */
export interface StepItem extends ItemBase {
  kind: "step";
  /** The `seq` of the request. */
  request: number;
  purpose: "step" | "compaction";
  /** Absent while there is no reply. */
  usage?: Usage;
}

/** What the model writes. An `input` is the JSON of a call to `tool`, and exists only while it is streamed. */
export interface TextItem extends ItemBase {
  kind: "reply" | "reasoning" | "input";
  text: string;
  tool?: string;
  sources?: Source[];
  /** The model meant it as the turn's answer. */
  final?: true;
  interrupted?: true;
  /** A guardrail rewrote it, and a later reply stands in its place. */
  replaced?: true;
}

export interface CallItem extends ItemBase {
  kind: "call";
  callKind: CallKind;
  tool: string;
  /** As it runs, after any guardrail or approver has changed it. */
  input: unknown;
  status: "waiting" | "running" | CallStatus;
  /** The id of the `input` item that came before it, if a model made it. */
  draft?: string;
  /** The call whose code made it, or whose outcome asked for it. */
  parent?: string;
  follows?: string;
  /** What it would do, if a person was asked. */
  preview?: string;
  asks: Ask[];
  /** Its latest attempt ended with no outcome, its effect is being checked, or a check found none. */
  recovery?: "lost" | "checking" | "not-done";
  /** It runs in the background while the model continues. */
  background?: true;
  /** The end of what it has printed, while it runs. */
  output?: string;
  /** Its subagent, with the items that a follower has seen of that. */
  child?: { session: string; items: Item[] };
  /** As the model gets it, after any guardrail. */
  result: Part[];
  endedAt?: number;
}

/** What a person was asked about a call, and who answered how. */
export interface Ask extends Pick<Waiting, "id" | "kind" | "reason"> {
  answer?: Answer;
  by?: string;
  scope?: "session";
  /** Nobody answered in time. */
  expired?: true;
  /** The approver changed the call's input. */
  edited?: true;
  /** The reason for a denial, or the answer to a question. */
  text?: string;
}

/** A note from the runtime to the model. */
export interface NoteItem extends ItemBase {
  kind: "note";
  topic?: string;
  text: string;
}

/** Something that happened to the session, described for people. */
export interface NoticeItem extends ItemBase {
  kind: "notice";
  code:
    | Exclude<TurnStatus, "completed">
    | ("crash" | "forked" | "signal" | "blocked" | "rewritten" | "cut")
    | ("overflowed" | "cleared" | "compacted" | "rewound");
  level: "info" | "warning" | "error";
  text: string;
  /** The original of a fork. */
  session?: string;
}

/** A call is `allowed` when it begins to run after a person was asked. */
export type CallChange = "running" | "allowed" | "asked" | "answered" | "recovery";

/** Every item that starts is completed, by its turn's end at the latest, and its completed form is the one that counts. */
export type Update = { turn?: TranscriptTurn; time: number } & (
  | { type: "turn.started" | "turn.ended"; turn: TranscriptTurn }
  | { type: "item.started" | "item.completed"; item: Item }
  | { type: "item.grew"; item: TextItem | CallItem; text: string }
  | { type: "item.updated"; item: CallItem; news: CallChange }
  | { type: "child"; session: string; change: Update }
  | { type: "record"; namespace: string; value: unknown }
  | { type: "usage"; total: Usage; last: Usage }
  // The reply so far is void.
  | { type: "reset" }
  // A transient notice, such as a retry, that no item keeps.
  | ({ type: "notice" } & Omit<Delta & { kind: "notice" }, "type" | "kind">)
);

/** An update within a turn, which is all that the protocols tell of. */
export type Change = Update & { turn: TranscriptTurn };

/** A call that is neither a workflow's wait nor a question of the runtime's own. */
export const isAction = ({ callKind, follows }: CallItem) => callKind !== "wait" && !follows;

/** The code of a command that failed. Its call is `ok` all the same, since the command ran. */
export const exitCodeOf = (item: CallItem): number | undefined =>
  Object(detailOf(item, "command")).exitCode || undefined;

/** A field of a call's input. The model wrote that, so it may have any shape. */
export function textField(input: unknown, name: string): string | undefined {
  const value: unknown = Object(input)[name];
  return typeof value === "string" ? value : undefined;
}

/** What a tool's result holds for interfaces, such as a diff. */
export function detailOf({ result }: CallItem, kind: string): unknown {
  return result.flatMap((part) => (part.type === "detail" && part.kind === kind ? [part.value] : []))[0];
}

/** The file that one of the coding agent's calls changes. */
export const changedPath = ({ tool, input }: Pick<CallItem, "tool" | "input">) =>
  tool === "write" || tool === "edit" ? textField(input, "path") : undefined;

/** A compensation is logged under the name of its step, or the id of its tool call, so it would pass for a repeat. */
export const callName = ({ callKind, tool }: CallItem): string =>
  callKind === "undo" ? `take back ${/^c\d+$/.test(tool) ? "a call" : tool}` : tool;

/** A call as text, with nothing left out, since a person may approve it on that basis. */
export function describeCall(tool: string, input: unknown): string {
  return (tool === "bash" && textField(input, "command")) || `${tool} ${JSON.stringify(input) ?? ""}`.trimEnd();
}
