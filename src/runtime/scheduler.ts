import { codeOf, messageOf, PerdureError } from "../core/errors.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import type { Result } from "../core/result.ts";
import type { SessionRow } from "../store/store.ts";
import { isCount } from "../tools/retry.ts";
import { type Engine, isStoreError } from "./ownership.ts";

const SWEEP_MS = 1000;
const PAGE = 200;
/** How long to wait before retrying a session that this process could not run. */
const BACK_OFF_MS = 30_000;

export interface StartOptions {
  /** How many sessions run at once. 100 by default. */
  concurrency?: number;
  /** How many of them may be one tenant's. */
  perTenant?: number | ((tenant: string) => number | undefined);
  /** @internal Which sessions are this process's to run. All of them, by default. */
  select?(row: SessionRow): boolean | Promise<boolean>;
  /** @internal Runs a session, by calling `drive` or in some other way. With `session-busy` it is left due. */
  run?(row: SessionRow, drive: () => Promise<Result>): Promise<Result>;
  /** @internal Milliseconds between sweeps. A process that gets hints for nearly everything can sweep less often. */
  sweepEvery?: number;
  /** Called when a session could not be run. The default is a process warning. */
  onError?(error: unknown, session?: { name: string; tenant: string }): void;
}

const START_OPTIONS: OptionNames<StartOptions> = {
  concurrency: true,
  perTenant: true,
  onError: true,
  select: true,
  run: true,
  sweepEvery: true,
};

/** Runs the sessions that are due. Hints give low latency, and the periodic sweep catches whatever they miss. */
export class Scheduler {
  readonly #services: Engine;
  readonly #options: StartOptions;
  /** How many sessions of each tenant are running. */
  readonly #running = new Map<string, number>();
  /** Sessions that have a slot, whether or not they are claimed yet. */
  readonly #active = new Set<string>();
  readonly #backOff = new Map<string, number>();
  /** Active sessions to retry at once if they fail. */
  readonly #woken = new Set<string>();
  readonly #unwatch: () => void;
  readonly #sweepEvery: number;
  readonly #onIdle = new Set<() => void>();
  #free: number;
  #sweeping?: Promise<void>;
  #again = false;
  #stopped = false;
  #cancelTimer?: () => void;

  constructor(services: Engine, options: StartOptions) {
    checkOptions(options, START_OPTIONS, "start()", "invalid-option");
    if (!isCount(options.concurrency ?? 1))
      throw new PerdureError("invalid-option", 'start() needs a whole number from 1 as "concurrency".');
    this.#services = services;
    this.#options = options;
    this.#free = options.concurrency ?? 100;
    this.#sweepEvery = options.sweepEvery ?? SWEEP_MS;
    this.#unwatch = services.store.watch(undefined, () => this.#requestSweep());
    this.#requestSweep();
  }

  /** Looks for work now. A session that is named is tried again, even if it has just failed. */
  wake(row?: Pick<SessionRow, "id">): void {
    if (row) this.#backOff.delete(row.id);
    if (row && this.#active.has(row.id)) this.#woken.add(row.id);
    this.#requestSweep();
  }

  /** Resolves when nothing is running, and a sweep has found nothing more to run. */
  idle(): Promise<void> {
    return new Promise((resolve) => {
      this.#onIdle.add(resolve);
      this.#requestSweep();
    });
  }

  /** Sweeps now, or right after the sweep that is under way. */
  #requestSweep(): void {
    if (this.#stopped) return;
    this.#again = true;
    this.#sweeping ??= this.#sweepWhileAsked();
  }

  async #sweepWhileAsked(): Promise<void> {
    let next = SWEEP_MS;
    while (this.#again && !this.#stopped) {
      // Coalesce the hints of one tick into one sweep.
      await new Promise(setImmediate);
      this.#again = false;
      next = await this.#sweep().catch((error) => {
        this.#report(error);
        return SWEEP_MS;
      });
    }
    this.#sweeping = undefined;
    if (!this.#active.size) {
      for (const resolve of this.#onIdle) resolve();
      this.#onIdle.clear();
    }
    this.#cancelTimer?.();
    if (!this.#stopped) this.#cancelTimer = this.#services.clock.after(next, () => this.#requestSweep());
  }

  /** Returns the time until the next sweep. */
  async #sweep(): Promise<number> {
    const { store, clock, ownership } = this.#services;
    const now = clock.now();
    for (const [id, until] of this.#backOff) if (until <= now) this.#backOff.delete(id);

    const queues = new Map<string, SessionRow[]>();
    let next = this.#sweepEvery;
    let found = 0;
    for (let page: SessionRow[] = [], more = true; more && found < this.#free * 2 && !this.#stopped; ) {
      page = await store.due(now + this.#sweepEvery, PAGE, page.at(-1));
      more = page.length === PAGE;
      for (const row of page) {
        if (this.#options.select && !(await this.#options.select(row))) continue;
        const wait = Math.max(row.wakeAt ?? 0, this.#backOff.get(row.id) ?? 0) - now;
        if (wait > 0) next = Math.min(next, wait);
        const queue = queues.get(row.tenant) ?? [];
        if (wait > 0 || this.#active.has(row.id) || ownership.holds(row)) continue;
        if (queue.length >= Math.min(this.#freeSlotsFor(row.tenant), this.#free)) continue;
        queues.set(row.tenant, queue);
        queue.push(row);
        found++;
      }
    }
    // The tenant with the least running goes next, so a flood from one does not starve the others.
    while (queues.size && this.#free > 0 && !this.#stopped) {
      const [tenant, queue] = [...queues].reduce((a, b) => (this.#count(b[0]) < this.#count(a[0]) ? b : a));
      const row = queue.shift();
      if (!queue.length) queues.delete(tenant);
      if (row) void this.#run(row);
    }
    return next;
  }

  #count(tenant: string): number {
    return this.#running.get(tenant) ?? 0;
  }

  #freeSlotsFor(tenant: string): number {
    const { perTenant } = this.#options;
    const max = typeof perTenant === "function" ? perTenant(tenant) : perTenant;
    return (max ?? Number.POSITIVE_INFINITY) - this.#count(tenant);
  }

  async #run(row: SessionRow): Promise<void> {
    this.#free--;
    this.#running.set(row.tenant, this.#count(row.tenant) + 1);
    this.#active.add(row.id);
    try {
      const drive = async () => (await this.#services.ownership.drive(row)).result;
      const result = await (this.#options.run?.(row, drive) ?? drive());
      if (result.error && isStoreError(result)) throw new PerdureError(result.error.code, result.error.message);
    } catch (error) {
      const code = codeOf(error);
      if (code !== "session-busy" && code !== "closed") {
        this.#backOff.set(row.id, this.#services.clock.now() + (code.startsWith("store-") ? SWEEP_MS : BACK_OFF_MS));
        // Another process may well have the agent.
        if (code !== "no-agent" || this.#options.onError) this.#report(error, row);
      }
    }
    if (this.#woken.delete(row.id)) this.#backOff.delete(row.id);
    this.#active.delete(row.id);
    this.#free++;
    this.#running.set(row.tenant, this.#count(row.tenant) - 1);
    if (!this.#count(row.tenant)) this.#running.delete(row.tenant);
    this.#requestSweep();
  }

  #report(error: unknown, row?: SessionRow): void {
    const { onError } = this.#options;
    if (onError) onError(error, row && { name: row.name, tenant: row.tenant });
    else
      process.emitWarning(`Perdure could not run ${row ? row.name : "the sessions that are due"}: ${messageOf(error)}`);
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    this.#unwatch();
    this.#cancelTimer?.();
    await this.#sweeping;
  }
}
