import { type Part, text, textOf } from "../core/content.ts";
import { type Draft, draft } from "../core/events.ts";
import type { ContextState } from "../core/state.ts";
import instruction from "./compaction.md";
import type { Conversation } from "./conversation.ts";
import { cut } from "./render.ts";

const CHARACTERS_PER_TOKEN = 3.5;

export interface Load {
  conversation: Conversation;
  /** Of the instructions and tool definitions, in characters. */
  setupSize: number;
  context: ContextState;
  /** In tokens. */
  window: number;
}

/** Roughly how many tokens the next request would have. */
export function estimate({ conversation, setupSize }: Pick<Load, "conversation" | "setupSize">): number {
  let size = setupSize + conversation.size;
  for (const { parts, cap = Number.POSITIVE_INFINITY } of conversation.unadmitted.values()) {
    size += Math.min(textOf(parts).length, cap);
  }
  return Math.ceil(size / CHARACTERS_PER_TOKEN);
}

/** The event that must come before the next step for it to fit: a clearing, or the request for a summary. */
export function relieve(load: Load): Draft | undefined {
  const { conversation, context, window } = load;
  if (!context.compact && estimate(load) < window * 0.8) return undefined;
  const cap = Math.floor(window / 2);
  const all = [...conversation.entries, ...conversation.unadmitted.values()];
  if (estimate(load) > window * 0.9 && all.some((entry) => (entry.cap ?? Number.POSITIVE_INFINITY) > cap)) {
    return draft("context.replaced", { cause: "cleared", strip: conversation.entries.at(-2)?.seq ?? 0, drop: 0, cap });
  }
  if (conversation.entries.length > 1) return draft("model.requested", { purpose: "compaction" }, [text(instruction)]);
  return context.compact ? draft("context.replaced", { cause: "cleared", strip: 0, drop: 0 }) : undefined;
}

/** The event that puts a summary in place of the conversation. `seq` is the log's last, and `pending` must survive. */
export function compacted({ conversation, window }: Load, summary: Part[], seq: number, pending: number[]): Draft {
  const said = conversation.entries.flatMap((entry) => {
    if (entry.kind === "summary") return entry.parts.slice(0, 1);
    return entry.kind === "message" ? entry.parts : [];
  });
  const content = [text(cut(textOf(said), window / 2)), text("Summary of the work so far:"), ...summary];
  return draft("context.replaced", { cause: "compacted", keep: seq, from: Math.min(seq, ...pending) }, content);
}
