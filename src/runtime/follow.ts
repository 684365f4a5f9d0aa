import type { Delta, Event } from "../core/events.ts";
import { decodeEvent } from "../store/chain.ts";
import type { PlacedDelta, SessionRow, Store, StoredEvent } from "../store/store.ts";
import type { EventOptions } from "../transcript/session-api.ts";
import { attend } from "./attendance.ts";
import { Subagents } from "./follow-subagents.ts";

/** A page starts small and doubles while its events are light, since a reader that stalls holds all of its page. */
const PAGE = { first: 32, most: 500, characters: 1_000_000 };
/** Hints can be lost, so a follower also looks by itself. */
const POLL_MS = 1000;
/** A reader that falls further behind loses deltas. It never loses events, which are read as it asks for them. */
const MAX_DELTAS = 1000;

/** A session's events in order, with its deltas between them if asked for. */
export async function* follow(
  store: Store,
  row: SessionRow,
  { after = 0, last, follow, deltas, attended }: EventOptions,
  signals: AbortSignal[],
): AsyncGenerator<Event | Delta> {
  if (last !== undefined) after = Math.max(after, (await headOf(store, row)) - last);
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
  const children = follow && deltas ? new Subagents(store, row, () => wake()) : undefined;
  const streams = new Streams(after > 0);
  const watch = () => store.watch(row, (hint) => hear(hint.type === "delta" ? hint : undefined), { deltas });
  let unwatch = follow ? watch() : undefined;
  const look = () => {
    if (streams.takeGap()) {
      // A new watcher is given the output so far.
      const last = unwatch;
      unwatch = watch();
      last?.();
    }
    children?.notify();
    hear();
  };
  const leave = follow && attended ? attend(store, row) : undefined;
  const poll = follow ? setInterval(look, POLL_MS) : undefined;
  /** The deltas whose place the reader has reached. They travel apart from commits, so may come early or late. */
  function* placed(): Generator<Delta> {
    for (let next = heard[0]; next && (next.after ?? 0) <= after; next = heard[0]) {
      heard.shift();
      const { after: place = after, ...delta } = next;
      if (place >= replied || !isOfReply(delta)) yield* streams.take(delta);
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
          limit = Math.min(page.length * 2, PAGE.most);
        }
        for (const stored of page) {
          if (heard.length) yield* placed();
          after = stored.seq;
          if (stored.type.startsWith("model.")) replied = after;
          const event = decodeEvent(stored);
          if (children) yield* children.before(event);
          yield event;
        }
      } else if (heard[0] && (heard[0].after ?? 0) <= after) yield* placed();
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

const isOfReply = ({ kind }: Delta) => kind === "text" || kind === "reasoning" || kind === "input";

/** Gives a reader each character of a stream once, and none of a reply whose beginning it lacks. */
class Streams {
  readonly #had = new Map<string, number>();
  /** A reader that comes back may have had the start of the reply already. */
  #returning: boolean;
  #gap = false;

  constructor(returning: boolean) {
    this.#returning = returning;
  }

  *take({ stream, at = 0, replayed, ...delta }: PlacedDelta): Generator<Delta> {
    if (stream === undefined) return yield delta;
    const had = this.#had.get(stream);
    const known = (had ?? 0) - at;
    if (known < 0 && isOfReply(delta)) this.#gap = true;
    else if (had === undefined || known < delta.text.length) {
      if (this.#returning && replayed && isOfReply(delta)) yield { type: "delta", kind: "reset", text: "" };
      this.#returning &&= !isOfReply(delta);
      this.#had.delete(stream);
      this.#had.set(stream, at + delta.text.length);
      if (this.#had.size > MAX_DELTAS) this.#had.delete(this.#had.keys().next().value ?? "");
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
