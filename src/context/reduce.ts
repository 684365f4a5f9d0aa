// Keeps the prompt within the window: cap, strip, drop, then compact. Each invalidates the cached prefix, so it is used
// only when it frees enough for many steps. Each also shrinks the prompt, so they cannot loop.

import { type Draft, draft } from "../core/events.ts";
import { askForSummary, compactWithOutline, hasNewWork, isOutOfTries, REQUEST_SIZE } from "./compaction.ts";
import { applyClearing, type Clearing, type Entry, isWork } from "./entries.ts";
import {
  checkWindowFits,
  conversationSpace,
  fixedSize,
  type PromptState,
  sizeOfAll,
  sizeOfRequest,
} from "./prompt-state.ts";

// These thresholds are shares of the space for the conversation.
/** Reduction starts here. The remainder is for an unexpectedly large step, and for the summary request. */
const FULL = 0.85;
/**
 * A clearing is also tried at `early`. It is only worth the cache miss if it gets down to `target`, plus a last step of
 * up to the same size. The latest steps stay whole, up to `recent`.
 */
const NARROW = { early: FULL, target: 0.3, recent: 0.12 };
/** In a large window, reading old results from the cache at every step costs more than one miss that clears them. */
const WIDE = { early: 0.55, target: 0.15, recent: 0.06 };
/** More than this in one message, or in one step's results, is cut before anything older is touched. */
const OVERSIZED = 0.7;
/** What a step is cut to. */
const HALF = 0.5;

/** In bytes: about 80,000 tokens. */
const WIDE_SPACE = 320_000;

const NO_CLEARING: Clearing = { strip: 0, drop: 0 };

const clear = (clearing: Clearing) => draft("context.replaced", { cause: "cleared", ...clearing });

/**
 * The event that must come before the next step, if any: a clearing, the request for a summary, or a compaction that
 * needs no model.
 */
export function reduceContext(state: PromptState): Draft | undefined {
  checkWindowFits(state);
  const { conversation, context, incoming } = state;
  const space = conversationSpace(state);
  const summarisable = hasNewWork(conversation.entries);
  if (context.compact) return summarisable ? summarise(state) : clear(NO_CLEARING);
  const used = sizeOfRequest(state) - fixedSize(state);
  const { early, target: share, recent } = space < WIDE_SPACE ? NARROW : WIDE;
  const full = used > space * FULL;
  // Trying costs as much as rendering the conversation, so an early try is only made by the step that crosses the
  // threshold.
  if (!full && (used <= space * early || used - sizeOfLatest(state) > space * early)) return undefined;

  const entries = withoutPinned(state, [...conversation.current, ...incoming]);
  const target = space * share + Math.min(space * share, sizeOfAll(entries.filter(isWork).slice(-1)));
  const clearing = (full ? cutLatest(entries, space) : undefined) ?? clearOld(entries, space * recent, target);
  if (clearing) return clear(clearing);
  if (!full) return undefined;
  if (summarisable) return summarise(state);

  // Only a summary and unanswered messages are left. They stay whole for as long as they fit.
  if (used <= space) return undefined;
  const last = cutToFit(entries, entries, NO_CLEARING, space * OVERSIZED);
  if (last) return clear(last);
  return conversation.entries.some(({ kind }) => kind !== "summary") ? compactWithOutline(state) : undefined;
}

function withoutPinned({ pinned }: PromptState, entries: Entry[]): Entry[] {
  return entries.filter((entry) => !pinned.some((note) => note === entry));
}

/** The size of what was added since the last request. */
function sizeOfLatest({ conversation: { entries }, incoming }: PromptState): number {
  return sizeOfAll([...entries.slice(Math.max(0, entries.findLastIndex(isWork))), ...incoming]);
}

const sizeAfter = (entries: Entry[], clearing: Clearing) =>
  sizeOfAll(entries.map((entry) => applyClearing(entry, clearing)));

/** Cuts the last step, and only if that is not enough, the messages after it. */
function cutLatest(entries: Entry[], space: number): Clearing | undefined {
  const latest = entries.slice(Math.max(0, entries.findLastIndex(isWork))).filter(({ kind }) => kind !== "summary");
  if (sizeOfAll(latest) <= space * OVERSIZED) return undefined;
  const work = latest.filter(isWork);
  const textSize = sizeOfAll(latest) - sizeOfAll(work);
  if (textSize <= space * (HALF - NARROW.recent)) return cutToFit(latest, work, NO_CLEARING, space * HALF);
  return sizeOfAll(latest) > space ? cutToFit(latest, latest, NO_CLEARING, space * OVERSIZED) : undefined;
}

/** Strips the results of all but the recent steps, or else drops their text too, if that gets down to `target`. */
function clearOld(entries: Entry[], recent: number, target: number): Clearing | undefined {
  const strip = startOfRecent(entries, recent);
  return [0, strip].map((drop) => ({ strip, drop })).find((clearing) => sizeAfter(entries, clearing) <= target);
}

/** The last step always counts as recent, since the model has yet to read its results. */
function startOfRecent(entries: Entry[], budget: number): number {
  let start = 0;
  let size = 0;
  for (const entry of entries.filter(isWork).reverse()) {
    size += sizeOfAll([entry]);
    if (start && size > budget) break;
    start = entry.seq;
  }
  return start;
}

/** The highest cap on the texts of `chosen` that gets `entries` down to `target`. So the longest texts lose the most. */
function cutToFit(entries: Entry[], chosen: Entry[], base: Clearing, target: number): Clearing | undefined {
  const capped = chosen.map(({ first }) => first);
  const fits = (cap: number) => sizeAfter(entries, { ...base, cap, capped }) <= target;
  if (!fits(0)) return undefined;
  let low = 0;
  for (let high = Math.ceil(target); high - low > 1 + low / 50; ) {
    const middle = Math.floor((low + high) / 2);
    if (fits(middle)) low = middle;
    else high = middle;
  }
  return { ...base, cap: low, capped };
}

/** The summary request must fit too. If it cannot, or the model gives no summary, an outline is used. */
function summarise(state: PromptState): Draft {
  if (isOutOfTries(state.context)) return compactWithOutline(state);
  const { conversation, setupSize } = state;
  const limit = fixedSize(state) + conversationSpace(state) - setupSize - REQUEST_SIZE;
  if (conversation.size <= limit) return askForSummary(state);

  const { current } = conversation;
  const entries = withoutPinned(state, current);
  const target = (limit - (sizeOfAll(current) - sizeOfAll(entries))) * FULL;
  const strip = startOfRecent(entries, 0);
  const clearing =
    clearOld(entries, target * NARROW.recent, target) ?? cutToFit(entries, entries, { strip, drop: strip }, target);
  return clearing ? clear({ ...clearing, preparatory: true }) : compactWithOutline(state);
}
