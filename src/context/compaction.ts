// What stands in for a conversation: the user's own words, and a summary or an outline of the work.

import { type Part, text, textOf } from "../core/content.ts";
import { type Draft, draft } from "../core/events.ts";
import type { ContextState } from "../core/state.ts";
import instruction from "./compaction.md";
import { callsOf, type Entry, hasFailed, idOf, isWork, type StepCall } from "./entries.ts";
import { type Load, roomOf, sizeOfAll } from "./load.ts";
import { cut } from "./render.ts";
import { bytesOf, sizeOfParts, sum } from "./size.ts";

const MAX_TRIES = 3;
/** Shares of the room for the conversation. Together they leave a quarter of it before relief begins again. */
const SHARE = { said: 0.25, summary: 0.25, recent: 0.1 };
/** A long window is no reason for a long outline. */
const MAX_OUTLINE = 12_000;
/** Beside a call, fewer characters than this only announce it. */
const ANNOUNCEMENT = 200;
/** A message is left out, rather than cut to fewer characters than this. */
const SHORTEST_MESSAGE = 300;

const AGAIN = "Your last answer was not a whole summary. Answer in plain text, in under 400 words.";
const HEADING = "The earlier conversation was compacted.";
const OUTLINE = "The latest calls, in outline:";

export const REQUEST_SIZE = bytesOf(instruction + AGAIN) + 100;

export const isOutOfTries = ({ failedSummaries = 0 }: ContextState) => failedSummaries >= MAX_TRIES;

/** Whether anything was done since the last compaction. If not, another could only summarise a summary. */
export function hasNewWork(entries: Entry[]): boolean {
  const since = entries[0]?.kind === "summary" ? entries[0].first : 0;
  return entries.some((entry) => isWork(entry) && entry.seq > since);
}

/** With no words, it asks for the provider's own compaction. A later try asks for text, and offers no tools. */
export function askForSummary({ context, native }: Load): Draft {
  if (!context.failedSummaries) {
    return draft("model.requested", { purpose: "compaction" }, native ? undefined : [text(instruction.trim())]);
  }
  return draft("model.requested", { purpose: "compaction", allowed: [] }, [text(`${instruction}\n${AGAIN}`)]);
}

interface Answer {
  parts: Part[];
  calls: unknown[];
  cut?: boolean;
}

/** The compaction that a model's answer makes, unless that is no summary. One that was cut counts at a second try. */
export function summarised(load: Load, { parts, calls, cut: wasCut }: Answer): Draft | undefined {
  const summary = textOf(parts).trim();
  if (summary.length < (calls.length ? ANNOUNCEMENT : 1) || (wasCut && !load.context.failedSummaries)) return undefined;
  const room = roomOf(load);
  const account = wasCut ? `${summary}\n[The summary ends early.]\n\n${outline(load, room * SHARE.recent)}` : summary;
  return compacted(load, account, recentWork(load));
}

/** The provider's items stand for everything. The outline is for another model, which cannot read them. */
export function compactedByProvider(load: Load, { parts }: Answer): Draft | undefined {
  const items = parts.filter(({ type }) => type === "opaque");
  return items.length ? compacted(load, fromTheLog(load), [], items) : undefined;
}

/** A compaction that needs no model, and so cannot fail. */
export const outlined = (load: Load) => compacted(load, fromTheLog(load), recentWork(load));

function compacted(load: Load, account: string, kept: Entry[], items: Part[] = []): Draft {
  const { conversation, seq, pending } = load;
  const room = roomOf(load);
  const gone = conversation.entries.filter((entry) => !kept.includes(entry));
  const said = fitMessages(gone.flatMap(messagesIn), room * SHARE.said);
  const content = [...[HEADING, ...said, fitText(account, room * SHARE.summary)].map(text), ...items];
  const from = Math.min(seq, ...pending, ...kept.map(({ first }) => first));
  return draft("context.replaced", { cause: "compacted", keep: kept[0]?.seq ?? seq + 1, from }, content);
}

/** The last few steps stay as they are, unless a person asked for the room. */
function recentWork(load: Load): Entry[] {
  const { conversation, context } = load;
  if (context.compact || !hasNewWork(conversation.entries)) return [];
  const entries = conversation.current;
  let budget = roomOf(load) * SHARE.recent;
  const start = entries.findLastIndex((entry) => {
    budget -= sizeOfAll([entry]);
    return budget < 0 || entry.kind === "summary";
  });
  const recent = entries.slice(start + 1);
  const first = recent.findIndex(isWork);
  return first < 0 ? [] : recent.slice(first);
}

/** A summary's texts are its heading, each of the user's messages, and its account of the work. */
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

/** The longest messages are cut first. If that is not enough, those in the middle go: the first sets the task. */
function fitMessages(messages: string[], budget: number): string[] {
  const sizeOfText = (words: string) => sizeOfParts([text(words)]);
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

function fitText(words: string, budget: number): string {
  const size = sizeOfParts([text(words)]);
  return size <= budget ? words : cut(words, Math.floor((words.length * budget) / size));
}

/** The last account of the work, and an outline of what followed it. */
function fromTheLog(load: Load): string {
  const [first] = load.conversation.entries;
  const budget = Math.min(roomOf(load) * SHARE.summary, MAX_OUTLINE);
  const earlier = first?.kind === "summary" ? (textsOf(first.parts).at(-1)?.split(OUTLINE)[0] ?? "").trim() : "";
  const kept = fitText(earlier, budget / 2);
  return `${kept}\n\n${outline(load, budget - bytesOf(kept))}`.trim();
}

function outline({ conversation }: Load, budget: number): string {
  const lines = conversation.entries.flatMap((entry) => {
    const words = entry.kind === "step" ? brief(textOf(entry.parts), 200) : "";
    return [...(words ? [`${idOf(entry)} You said: ${words}`] : []), ...callsOf(entry).map(lineOf)];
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

const brief = (words: string, limit: number) => cut(words, limit).replace(/\s+/g, " ").trim();
