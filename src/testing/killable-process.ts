import type { Commit, SessionKey, Store } from "../store/store.ts";
import type { Clock } from "../tools/clock.ts";

/** A new one each time, since a shared promise would keep every dead process in memory. */
const never = () => new Promise<never>(() => {});

/** Thrown into code that goes on running after its process has died, to keep it from having effects. */
export class Dead extends Error {}

/**
 * A simulated process that can be killed, with its own view of a store and a clock. Once it is dead, no call to the
 * store returns, no timer fires, and its sessions are free for the next process, just as after SIGKILL.
 */
export class KillableProcess {
  readonly store: Store;
  readonly clock: Clock;
  /** Resolves when it is dead and its sessions are free. */
  readonly died: Promise<void>;
  dead = false;
  #die!: () => void;
  readonly #real: Store;
  readonly #dies: (point: string) => boolean;
  readonly #cleanups = new Set<() => void>();
  readonly #claims = new Map<string, [SessionKey, number]>();
  readonly #writes = new Set<Promise<unknown>>();

  /** `dies` is asked at each point where a crash would matter. */
  constructor(store: Store, clock: Clock, dies: (point: string) => boolean) {
    this.#real = store;
    this.#dies = dies;
    this.died = new Promise<void>((resolve) => {
      this.#die = resolve;
    }).then(() => this.#releaseClaims());
    const after: Clock["after"] = (wait, fire) => (this.dead ? () => {} : this.#untilDeath(clock.after(wait, fire)));
    this.clock = { now: () => clock.now(), after };
    this.store = new Proxy(store, { get: (_, name: keyof Store) => this.#member(name) });
  }

  /** Says whether the process is still alive after this point. */
  survives(point: string): boolean {
    if (!this.dead && this.#dies(point)) this.kill();
    return !this.dead;
  }

  kill(): void {
    this.dead = true;
    for (const cleanup of this.#cleanups) cleanup();
    this.#die();
  }

  async #releaseClaims(): Promise<void> {
    await Promise.allSettled(this.#writes);
    for (const [session, epoch] of this.#claims.values()) await this.#real.abandon(session, epoch);
  }

  #untilDeath(cleanup: () => void): () => void {
    this.#cleanups.add(cleanup);
    return () => {
      this.#cleanups.delete(cleanup);
      cleanup();
    };
  }

  #member(name: keyof Store): unknown {
    const real = this.#real;
    const member = real[name];
    if (typeof member !== "function") return member;
    if (name === "publish") return member.bind(real);
    if (name === "watch") return (...args: Parameters<Store["watch"]>) => this.#untilDeath(real.watch(...args));
    return async (...args: unknown[]) => {
      const point = name === "commit" ? describe(args[0] as Commit) : undefined;
      if (point ? !this.survives(`before ${point}`) : this.dead) return never();
      const call = (member as (...args: unknown[]) => Promise<unknown>).apply(real, args).then((result) => {
        const session = args[0] as SessionKey;
        if (name === "claim" && result) this.#claims.set(session.id, [session, (result as { epoch: number }).epoch]);
        return result;
      });
      this.#writes.add(call);
      await call.catch(() => {});
      this.#writes.delete(call);
      return (point ? this.survives(`after ${point}`) : !this.dead) ? call : never();
    };
  }
}

const describe = ({ events }: Commit) => `the commit of ${events.map(({ type }) => type).join(", ") || "the release"}`;
