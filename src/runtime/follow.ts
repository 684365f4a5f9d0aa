import type { Delta, Event } from "../core/events.ts";
import { decodeEvent } from "../store/chain.ts";
import type { SessionRow, Store, StoredEvent } from "../store/store.ts";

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
  // Deltas and commits, in the order that they were heard of.
  const heard: (Delta | "log")[] = ["log"];
  let wake = () => {};
  let limit = PAGE.first;
  const hear = (item: Delta | "log") => {
    if (item === "log" ? heard.at(-1) !== item : deltas && heard.length < MAX_DELTAS) heard.push(item);
    wake();
  };
  const unwatch = follow ? store.watch(row, (hint) => hear(hint.type === "delta" ? hint : "log")) : undefined;
  const poll = follow ? setInterval(hear, POLL_MS, "log") : undefined;
  const stop = () => {
    unwatch?.();
    clearInterval(poll);
    for (const signal of signals) signal.removeEventListener("abort", stop);
    wake();
  };
  for (const signal of signals) signal.addEventListener("abort", stop);
  try {
    while (!signals.some(({ aborted }) => aborted)) {
      const item = heard.shift();
      if (item === undefined) {
        if (!follow) return;
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      } else if (item !== "log") yield item;
      else {
        const page = await store.read(row, after, limit);
        const isFull = trim(page) || page.length === limit;
        if (isFull) {
          heard.unshift("log");
          limit = Math.min(page.length * 2, PAGE.most);
        }
        after = page.at(-1)?.seq ?? after;
        for (const stored of page) yield decodeEvent(stored);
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
