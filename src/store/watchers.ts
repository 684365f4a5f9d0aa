import { LiveOutput } from "./live-output.ts";
import type { Commit, Hint, PlacedDelta, SessionKey } from "./store.ts";

type Listener = (hint: Hint) => void;

/** The positions of a session's log and inbox. They are only compared for change. */
export interface Marks {
  log: unknown;
  inbox: unknown;
}

interface Watch {
  session: SessionKey | undefined;
  listeners: Set<Listener>;
  marks?: Marks;
}

export const keyOf = (session: SessionKey | undefined) => (session ? `${session.id}\0${session.tenant}` : "");

/** This process's listeners, by session. */
export class Watchers {
  readonly #watches = new Map<string, Watch>();
  /** Of the sessions that this process runs, by `keyOf`. */
  readonly live = new Map<string, LiveOutput>();

  get isEmpty(): boolean {
    return this.#watches.size === 0;
  }

  sessions(): SessionKey[] {
    return [...this.#watches.values()].flatMap(({ session }) => session ?? []);
  }

  add(session: SessionKey | undefined, listener: Listener, deltas = false): () => void {
    const key = keyOf(session);
    const watch = this.#watches.get(key) ?? { session, listeners: new Set() };
    // Wrapped, so that a function that is added twice must be removed twice.
    const entry: Listener = (hint) => listener(hint);
    this.#watches.set(key, watch);
    watch.listeners.add(entry);
    if (deltas) for (const delta of this.live.get(key)?.soFar() ?? []) listener(delta);
    return () => {
      if (watch.listeners.delete(entry) && watch.listeners.size === 0) this.#watches.delete(key);
    };
  }

  /** Notifies the session's listeners. An `inbox` hint also goes to those that listen to every session. */
  notify(session: SessionKey | undefined, hint: Hint): void {
    for (const listener of this.#watches.get(keyOf(session))?.listeners ?? []) {
      try {
        listener(hint);
      } catch (error) {
        // The write is already on disk, so a listener's error must not fail it.
        process.emitWarning(error instanceof Error ? error : String(error));
      }
    }
    if (session && hint.type === "inbox") this.notify(undefined, hint);
  }

  /** Buffers a delta for viewers that join later, and adds its stream position. */
  keep(session: SessionKey, delta: PlacedDelta): PlacedDelta {
    const live = this.live.get(keyOf(session)) ?? new LiveOutput();
    this.live.set(keyOf(session), live);
    return live.add(delta);
  }

  /** Drops the buffered output that a commit supersedes, or all of it with no commit. Returns true if none is left. */
  settle(session: SessionKey, commit?: Commit): boolean {
    return (!commit || this.live.get(keyOf(session))?.settle(commit) === true) && this.live.delete(keyOf(session));
  }

  /** Turns what a poll found into hints. */
  compare(session: SessionKey | undefined, marks: Marks): void {
    const watch = this.#watches.get(keyOf(session));
    if (!watch) return;
    const last = watch.marks;
    watch.marks = marks;
    if (marks.inbox !== null && marks.inbox !== last?.inbox) this.notify(session, { type: "inbox" });
    if (marks.log !== null && marks.log !== last?.log) this.notify(session, { type: "log" });
  }
}
