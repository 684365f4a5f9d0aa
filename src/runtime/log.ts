import type { Part } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import type { Event } from "../core/events.ts";
import { apply } from "../core/fold.ts";
import { initialState, STATE_VERSION, type State } from "../core/state.ts";
import { decodeEvent, readEvents } from "../store/chain.ts";
import type { SessionRow, Store } from "../store/store.ts";

const PAGE = 2000;
const READ_AHEAD = 200;

interface Snapshot {
  version: number;
  state: State;
  hash: string;
}

/** A session's log as one process has read it: the folded state, and a cache of recent events. */
export class Log {
  readonly store: Store;
  readonly row: SessionRow;
  state = initialState();
  /** The hash of the last event. */
  protected hash = "";
  /** The last event that a stored snapshot covers. */
  protected snapshotSeq = 0;
  /** The latest events, with no gaps. */
  protected recent: Event[] = [];
  /** The events that `at` last read. */
  #lastRead: Event[] = [];

  constructor(store: Store, row: SessionRow) {
    this.store = store;
    this.row = row;
  }

  /** Folds the log, starting from its snapshot if that has the current version. */
  async load(): Promise<this> {
    const snapshot: Snapshot | null = JSON.parse((await this.store.snapshot(this.row)) ?? "null");
    if (snapshot?.version === STATE_VERSION) {
      this.state = snapshot.state;
      this.hash = snapshot.hash;
      this.snapshotSeq = snapshot.state.seq;
    }
    for (const stored of await this.store.read(this.row, this.state.seq)) {
      const event = decodeEvent(stored);
      apply(this.state, event);
      this.recent.push(event);
      this.hash = stored.hash;
    }
    return this;
  }

  protected takeSnapshot(): string {
    this.snapshotSeq = this.state.seq;
    return JSON.stringify({ version: STATE_VERSION, state: this.state, hash: this.hash } satisfies Snapshot);
  }

  get #first(): number {
    return this.state.seq - this.recent.length + 1;
  }

  /** The event, if it is in memory. A normal step needs nothing else, so it never waits for a read. */
  cached(seq: number): Event | undefined {
    return this.recent[seq - this.#first];
  }

  /** Reads ahead when it is asked for events in order, as by the replay of a log too large to keep in memory. */
  async at(seq: number): Promise<Event> {
    const offset = seq - (this.#lastRead[0]?.seq ?? seq + 1);
    const known = this.cached(seq) ?? this.#lastRead[offset];
    if (known) return known;
    const isNext = offset > 0 && offset < this.#lastRead.length + READ_AHEAD;
    const events = await readEvents(this.store, this.row, seq - 1, isNext ? READ_AHEAD : 1);
    if (events[0]?.seq !== seq) throw this.#missingEvent(seq);
    if (events.at(-1)?.seq === seq + events.length - 1) this.#lastRead = events;
    return events[0];
  }

  /** An event's content, following any reference to an earlier event. */
  async content(seq: number): Promise<Part[]> {
    const event = await this.at(seq);
    if (event.content) return event.content;
    const from = event.type === "call.finished" ? event.data.from : event.type === "call.requested" && event.data.order;
    return from && from < seq ? this.content(from) : [];
  }

  /** The events after `seq`. */
  async after(seq: number): Promise<Event[]> {
    while (seq + 1 < this.#first) {
      const count = this.#first - seq - 1;
      const older = await readEvents(this.store, this.row, seq, count);
      if (older.length !== count || older.at(-1)?.seq !== seq + count) throw this.#missingEvent(seq + older.length + 1);
      // Meanwhile, another reader may have loaded them, or a compaction may have freed more.
      const missing = this.#first - seq - 1;
      if (missing > 0 && missing <= count) this.recent = older.slice(0, missing).concat(this.recent);
    }
    return this.recent.slice(seq + 1 - this.#first);
  }

  /** Streams the events after `seq`, without caching them. */
  async *scan(seq: number): AsyncGenerator<Event> {
    for (let last = seq; last < this.state.seq; ) {
      const uncached = this.#first - last - 1;
      const page =
        uncached > 0
          ? await readEvents(this.store, this.row, last, Math.min(uncached, PAGE))
          : this.recent.slice(-uncached);
      if (page[0]?.seq !== last + 1 || page.at(-1)?.seq !== last + page.length) throw this.#missingEvent(last + 1);
      last += page.length;
      yield* page;
    }
  }

  /** Frees the memory of events up to `seq`, which must be on disk. */
  protected forget(seq: number): void {
    this.recent = this.recent.slice(Math.max(0, seq + 1 - this.#first));
  }

  #missingEvent(seq: number): PerdureError {
    return new PerdureError(
      "store-damaged",
      `The log of ${this.row.name} lacks event ${seq}. Restore it from a backup.`,
    );
  }
}
