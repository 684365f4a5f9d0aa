import { PerdureError } from "../core/errors.ts";
import type { ContextState } from "../core/state.ts";
import type { Conversation } from "./conversation.ts";
import type { Entry, TextEntry } from "./entries.ts";
import { sizeOfEntry } from "./render.ts";
import { sum, TokenRate } from "./size.ts";

/** The space reserved for a reply with no output limit: a share of the window, up to a maximum in tokens. */
const REPLY_RESERVE = { share: 0.15, max: 32_000 };
/** How close a prompt may come to the size of one that overflowed. */
const BELOW_CEILING = 0.85;
/** With fewer bytes than this for its conversation, a session can do no work. */
const MIN_SPACE = 1000;

/** What the next request would contain, and the limits that it must fit. */
export interface PromptState {
  conversation: Conversation;
  context: ContextState;
  /** The size of the instructions and tool definitions, in bytes. */
  setupSize: number;
  /** The messages and notes that the next step admits. */
  incoming: TextEntry[];
  /** Notes that would be added again if removed, such as a project's instructions. They are never cut. */
  pinned: TextEntry[];
  /** In tokens. */
  window: number;
  maxOutputTokens?: number;
  /** The provider compacts by itself. */
  native?: boolean;
  /** The log's last event. */
  seq: number;
  /** The events that have yet to enter the prompt, which a compaction must keep. */
  pending: number[];
}

export const sizeOfAll = (entries: readonly Entry[]) => sum(entries, sizeOfEntry);

/** The size of the next step's request, in bytes. */
export const sizeOfRequest = ({ setupSize, conversation, incoming }: PromptState) =>
  setupSize + conversation.size + sizeOfAll(incoming);

/** The bytes that no clearing or compaction can free. */
export const fixedSize = ({ setupSize, pinned }: PromptState) => setupSize + sizeOfAll(pinned);

function promptTokens({ window, maxOutputTokens }: PromptState): number {
  const reply = Math.max(Math.min(window * REPLY_RESERVE.share, REPLY_RESERVE.max), maxOutputTokens ?? 0);
  return window - Math.min(reply, window / 2);
}

function spareBytes(state: PromptState): number {
  const { counted, ceiling = Number.POSITIVE_INFINITY } = state.context;
  const fixed = fixedSize(state);
  return Math.min(new TokenRate(counted).bytes(promptTokens(state)) - fixed, (ceiling - fixed) * BELOW_CEILING);
}

/** The bytes left for the conversation, after the fixed parts and the reply. */
export const conversationSpace = (state: PromptState) => Math.max(MIN_SPACE, spareBytes(state));

/**
 * Throws if no conversation could ever fit. If that only follows from the token rate of other text, the server decides.
 */
export function checkWindowFits(state: PromptState): void {
  if (spareBytes(state) >= MIN_SPACE) return;
  const { context, pinned, window, setupSize } = state;
  const fixed = fixedSize(state);
  if (!context.overflows && new TokenRate().tokens(fixed + MIN_SPACE) <= promptTokens(state)) return;

  const scale = new TokenRate(context.counted);
  const [largest] = pinned.toSorted((one, other) => sizeOfEntry(other) - sizeOfEntry(one));
  const remedy =
    largest && sizeOfEntry(largest) > setupSize / 2
      ? `Shorten the largest, which takes about ${scale.tokens(sizeOfEntry(largest))} (${largest.topic})`
      : "Give the agent fewer tools or shorter instructions";
  const named = Number.isFinite(window) && (context.window || !context.overflows) ? ` of ${window} tokens` : "";
  throw new PerdureError(
    "context-too-small",
    `The instructions, tools and standing notes take about ${scale.tokens(fixed)} tokens, which leaves no room to work ` +
      `in the model's context window${named}. ${remedy}, or use a model with a larger window.`,
  );
}
