import type { Delta, Event } from "../core/events.ts";
import { decodeEvent } from "../store/chain.ts";
import type { SessionRow, Store } from "../store/store.ts";
import { Log } from "./log.ts";

const PAGE = 32;
/**
 * The events that show a subagent's progress. Its configuration and replies, which are for its parent only, are left
 * out.
 */
const PROGRESS = /^(turn\.started|call\.|wait\.|child\.)/;

interface Child {
  name: string;
  after: number;
  row?: SessionRow;
  unwatch?(): void;
}

/** Reads the logs of a session's running subagents, at any depth, for a follower of that session. */
export class SubagentFollower {
  /** Some log may have unread events. */
  behind = false;
  readonly #store: Store;
  readonly #root: SessionRow;
  readonly #wake: () => void;
  /** Keyed by the parent session and the call that waits for each. */
  readonly #children = new Map<string, Child>();
  #closed = false;

  constructor(store: Store, root: SessionRow, wake: () => void) {
    this.#store = store;
    this.#root = root;
    this.#wake = wake;
  }

  /** Finds the subagents that started before the follower's first event. */
  async find(): Promise<void> {
    for (const { id, wait } of Object.values((await new Log(this.#store, this.#root).load()).state.calls)) {
      if (wait?.kind === "child") this.#add(`${this.#root.name} ${id}`, wait.name);
    }
  }

  /**
   * Call it before yielding an event. If the event ends a subagent's call, this yields the rest of that subagent's
   * progress.
   */
  async *before(event: Event, session = this.#root.name): AsyncGenerator<Delta> {
    if (!("call" in event.data)) return;
    const key = `${session} ${event.data.call}`;
    if (event.type === "wait.opened" && event.data.kind === "child") this.#add(key, event.data.name);
    const child = event.type === "call.finished" ? this.#children.get(key) : undefined;
    if (!child) return;
    // Skip a subagent that ended before the follower began to read it.
    if (child.row) yield* this.#read(child);
    child.unwatch?.();
    this.#children.delete(key);
  }

  async *read(): AsyncGenerator<Delta> {
    this.behind = false;
    for (const child of this.#children.values()) yield* this.#read(child);
  }

  notify(): void {
    this.behind = this.#children.size > 0;
    this.#wake();
  }

  close(): void {
    this.#closed = true;
    for (const { unwatch } of this.#children.values()) unwatch?.();
  }

  #add(key: string, name = ""): void {
    if (!this.#children.has(key)) this.#children.set(key, { name, after: 0 });
    this.behind = true;
  }

  async *#read(child: Child): AsyncGenerator<Delta> {
    child.row ??= await this.#store.find(this.#root.tenant, { name: child.name });
    if (!child.row?.parent || this.#closed) return;
    child.unwatch ??= this.#store.watch(child.row, ({ type }) => type === "log" && this.notify());
    for (let more = true; more; ) {
      const page = await this.#store.read(child.row, child.after, PAGE);
      more = page.length === PAGE;
      for (const stored of page) {
        child.after = stored.seq;
        if (!PROGRESS.test(stored.type)) continue;
        const event = decodeEvent(stored);
        yield* this.before(event, child.name);
        yield { type: "delta", kind: "child", session: child.name, event, text: "" };
      }
    }
  }
}
