import type { Delta, Event } from "../core/events.ts";
import { decodeEvent } from "../store/chain.ts";
import type { PlacedDelta, SessionRow, Store, StoredEvent } from "../store/store.ts";

/** A page starts small and doubles while its events are light, since a reader that stalls holds all of its page. */
const PAGE = { first: 32, most: 500, characters: 1_000_000 };
/** Hints can be lost, so a follower also looks by itself. */
const POLL_MS = 1000;
/** A reader that falls further behind loses deltas. It never loses events, which are read as it asks for them. */
const MAX_DELTAS = 1000;

export interface EventOptions {
  /** Only events with a greater `seq`. */
  after?: number;
  /** Waits for more at the log's end, until `signal` aborts or the runtime closes. */
  follow?: boolean;
  signal?: AbortSignal;
}

/** A session's events in order, with its deltas between them if asked for. */
export async function* follow(
  store: Store,
  row: SessionRow,
  { after = 0, follow, deltas }: EventOptions & { deltas?: boolean },
  signals: AbortSignal[],
): AsyncGenerator<Event | Delta> {
  const heard: PlacedDelta[] = [];
  let behind = true;
  let wake = () => {};
  let limit = PAGE.first;
  /** The last event to begin or end a reply. Words from before it came too late, and belong to no later reply. */
  let replied = 0;
  const hear = (delta?: PlacedDelta) => {
    if (!delta) behind = true;
    else if (deltas && heard.length < MAX_DELTAS) heard.push(delta);
    wake();
  };
  const unwatch = follow ? store.watch(row, (hint) => hear(hint.type === "delta" ? hint : undefined)) : undefined;
  const poll = follow ? setInterval(hear, POLL_MS) : undefined;
  /** The deltas whose place the reader has reached. They travel apart from commits, so may come early or late. */
  function* placed(): Generator<Delta> {
    for (let next = heard[0]; next && (next.after ?? 0) <= after; next = heard[0]) {
      heard.shift();
      const { after: place = after, ...delta } = next;
      if (place >= replied || (delta.kind !== "text" && delta.kind !== "reasoning")) yield delta;
    }
  }
  const stop = () => {
    unwatch?.();
    clearInterval(poll);
    for (const signal of signals) signal.removeEventListener("abort", stop);
    wake();
  };
  for (const signal of signals) signal.addEventListener("abort", stop);
  try {
    while (!signals.some(({ aborted }) => aborted)) {
      if (behind) {
        behind = false;
        const page = await store.read(row, after, limit);
        if (trim(page) || page.length === limit) {
          behind = true;
          limit = Math.min(page.length * 2, PAGE.most);
        }
        for (const stored of page) {
          if (heard.length) yield* placed();
          after = stored.seq;
          if (stored.type.startsWith("model.")) replied = after;
          yield decodeEvent(stored);
        }
      } else if (heard[0] && (heard[0].after ?? 0) <= after) yield* placed();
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

/** Drops the events after the one that fills a page, to be read again. True if one did. */
function trim(page: StoredEvent[]): boolean {
  let size = 0;
  const last = page.findIndex(({ data, content = "" }) => {
    size += data.length + content.length;
    return size > PAGE.characters;
  });
  if (last >= 0) page.length = last + 1;
  return last >= 0;
}
