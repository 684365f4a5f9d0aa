import { milliseconds } from "../core/duration.ts";
import type { SessionKey, Store } from "../store/store.ts";
import { type Clock, pause } from "../tools/clock.ts";
import { SHORT_WAIT_MS, type SharedLimit } from "../tools/retry.ts";

/** Limits belong to the whole store. No caller can be this tenant, since a tenant's name has no `$`. */
const OWNER = "$limits";
const LEASE_MS = 30_000;
const POLL_MS = 100;

/** A slot is free once its lease expires, or no process owns its session. */
interface Holder extends SessionKey {
  until: number;
}

/** One document for each limit. */
interface LimitState {
  /** Keyed by idempotency key, so a call that runs again after a crash gets its own slot back. */
  holders: Record<string, Holder>;
  /** When the latest attempts started. */
  starts: number[];
}

export interface SlotRequest {
  key: string;
  session: SessionKey;
  isLeaving(): boolean;
}

/** A slot to release, the time when one will be free, or undefined if the caller stopped waiting. */
export type Admission = { release(): Promise<void> } | { notBefore: number } | undefined;

/** Enforces named limits across the processes on a store. Within a process, calls are served in order. */
export class SharedLimits {
  readonly #store: Store;
  readonly #clock: Clock;
  /** The tail of each limit's queue. Only the head polls the store. */
  readonly #queues = new Map<string, Promise<unknown>>();
  readonly #freed = new Map<string, AbortController>();

  constructor(store: Store, clock: Clock) {
    this.#store = store;
    this.#clock = clock;
  }

  admit(limit: SharedLimit, request: SlotRequest): Promise<Admission> {
    const { name } = limit;
    const turn = (this.#queues.get(name) ?? Promise.resolve()).then(() => this.#waitForSlot(limit, request));
    const last: Promise<unknown> = turn
      .catch(() => {})
      .then(() => this.#queues.get(name) === last && this.#queues.delete(name) && this.#freed.delete(name));
    this.#queues.set(name, last);
    return turn;
  }

  async #waitForSlot(limit: SharedLimit, request: SlotRequest): Promise<Admission> {
    while (!request.isLeaving()) {
      const freed = new AbortController();
      this.#freed.set(limit.name, freed);
      const wait = await this.#update(limit.name, (state) => this.#tryAcquire(state, limit, request));
      if (!wait) return this.#hold(limit, request.key);
      if (wait > SHORT_WAIT_MS) return { notBefore: this.#clock.now() + wait };
      await pause(this.#clock, Math.min(wait, POLL_MS), freed.signal);
    }
    return undefined;
  }

  /** Takes a slot and returns 0, or returns how long to wait. */
  async #tryAcquire(
    state: LimitState,
    { concurrency, rate }: SharedLimit,
    { key, session }: SlotRequest,
  ): Promise<number> {
    const others = () => Object.entries(state.holders).filter(([holder]) => holder !== key);
    if (concurrency && others().length >= concurrency) {
      const held = new Map<string, boolean | undefined>();
      for (const [holder, { tenant, id, until }] of others()) {
        if (!held.has(id)) held.set(id, (await this.#store.find(tenant, { id }))?.held);
        if (until <= this.#clock.now() || !held.get(id)) delete state.holders[holder];
      }
      if (others().length >= concurrency) return POLL_MS;
    }
    const now = this.#clock.now();
    if (rate) {
      const per = milliseconds(rate.per);
      const recent = state.starts.filter((start) => start + per > now);
      if (recent.length >= rate.calls) return (recent.at(-rate.calls) ?? now) + per - now;
      state.starts = [...recent, now];
    }
    if (concurrency) state.holders[key] = { tenant: session.tenant, id: session.id, until: now + LEASE_MS };
    return 0;
  }

  #hold({ name, concurrency }: SharedLimit, key: string): Admission {
    if (!concurrency) return { release: async () => {} };
    // If a write fails, the lease expires anyway, and the session's next commit reports the store's error.
    const change = (edit: (state: LimitState) => unknown) => this.#update(name, edit).catch(() => {});
    const renew = () => {
      cancel = this.#clock.after(LEASE_MS / 3, renew);
      void change(({ holders }) => Object.assign(holders[key] ?? {}, { until: this.#clock.now() + LEASE_MS }));
    };
    let cancel = this.#clock.after(LEASE_MS / 3, renew);
    return {
      release: async () => {
        cancel();
        await change(({ holders }) => delete holders[key]);
        this.#freed.get(name)?.abort();
      },
    };
  }

  async #update<T>(name: string, edit: (state: LimitState) => T | Promise<T>): Promise<T> {
    const { documents } = this.#store;
    for (;;) {
      const before = await documents.get(OWNER, name);
      const state: LimitState = before ? JSON.parse(before) : { holders: {}, starts: [] };
      const result = await edit(state);
      const after = state.starts.length || Object.keys(state.holders).length ? JSON.stringify(state) : undefined;
      if (after === before || (await documents.swap(OWNER, name, before, after))) return result;
    }
  }
}
