import { AsyncResource } from "node:async_hooks";
import { EventEmitter } from "node:events";
import { codeOf, PerdureError } from "../core/errors.ts";
import type { Draft, Event } from "../core/events.ts";
import { apply } from "../core/fold.ts";
import { violation } from "../core/invariants.ts";
import { encodeEvent } from "../store/chain.ts";
import { gather } from "../store/gather.ts";
import type { Commit, NewSession, Post, SessionIndex, SessionRow, Store } from "../store/store.ts";
import { type Clock, pause } from "../tools/clock.ts";
import { Log } from "./log.ts";

const RETRY_DELAYS_MS = [50, 250, 1000, 3000, 6000];
/** Errors that a retry cannot fix. */
const PERMANENT_ERRORS = new Set(["fenced", "store-full", "store-closed", "no-session"]);
/** The most events between snapshots, while the session runs and when it is released. */
const SNAPSHOT_EVERY = { running: 2000, releasing: 100 };
/** With no prompt to build, this many of the latest events stay in memory, and at most twice as many. */
const KEPT_EVENTS = 4000;
/** Two readings of the clocks can be this far apart on a busy machine. */
const MIN_CLOCK_JUMP_MS = 2000;

class Batch {
  readonly events: Event[] = [];
  readonly commit: Commit;
  readonly done: Promise<void>;
  resolve!: () => void;
  reject!: (error: unknown) => void;

  constructor(commit: Commit) {
    this.commit = commit;
    this.done = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    this.done.catch(() => {});
  }
}

interface JournalEvents {
  /** The events are on disk. */
  committed: [events: Event[]];
  /** The store failed, and nothing more will be written. */
  broken: [error: unknown];
}

/**
 * The owner's write access to a log. An appended event changes the state at once, and everything appended in one turn
 * of the event loop goes into one commit. So an outcome shares its commit with the starts that it unblocks. Effects
 * wait for `synced`.
 */
export class Journal extends Log {
  readonly emitter = new EventEmitter<JournalEvents>();
  readonly #epoch: number;
  readonly #clock: Clock;
  /** One pass flushes every session, and a user's store or listener must not see another's `AsyncLocalStorage`. */
  readonly #context = new AsyncResource("perdure.journal");
  #open?: Batch;
  #writing?: Batch;
  /** The wall clock minus the monotonic clock, when last read. */
  #clockOffset?: number;
  #lastRead?: number;
  #holds = 0;
  #flushScheduled = false;
  #closed?: { error: unknown };

  constructor(store: Store, row: SessionRow, epoch: number, clock: Clock) {
    super(store, row);
    this.#epoch = epoch;
    this.#clock = clock;
  }

  get closed(): boolean {
    return this.#closed !== undefined;
  }

  /** The current time. A clock jump during a turn is logged first, so that it does not count as running time. */
  now(): number {
    const now = this.#clock.now();
    // A step reads the time about twenty times, mostly within one millisecond.
    if (now === this.#lastRead) return now;
    this.#lastRead = now;
    const offset = now - (this.#clock.monotonic?.() ?? now);
    const by = Math.round(offset - (this.#clockOffset ?? offset));
    this.#clockOffset = offset;
    if (Math.abs(by) >= MIN_CLOCK_JUMP_MS && this.state.turn) this.#append({ type: "clock.jumped", data: { by } }, now);
    return now;
  }

  append(draft: Draft): Event {
    const problem = !this.#closed && violation(this.state, draft);
    if (!problem) return this.#append(draft, this.now());
    const cause = `The event ${draft.type} was not logged in ${this.row.name}, since ${problem}`;
    throw new PerdureError("store-invariant", `${cause}. This is a bug in Perdure: please report it.`);
  }

  #append({ type, data, content }: Draft, time: number): Event {
    const batch = this.#batch();
    const event = { seq: this.state.seq + 1, time, type, data } as Event;
    if (content) event.content = content;
    const stored = encodeEvent(event, this.hash);
    apply(this.state, event);
    this.hash = stored.hash;
    this.recent.push(event);
    batch.events.push(event);
    batch.commit.events.push(stored);
    return event;
  }

  /** Adds another write to the open commit. */
  include({
    taken,
    create,
    post,
    index,
  }: {
    taken?: string;
    create?: NewSession;
    post?: Post;
    index?: SessionIndex;
  }): void {
    const { commit } = this.#batch();
    if (taken) commit.taken = [...(commit.taken ?? []), taken];
    if (create) commit.creates = [...(commit.creates ?? []), create];
    if (post) commit.posts = [...(commit.posts ?? []), post];
    if (index) commit.index = index;
  }

  /** Resolves when all that was appended so far is on disk. */
  synced(): Promise<void> {
    if (this.#closed) return Promise.reject(this.#closed.error);
    return (this.#open ?? this.#writing)?.done ?? Promise.resolve();
  }

  /** Keeps the commit open during a short read, so that the events which follow from it can join. */
  async delayCommit<T>(read: Promise<T>): Promise<T> {
    this.#holds++;
    try {
      return await read;
    } finally {
      this.#holds--;
      this.#flushSoon();
    }
  }

  /** Commits what is left, and gives up ownership. */
  async release(index: SessionIndex | undefined, wakeAt: number | undefined): Promise<void> {
    const { commit, done } = this.#batch();
    Object.assign(commit, { index, release: { wakeAt } });
    this.#closed = { error: new PerdureError("session-released", "This process no longer runs the session.") };
    await done;
  }

  /** Stops writing, and leaves the session to the next owner. */
  async abandon(error: unknown): Promise<void> {
    this.#closed = { error };
    this.#open?.reject(error);
    this.#open = undefined;
    await this.#writing?.done.catch(() => {});
    await this.store.abandon(this.row, this.#epoch);
  }

  #batch(): Batch {
    if (this.#closed) throw this.#closed.error;
    if (this.#open) return this.#open;
    const { tenant, id } = this.row;
    this.#open = new Batch({ session: { tenant, id }, epoch: this.#epoch, events: [] });
    this.#flushSoon();
    return this.#open;
  }

  #flushSoon(): void {
    if (!this.#open || this.#flushScheduled) return;
    this.#flushScheduled = true;
    gather(() => this.#context.runInAsyncScope(this.#flush, this));
  }

  async #flush(): Promise<void> {
    this.#flushScheduled = false;
    const batch = this.#open;
    if (!batch || this.#writing || this.#holds) return;
    this.#open = undefined;
    this.#writing = batch;
    const { commit, events } = batch;
    const compacted = events.some(isCompaction);
    const due = this.state.seq - this.snapshotSeq >= SNAPSHOT_EVERY[commit.release ? "releasing" : "running"];
    if (compacted || due) commit.snapshot = this.takeSnapshot();
    try {
      try {
        await this.store.commit(commit);
      } catch (error) {
        await this.#retry(commit, error);
      }
    } catch (error) {
      this.#closed = { error };
      batch.reject(error);
      (this.#open as Batch | undefined)?.reject(error);
      return void this.emitter.emit("broken", error);
    }
    this.#writing = undefined;
    if (compacted) this.forget(Math.min(this.state.context.from - 1, events.at(-1)?.seq ?? 0));
    if (!this.state.firstMessage && this.recent.length > 2 * KEPT_EVENTS)
      this.forget((events.at(-1)?.seq ?? 0) - KEPT_EVENTS);
    this.emitter.emit("committed", events);
    batch.resolve();
    this.#flushSoon();
  }

  async #retry(commit: Commit, first: unknown): Promise<void> {
    const last = commit.events.at(-1);
    let error = first;
    for (const delay of RETRY_DELAYS_MS) {
      if (PERMANENT_ERRORS.has(codeOf(error))) break;
      await pause(this.#clock, delay);
      try {
        // A commit that reported an error may still have succeeded.
        if (last && (await this.store.read(this.row, last.seq - 1, 1))[0]?.hash === last.hash) return;
        return await this.store.commit(commit);
      } catch (again) {
        if (codeOf(again) === "fenced" && !last) return;
        error = again;
      }
    }
    throw error;
  }
}

const isCompaction = (event: Event) => event.type === "context.replaced" && event.data.cause === "compacted";
