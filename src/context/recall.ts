// Everything that a conversation ever held, for the `recall` tool, including what has since left the prompt.

import { fullTextOf, type ImagePart, type Part } from "../core/content.ts";
import type { Event } from "../core/events.ts";
import { Conversation } from "./conversation.ts";
import { callsOf, idOf } from "./entries.ts";

export interface RecallItem {
  /** The id shown in stubs and outlines. */
  id: string;
  /** The tool's name, or who spoke. */
  source: string;
  text: string;
  images: ImagePart[];
}

const SPEAKERS = { message: "the user", note: "the runtime", summary: "a summary", step: "you" };

/** Uses the projection, so that what a guardrail withheld or an undo removed cannot be recalled. */
export function recallItems(events: readonly Event[]): RecallItem[] {
  const uncleared = events.filter(({ type, data }) => type !== "context.replaced" || data.cause === "rewound");
  const summaries = events.filter(({ type, data }) => type === "context.replaced" && data.cause === "compacted");
  const items = Conversation.of(uncleared).entries.flatMap((entry) => {
    const calls = callsOf(entry).map(({ id, name, input, result }) =>
      recallItem(id, name, [...input, ...(result?.parts ?? [])]),
    );
    return entry.kind === "order" ? calls : [recallItem(idOf(entry), SPEAKERS[entry.kind], entry.parts), ...calls];
  });
  // Only the summary that is in the prompt can have been cut there.
  const last = summaries.at(-1);
  const isCurrent =
    last &&
    !events.some(({ seq, type, data }) => seq > last.seq && type === "context.replaced" && data.cause === "rewound");
  return isCurrent ? [recallItem(`e${last.seq}`, SPEAKERS.summary, last.content ?? []), ...items] : items;
}

function recallItem(id: string, source: string, parts: Part[]): RecallItem {
  const text = parts.map((part) => (part.type === "reasoning" ? ({ type: "text", text: part.text } as const) : part));
  return { id, source, text: fullTextOf(text), images: parts.filter((part) => part.type === "image") };
}
