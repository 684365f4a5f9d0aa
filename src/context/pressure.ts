// Cap, strip, drop, compact. Each breaks the prefix, so one is used only when it frees enough to last for many steps.
// Each leaves less than it found, so no run of them can loop.

import { type Draft, draft } from "../core/events.ts";
import { askForSummary, hasNewWork, isOutOfTries, outlined, REQUEST_SIZE } from "./compaction.ts";
import { type Clearing, type Entry, isWork, worn } from "./entries.ts";
import { checkRoom, fixedSize, type Load, roomOf, sizeOfAll, sizeOfRequest } from "./load.ts";

// All are shares of the room for the conversation.
/** Relief begins here. What is left over takes the last step's surprises, and the request for a summary. */
const FULL = 0.85;
/**
 * A clearing is tried at `early` too. It is worth its break only if it gets down to `relieved`, beside a last step of
 * up to as much again. The latest steps stay whole, within `recent`.
 */
const NARROW = { early: FULL, relieved: 0.3, recent: 0.12 };
/** In a wide room, reading old results from the cache at every step costs more than a break that clears them. */
const WIDE = { early: 0.55, relieved: 0.15, recent: 0.06 };
/** More than this in one message, or in one step's results, is cut before anything older is touched. */
const OVERSIZED = 0.7;
/** What a step is cut to. */
const HALF = 0.5;

/** In bytes: about 80,000 tokens. */
const WIDE_ROOM = 320_000;

const NOTHING: Clearing = { strip: 0, drop: 0 };

const clear = (clearing: Clearing) => draft("context.replaced", { cause: "cleared", ...clearing });

/**
 * The event that must come before the next step, if any: a clearing, the request for a summary, or a compaction that
 * needs no model.
 */
export function relieve(load: Load): Draft | undefined {
  checkRoom(load);
  const { conversation, context, arriving } = load;
  const room = roomOf(load);
  const summarisable = hasNewWork(conversation.entries);
  if (context.compact) return summarisable ? summarise(load) : clear(NOTHING);
  const used = sizeOfRequest(load) - fixedSize(load);
  const { early, relieved, recent } = room < WIDE_ROOM ? NARROW : WIDE;
  const full = used > room * FULL;
  // Trying costs as much as rendering the conversation, so it is done early only by the step that passes the mark.
  if (!full && (used <= room * early || used - sizeOfLatest(load) > room * early)) return undefined;

  const entries = flexible(load, [...conversation.current, ...arriving]);
  const target = room * relieved + Math.min(room * relieved, sizeOfAll(entries.filter(isWork).slice(-1)));
  const clearing = (full ? cutLatest(entries, room) : undefined) ?? clearOld(entries, room * recent, target);
  if (clearing) return clear(clearing);
  if (!full) return undefined;
  if (summarisable) return summarise(load);

  // Only a summary and words that the model has yet to answer are left. They stay whole for as long as they fit.
  if (used <= room) return undefined;
  const last = cutToFit(entries, entries, NOTHING, room * OVERSIZED);
  if (last) return clear(last);
  return conversation.entries.some(({ kind }) => kind !== "summary") ? outlined(load) : undefined;
}

function flexible({ standing }: Load, entries: Entry[]): Entry[] {
  return entries.filter((entry) => !standing.some((note) => note === entry));
}

/** Of what the last request did not hold. */
function sizeOfLatest({ conversation: { entries }, arriving }: Load): number {
  return sizeOfAll([...entries.slice(Math.max(0, entries.findLastIndex(isWork))), ...arriving]);
}

const sizeAfter = (entries: Entry[], clearing: Clearing) => sizeOfAll(entries.map((entry) => worn(entry, clearing)));

/** Cuts the last step, and only if that is not enough, the words that came after it. */
function cutLatest(entries: Entry[], room: number): Clearing | undefined {
  const latest = entries.slice(Math.max(0, entries.findLastIndex(isWork))).filter(({ kind }) => kind !== "summary");
  if (sizeOfAll(latest) <= room * OVERSIZED) return undefined;
  const work = latest.filter(isWork);
  const words = sizeOfAll(latest) - sizeOfAll(work);
  if (words <= room * (HALF - NARROW.recent)) return cutToFit(latest, work, NOTHING, room * HALF);
  return sizeOfAll(latest) > room ? cutToFit(latest, latest, NOTHING, room * OVERSIZED) : undefined;
}

/** Strips the results of all but the recent steps, or else drops their words too, if that gets down to `target`. */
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

/** The request for a summary must fit too. If nothing can make it, or the model gives none, an outline has to do. */
function summarise(load: Load): Draft {
  if (isOutOfTries(load.context)) return outlined(load);
  const { conversation, setupSize } = load;
  const limit = fixedSize(load) + roomOf(load) - setupSize - REQUEST_SIZE;
  if (conversation.size <= limit) return askForSummary(load);

  const { current } = conversation;
  const entries = flexible(load, current);
  const target = (limit - (sizeOfAll(current) - sizeOfAll(entries))) * FULL;
  const strip = startOfRecent(entries, 0);
  const clearing =
    clearOld(entries, target * NARROW.recent, target) ?? cutToFit(entries, entries, { strip, drop: strip }, target);
  return clearing ? clear({ ...clearing, preparatory: true }) : outlined(load);
}
