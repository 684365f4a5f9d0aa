import type { Delta, Event } from "../core/events.ts";
import { decodeEvent } from "../store/chain.ts";
import type { PlacedDelta, SessionRow, Store, StoredEvent } from "../store/store.ts";
import type { EventOptions } from "../transcript/session-api.ts";
import { SubagentFollower } from "./follow-subagents.ts";
import { markPresent } from "./presence.ts";

/**
 * A page starts small and doubles while its events are small, since a stalled reader keeps its whole page in memory.
 */
const PAGE = { first: 32, max: 500, characters: 1_000_000 };
/** Hints can be lost, so a follower also polls. */
const POLL_MS = 1000;
/** A reader that falls further behind loses deltas. It never loses events, which are read on demand. */
const MAX_DELTAS = 1000;

/** A session's events in order, with its deltas between them if asked for. */
export async function* follow(
  store: Store,
  row: SessionRow,
  { after = 0, last, follow, deltas, attended }: EventOptions,
  signals: AbortSignal[],
): AsyncGenerator<Event | Delta> {
  if (last !== undefined) after = Math.max(after, (await headOf(store, row)) - last);
  const buffered: PlacedDelta[] = [];
  let behind = true;
  let wake = () => {};
  let limit = PAGE.first;
  /** The last event that began or ended a reply. Reply deltas from before it are stale, and are dropped. */
  let replied = 0;
  const onHint = (delta?: PlacedDelta) => {
    if (!delta) behind = true;
    else if (deltas && buffered.length < MAX_DELTAS) buffered.push(delta);
    wake();
  };
  const children = follow && deltas ? new SubagentFollower(store, row, () => wake()) : undefined;
  const streams = new DeltaDeduplicator(after > 0);
  const watch = () => store.watch(row, (hint) => onHint(hint.type === "delta" ? hint : undefined), { deltas });
  let unwatch = follow ? watch() : undefined;
  const recheck = () => {
    if (streams.takeGap()) {
      // A new watcher is given the output so far.
      const last = unwatch;
      unwatch = watch();
      last?.();
    }
    children?.notify();
    onHint();
  };
  const leave = follow && attended ? markPresent(store, row) : undefined;
  const poll = follow ? setInterval(recheck, POLL_MS) : undefined;
  /**
   * The deltas whose position in the log the reader has reached. They travel apart from commits, so may be early or
   * late.
   */
  function* dueDeltas(): Generator<Delta> {
    for (let next = buffered[0]; next && (next.after ?? 0) <= after; next = buffered[0]) {
      buffered.shift();
      const { after: position = after, ...delta } = next;
      if (position >= replied || !isReplyDelta(delta)) yield* streams.take(delta);
    }
  }
  const stop = () => {
    unwatch?.();
    children?.close();
    clearInterval(poll);
    leave?.();
    for (const signal of signals) signal.removeEventListener("abort", stop);
    wake();
  };
  for (const signal of signals) signal.addEventListener("abort", stop);
  try {
    if (after) await children?.find();
    while (!signals.some(({ aborted }) => aborted)) {
      if (behind) {
        behind = false;
        const page = await store.read(row, after, limit);
        if (trim(page) || page.length === limit) {
          behind = true;
          limit = Math.min(page.length * 2, PAGE.max);
        }
        for (const stored of page) {
          if (buffered.length) yield* dueDeltas();
          after = stored.seq;
          if (stored.type.startsWith("model.")) replied = after;
          const event = decodeEvent(stored);
          if (children) yield* children.before(event);
          yield event;
        }
      } else if (buffered[0] && (buffered[0].after ?? 0) <= after) yield* dueDeltas();
      else if (children?.behind) yield* children.read();
      else if (!follow) return;
      else {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      }
    }
  } finally {
    stop();
  }
}

const isReplyDelta = ({ kind }: Delta) => kind === "text" || kind === "reasoning" || kind === "input";

/** Delivers each character of a stream once, and skips a reply whose beginning is missing. */
class DeltaDeduplicator {
  readonly #received = new Map<string, number>();
  /** A reconnected reader may already have the start of the reply. */
  #reconnected: boolean;
  #gap = false;

  constructor(reconnected: boolean) {
    this.#reconnected = reconnected;
  }

  *take({ stream, at = 0, replayed, ...delta }: PlacedDelta): Generator<Delta> {
    if (stream === undefined) return yield delta;
    const received = this.#received.get(stream);
    const known = (received ?? 0) - at;
    if (known < 0 && isReplyDelta(delta)) this.#gap = true;
    else if (received === undefined || known < delta.text.length) {
      if (this.#reconnected && replayed && isReplyDelta(delta)) yield { type: "delta", kind: "reset", text: "" };
      this.#reconnected &&= !isReplyDelta(delta);
      this.#received.delete(stream);
      this.#received.set(stream, at + delta.text.length);
      if (this.#received.size > MAX_DELTAS) this.#received.delete(this.#received.keys().next().value ?? "");
      yield { ...delta, text: delta.text.slice(Math.max(0, known)) };
    }
  }

  takeGap(): boolean {
    const gap = this.#gap;
    this.#gap = false;
    return gap;
  }
}

/** The `seq` of a log's last event, by bisection. */
async function headOf(store: Store, row: SessionRow): Promise<number> {
  let bound = 16;
  while ((await store.read(row, bound - 1, 1)).length > 0) bound *= 16;
  let head = 0;
  for (let stride = bound / 2; stride >= 1; stride /= 2) {
    if ((await store.read(row, head + stride - 1, 1)).length > 0) head += stride;
  }
  return head;
}

/** Trims a page to the size limit, and returns whether it reached it. The dropped events are read again later. */
function trim(page: StoredEvent[]): boolean {
  let size = 0;
  const last = page.findIndex(({ data, content = "" }) => {
    size += data.length + content.length;
    return size > PAGE.characters;
  });
  if (last >= 0) page.length = last + 1;
  return last >= 0;
}
