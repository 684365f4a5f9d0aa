import { milliseconds } from "../core/duration.ts";
import type { SessionKey, Store } from "../store/store.ts";
import { type Clock, pause } from "../tools/clock.ts";
import { SHORT_WAIT_MS, type SharedLimit } from "../tools/retry.ts";

/** Limits belong to the whole store. No caller can be this tenant, since a tenant's name has no `$`. */
const OWNER = "$limits";
const LEASE_MS = 30_000;
const POLL_MS = 100;

/** A place is free once its lease has run out, or no process holds its session. */
interface Holder extends SessionKey {
  until: number;
}

/** One document for each limit. */
interface Usage {
  /** By idempotency key, so a call that is run again after a crash takes its own place back. */
  holders: Record<string, Holder>;
  /** When the latest attempts started. */
  starts: number[];
}

export interface Applicant {
  key: string;
  session: SessionKey;
  isLeaving(): boolean;
}

/** A place to give back, a time before which there is none, or nothing if the caller stopped waiting. */
export type Admission = { release(): Promise<void> } | { notBefore: number } | undefined;

/** Holds named limits across the processes on a store. Within a process, calls get their turns in the order that they ask. */
export class SharedLimits {
  readonly #store: Store;
  readonly #clock: Clock;
  /** By name: the last in line. Only the first looks at the store. */
  readonly #lines = new Map<string, Promise<unknown>>();
  readonly #freed = new Map<string, AbortController>();

  constructor(store: Store, clock: Clock) {
    this.#store = store;
    this.#clock = clock;
  }

  admit(limit: SharedLimit, applicant: Applicant): Promise<Admission> {
    const { name } = limit;
    const turn = (this.#lines.get(name) ?? Promise.resolve()).then(() => this.#await(limit, applicant));
    const last: Promise<unknown> = turn
      .catch(() => {})
      .then(() => this.#lines.get(name) === last && this.#lines.delete(name) && this.#freed.delete(name));
    this.#lines.set(name, last);
    return turn;
  }

  async #await(limit: SharedLimit, applicant: Applicant): Promise<Admission> {
    while (!applicant.isLeaving()) {
      const freed = new AbortController();
      this.#freed.set(limit.name, freed);
      const wait = await this.#update(limit.name, (usage) => this.#take(usage, limit, applicant));
      if (!wait) return this.#hold(limit, applicant.key);
      if (wait > SHORT_WAIT_MS) return { notBefore: this.#clock.now() + wait };
      await pause(this.#clock, Math.min(wait, POLL_MS), freed.signal);
    }
    return undefined;
  }

  /** Takes a place, or says how long to wait for one. */
  async #take(usage: Usage, { concurrency, rate }: SharedLimit, { key, session }: Applicant): Promise<number> {
    const others = () => Object.entries(usage.holders).filter(([holder]) => holder !== key);
    if (concurrency && others().length >= concurrency) {
      const held = new Map<string, boolean | undefined>();
      for (const [holder, { tenant, id, until }] of others()) {
        if (!held.has(id)) held.set(id, (await this.#store.find(tenant, { id }))?.held);
        if (until <= this.#clock.now() || !held.get(id)) delete usage.holders[holder];
      }
      if (others().length >= concurrency) return POLL_MS;
    }
    const now = this.#clock.now();
    if (rate) {
      const per = milliseconds(rate.per);
      const recent = usage.starts.filter((start) => start + per > now);
      if (recent.length >= rate.calls) return (recent.at(-rate.calls) ?? now) + per - now;
      usage.starts = [...recent, now];
    }
    if (concurrency) usage.holders[key] = { tenant: session.tenant, id: session.id, until: now + LEASE_MS };
    return 0;
  }

  #hold({ name, concurrency }: SharedLimit, key: string): Admission {
    if (!concurrency) return { release: async () => {} };
    // A write that fails is made up for by the lease, and the session's own next commit reports the store's error.
    const change = (edit: (usage: Usage) => unknown) => this.#update(name, edit).catch(() => {});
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

  async #update<T>(name: string, edit: (usage: Usage) => T | Promise<T>): Promise<T> {
    const { documents } = this.#store;
    for (;;) {
      const before = await documents.get(OWNER, name);
      const usage: Usage = before ? JSON.parse(before) : { holders: {}, starts: [] };
      const result = await edit(usage);
      const after = usage.starts.length || Object.keys(usage.holders).length ? JSON.stringify(usage) : undefined;
      if (after === before || (await documents.swap(OWNER, name, before, after))) return result;
    }
  }
}
