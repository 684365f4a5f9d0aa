import { PerdureError } from "../core/errors.ts";
import type { ContextState } from "../core/state.ts";
import type { Conversation } from "./conversation.ts";
import type { Entry, WordsEntry } from "./entries.ts";
import { sizeOfEntry } from "./render.ts";
import { Scale, sum } from "./size.ts";

/** What is kept for a reply whose length nobody has limited: a share of the window, up to so many tokens. */
const REPLY_ROOM = { share: 0.15, most: 32_000 };
/** How near a prompt may come to the size of one that was refused. */
const BELOW_CEILING = 0.85;
/** With fewer bytes than this for its conversation, a session can do no work. */
const LEAST_ROOM = 1000;

/** What the next request would hold, and how much it may. */
export interface Load {
  conversation: Conversation;
  context: ContextState;
  /** Of the instructions and tool definitions, in bytes. */
  setupSize: number;
  /** The messages and notes that the next step admits. */
  arriving: WordsEntry[];
  /** Notes that would come back if they were removed, such as a project's instructions. They are never cut. */
  standing: WordsEntry[];
  /** In tokens. */
  window: number;
  maxOutputTokens?: number;
  /** The provider compacts by itself. */
  native?: boolean;
  /** The log's last event. */
  seq: number;
  /** The events that have yet to enter the prompt, and that a compaction must not leave behind. */
  pending: number[];
}

export const sizeOfAll = (entries: readonly Entry[]) => sum(entries, sizeOfEntry);

/** Of the next step's request, in bytes. */
export const sizeOfRequest = ({ setupSize, conversation, arriving }: Load) =>
  setupSize + conversation.size + sizeOfAll(arriving);

/** The bytes that no clearing or compaction can free. */
export const fixedSize = ({ setupSize, standing }: Load) => setupSize + sizeOfAll(standing);

function promptTokens({ window, maxOutputTokens }: Load): number {
  const reply = Math.max(Math.min(window * REPLY_ROOM.share, REPLY_ROOM.most), maxOutputTokens ?? 0);
  return window - Math.min(reply, window / 2);
}

function spare(load: Load): number {
  const { counted, ceiling = Number.POSITIVE_INFINITY } = load.context;
  const fixed = fixedSize(load);
  return Math.min(new Scale(counted).bytes(promptTokens(load)) - fixed, (ceiling - fixed) * BELOW_CEILING);
}

/** The bytes that are left for the conversation, beside what is fixed and the reply. */
export const roomOf = (load: Load) => Math.max(LEAST_ROOM, spare(load));

/** Throws if no conversation could ever fit. Where that rests on a count of other text, the server has the last word. */
export function checkRoom(load: Load): void {
  if (spare(load) >= LEAST_ROOM) return;
  const { context, standing, window, setupSize } = load;
  const fixed = fixedSize(load);
  if (!context.overflows && new Scale().tokens(fixed + LEAST_ROOM) <= promptTokens(load)) return;

  const scale = new Scale(context.counted);
  const [largest] = standing.toSorted((one, other) => sizeOfEntry(other) - sizeOfEntry(one));
  const culprit =
    largest && sizeOfEntry(largest) > setupSize / 2
      ? `Shorten the largest, which takes about ${scale.tokens(sizeOfEntry(largest))} (${largest.topic})`
      : "Give the agent fewer tools or shorter instructions";
  const named = Number.isFinite(window) && (context.window || !context.overflows) ? ` of ${window} tokens` : "";
  throw new PerdureError(
    "context-too-small",
    `The instructions, tools and standing notes take about ${scale.tokens(fixed)} tokens, which leaves no room to work ` +
      `in the model's context window${named}. ${culprit}, or use a model with a larger window.`,
  );
}
