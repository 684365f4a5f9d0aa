// Compaction replaces a conversation with the user's own messages, and a summary or an outline of the work.

import { type Part, text, textOf } from "../core/content.ts";
import { type Draft, draft } from "../core/events.ts";
import type { ContextState } from "../core/state.ts";
import instruction from "./compaction.md";
import { callsOf, type Entry, hasFailed, idOf, isWork, type StepCall } from "./entries.ts";
import { conversationSpace, type PromptState, sizeOfAll } from "./prompt-state.ts";
import { cut } from "./render.ts";
import { bytesOf, sizeOfParts, sum } from "./size.ts";

const MAX_TRIES = 3;
/** Shares of the space for the conversation. Together they leave a quarter of it free before the next reduction. */
const SHARE = { userMessages: 0.25, summary: 0.25, recent: 0.1 };
/** In bytes, however large the window is. */
const MAX_OUTLINE = 12_000;
/** If the reply also has tool calls, a shorter text is only a preamble, not a summary. */
const MIN_SUMMARY_WITH_CALLS = 200;
/** A message is left out, rather than cut to fewer characters than this. */
const SHORTEST_MESSAGE = 300;

const RETRY_INSTRUCTION = "Your last answer was not a whole summary. Answer in plain text, in under 400 words.";
const HEADING = "The earlier conversation was compacted.";
const OUTLINE = "The latest calls, in outline:";

export const REQUEST_SIZE = bytesOf(instruction + RETRY_INSTRUCTION) + 100;

export const isOutOfTries = ({ failedSummaries = 0 }: ContextState) => failedSummaries >= MAX_TRIES;

/** Whether any work was done since the last compaction. If not, another would only summarise the summary. */
export function hasNewWork(entries: Entry[]): boolean {
  const since = entries[0]?.kind === "summary" ? entries[0].first : 0;
  return entries.some((entry) => isWork(entry) && entry.seq > since);
}

/** A request with no content asks for the provider's own compaction. A retry asks for text, and allows no tools. */
export function askForSummary({ context, native }: PromptState): Draft {
  if (!context.failedSummaries) {
    return draft("model.requested", { purpose: "compaction" }, native ? undefined : [text(instruction.trim())]);
  }
  return draft("model.requested", { purpose: "compaction", allowed: [] }, [
    text(`${instruction}\n${RETRY_INSTRUCTION}`),
  ]);
}

interface SummaryReply {
  parts: Part[];
  calls: unknown[];
  cut?: boolean;
}

/**
 * The compaction for a model's reply, or undefined if that is not a summary. A truncated one is accepted only on a
 * retry.
 */
export function compactWithSummary(state: PromptState, { parts, calls, cut: wasCut }: SummaryReply): Draft | undefined {
  const summary = textOf(parts).trim();
  if (summary.length < (calls.length ? MIN_SUMMARY_WITH_CALLS : 1) || (wasCut && !state.context.failedSummaries))
    return undefined;
  const room = conversationSpace(state);
  const account = wasCut ? `${summary}\n[The summary ends early.]\n\n${outline(state, room * SHARE.recent)}` : summary;
  return compactionEvent(state, account, recentWork(state));
}

/** The provider's items replace everything. The outline is for a later model, which cannot read them. */
export function compactWithProviderItems(state: PromptState, { parts }: SummaryReply): Draft | undefined {
  const items = parts.filter(({ type }) => type === "opaque");
  return items.length ? compactionEvent(state, outlineFromLog(state), [], items) : undefined;
}

/** A compaction that needs no model, and so cannot fail. */
export const compactWithOutline = (state: PromptState) =>
  compactionEvent(state, outlineFromLog(state), recentWork(state));

function compactionEvent(state: PromptState, summary: string, kept: Entry[], items: Part[] = []): Draft {
  const { conversation, seq, pending } = state;
  const room = conversationSpace(state);
  const removed = conversation.entries.filter((entry) => !kept.includes(entry));
  const userMessages = fitMessages(removed.flatMap(messagesIn), room * SHARE.userMessages);
  const content = [...[HEADING, ...userMessages, fitText(summary, room * SHARE.summary)].map(text), ...items];
  const from = Math.min(seq, ...pending, ...kept.map(({ first }) => first));
  return draft("context.replaced", { cause: "compacted", keep: kept[0]?.seq ?? seq + 1, from }, content);
}

/** The last few steps are kept as they are, unless a person asked for the compaction. */
function recentWork(state: PromptState): Entry[] {
  const { conversation, context } = state;
  if (context.compact || !hasNewWork(conversation.entries)) return [];
  const entries = conversation.current;
  let budget = conversationSpace(state) * SHARE.recent;
  const start = entries.findLastIndex((entry) => {
    budget -= sizeOfAll([entry]);
    return budget < 0 || entry.kind === "summary";
  });
  const recent = entries.slice(start + 1);
  const first = recent.findIndex(isWork);
  return first < 0 ? [] : recent.slice(first);
}

/** A summary's text parts are its heading, each of the user's messages, and the summary of the work. */
const textsOf = (parts: Part[]) => parts.flatMap((part) => (part.type === "text" ? [part.text] : []));

function messagesIn(entry: Entry): string[] {
  if (entry.kind === "summary") return textsOf(entry.parts).slice(1, -1);
  if (entry.kind !== "message") return [];
  const images = entry.parts.some(({ type }) => type === "image") ? "\n[images removed]" : "";
  const files = entry.parts
    .map((part) => (part.type === "file" ? `\n[file ${JSON.stringify(part.name ?? "")} removed]` : ""))
    .join("");
  return [`<user-message id="${idOf(entry)}">\n${textOf(entry.parts)}${files}${images}\n</user-message>`];
}

/**
 * Cuts the longest messages first. If that is not enough, drops those in the middle, since the first states the task.
 */
function fitMessages(messages: string[], budget: number): string[] {
  const sizeOfText = (message: string) => sizeOfParts([text(message)]);
  let cap = Math.max(budget, SHORTEST_MESSAGE);
  let fitted = messages.map((message) => cut(message, Math.floor(cap)));
  while (sum(fitted, sizeOfText) > budget && cap > SHORTEST_MESSAGE) {
    cap = Math.max(cap * 0.8, SHORTEST_MESSAGE);
    fitted = messages.map((message) => cut(message, Math.floor(cap)));
  }
  let excess = sum(fitted, sizeOfText) - budget;
  let end = 1;
  while (excess > 0 && end < fitted.length - 1) excess -= sizeOfText(fitted[end++] ?? "");
  return end > 1 ? fitted.toSpliced(1, end - 1, "[Some messages are left out here.]") : fitted;
}

function fitText(message: string, budget: number): string {
  const size = sizeOfParts([text(message)]);
  return size <= budget ? message : cut(message, Math.floor((message.length * budget) / size));
}

/** The previous summary, and an outline of what followed it. */
function outlineFromLog(state: PromptState): string {
  const [first] = state.conversation.entries;
  const budget = Math.min(conversationSpace(state) * SHARE.summary, MAX_OUTLINE);
  const earlier = first?.kind === "summary" ? (textsOf(first.parts).at(-1)?.split(OUTLINE)[0] ?? "").trim() : "";
  const kept = fitText(earlier, budget / 2);
  return `${kept}\n\n${outline(state, budget - bytesOf(kept))}`.trim();
}

function outline({ conversation }: PromptState, budget: number): string {
  const lines = conversation.entries.flatMap((entry) => {
    const text = entry.kind === "step" ? brief(textOf(entry.parts), 200) : "";
    return [...(text ? [`${idOf(entry)} You said: ${text}`] : []), ...callsOf(entry).map(lineOf)];
  });
  let left = Math.min(budget, MAX_OUTLINE) - OUTLINE.length;
  const start = lines.findLastIndex((line) => {
    left -= bytesOf(line) + 2;
    return left < 0;
  });
  return [OUTLINE, ...lines.slice(start + 1)].join("\n");
}

function lineOf(call: StepCall): string {
  const result = textOf(call.result?.parts);
  const outcome = hasFailed(call) ? `failed: ${brief(result, 300)}` : `gave: ${brief(result, 80)}`;
  return `${call.id} ${brief(call.name, 64)} ${brief(textOf(call.input), 120)} ${outcome}`;
}

const brief = (text: string, limit: number) => cut(text, limit).replace(/\s+/g, " ").trim();
