// A session as the protocols show it: turns made of items. Each protocol only gives these its own names.

import type { Part } from "../core/content.ts";
import type { Problem } from "../core/errors.ts";
import type { CallStatus, TurnStatus } from "../core/events.ts";
import type { Usage } from "../core/usage.ts";

export interface Turn {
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
}

export type Item = MessageItem | TextItem | CallItem | { kind: "compaction"; id: string };

export interface MessageItem {
  kind: "message";
  id: string;
  /** The id that its sender gave. */
  sentAs?: string;
  parts: Part[];
}

export interface TextItem {
  kind: "reply" | "reasoning";
  id: string;
  text: string;
}

export interface CallItem {
  kind: "call";
  id: string;
  tool: string;
  input: unknown;
  status: "waiting" | "running" | CallStatus;
  /** What it would do, if a person was asked. */
  preview?: string;
  result: Part[];
}

/** Every item that starts is completed, by its turn's end at the latest, and its completed form is the one that counts. */
export type Change = { turn: Turn; time: number } & (
  | { type: "turn.started" }
  | { type: "turn.ended" }
  | { type: "item.started" | "item.completed"; item: Item }
  | { type: "item.grew"; item: TextItem | CallItem; text: string }
  | { type: "item.allowed"; item: CallItem }
  | { type: "record"; namespace: string; value: unknown }
  | { type: "usage"; total: Usage; last: Usage }
  | { type: "notice"; text: string }
);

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

/** A call in words, with nothing left out, since a person may approve it on the strength of them. */
export function describeCall(tool: string, input: unknown): string {
  return (tool === "bash" && textField(input, "command")) || `${tool} ${JSON.stringify(input) ?? ""}`.trimEnd();
}
