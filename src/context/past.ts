// All that a conversation ever held, in a form that can be searched and read, whatever has left the prompt since.

import { fullTextOf, type ImagePart, type Part } from "../core/content.ts";
import type { Event } from "../core/events.ts";
import { Conversation } from "./conversation.ts";
import { callsOf, idOf } from "./entries.ts";

export interface Memento {
  /** As stubs and outlines name it. */
  id: string;
  /** The tool's name, or who spoke. */
  source: string;
  text: string;
  images: ImagePart[];
}

const SPEAKERS = { message: "the user", note: "the runtime", summary: "a summary", step: "you" };

/** It goes through the projection, so what a guardrail withheld or an undo took back stays out of reach. */
export function pastOf(events: readonly Event[]): Memento[] {
  const unworn = events.filter(({ type, data }) => type !== "context.replaced" || data.cause === "rewound");
  const summaries = events.filter(({ type, data }) => type === "context.replaced" && data.cause === "compacted");
  const said = Conversation.of(unworn).entries.flatMap((entry) => {
    const calls = callsOf(entry).map(({ id, name, input, result }) =>
      memento(id, name, [...input, ...(result?.parts ?? [])]),
    );
    return entry.kind === "order" ? calls : [memento(idOf(entry), SPEAKERS[entry.kind], entry.parts), ...calls];
  });
  // Only the summary that is in the prompt can have been cut there.
  const last = summaries.at(-1);
  const stands =
    last &&
    !events.some(({ seq, type, data }) => seq > last.seq && type === "context.replaced" && data.cause === "rewound");
  return stands ? [memento(`e${last.seq}`, SPEAKERS.summary, last.content ?? []), ...said] : said;
}

function memento(id: string, source: string, parts: Part[]): Memento {
  const words = parts.map((part) => (part.type === "reasoning" ? ({ type: "text", text: part.text } as const) : part));
  return { id, source, text: fullTextOf(words), images: parts.filter((part) => part.type === "image") };
}
