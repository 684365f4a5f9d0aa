import type { SessionContext } from "../../index.ts";
import type { Resource } from "../../tools/context.ts";
import type { Change } from "../../workspace/changes.ts";
import { identityOf, statOf } from "../../workspace/paths.ts";
import { MOVED } from "../../workspace/records.ts";
import { type Confinement, protectedFrom } from "../confinement.ts";
import { EXACT, type ExactWrite, INTERVAL, isOpen, movedTo, type Place, type WriteInterval } from "./timeline.ts";

/** Long enough for the turn's first request to be on its way. */
const WARM_UP_DELAY = 100;

/** A warm-up is only a head start. A server that made one for each of a thousand sessions would do little else. */
let isWarmingUp = false;

export const rootOf = (ctx: SessionContext): SessionContext => (ctx.parent ? rootOf(ctx.parent) : ctx);

export function recorderOf(ctx: SessionContext, { home, policy }: Confinement): Recorder {
  const { workspace, denyRead } = policy;
  const placeOf = () => ({
    workspace,
    identity: identityOf(statOf(workspace)),
    denyRead,
    protectedPaths: protectedFrom(ctx, policy),
  });
  return ctx.resource(INTERVAL, () => new Recorder(placeOf(), home));
}

const intervals = () => import("./interval.ts");

/**
 * Writes into a running session's log what it and its children do to the workspace, one record at a time. Each method
 * takes the context of the topmost session.
 */
export class Recorder implements Resource {
  readonly place: Place;
  readonly #home: string;
  readonly #closed = new AbortController();
  #queue: Promise<unknown> = Promise.resolve();
  #timer?: NodeJS.Timeout;
  #warmUp?: Promise<unknown>;
  /** The calls under way that may write unseen. */
  #running = 0;
  #hasJobs = false;
  #open?: WriteInterval;
  #watch?: { mark: string; dismiss(): void };
  #latest = 0;
  #warned = false;

  constructor(place: Place, home: string) {
    this.place = place;
    this.#home = home;
  }

  /** Stores what is new while the model thinks, so that the snapshot which a command waits for has little left to do. */
  warmUp({ session }: SessionContext): void {
    this.#timer ??= setTimeout(() => {
      if (isWarmingUp || this.#latest) return;
      isWarmingUp = true;
      this.#warmUp = intervals()
        .then(async ({ snapshotsOf }) => {
          const snapshots = snapshotsOf(this.place, this.#home, session.id, this.#closed.signal);
          await snapshots.take();
          // No write waits for this. If it is cut short, a later session does it.
          import("../../workspace/expiry.ts").then(({ expire }) => expire(snapshots.site.store)).catch(() => {});
        })
        .catch(() => {})
        .finally(() => {
          isWarmingUp = false;
        });
    }, WARM_UP_DELAY);
  }

  /** A call that may write `unseen` runs inside a write interval. */
  beforeCall(ctx: SessionContext, unseen: boolean): Promise<void> {
    return this.#inOrder(async () => {
      if (ctx.recall<ExactWrite>(EXACT)?.turn !== ctx.turn) await this.#remember(ctx, EXACT, {});
      if (unseen) this.#running++;
      await this.#settle(ctx);
    });
  }

  afterCall(ctx: SessionContext, { unseen, job, hooked }: Record<"unseen" | "job" | "hooked", boolean>): Promise<void> {
    return this.#inOrder(async () => {
      if (unseen && this.#running) this.#running--;
      this.#hasJobs ||= job;
      await (hooked ? this.#enter(ctx, "call") : this.#settle(ctx));
    });
  }

  /** Call it just before the change is made. One that then fails is harmless, since undo finds the file as it was. */
  beforeChange(ctx: SessionContext, changes: Change[]): Promise<void> {
    return this.#inOrder(async () => {
      if (!this.#running) await this.#enter(ctx, undefined);
      await this.#remember(ctx, EXACT, { changes, covered: this.#running > 0 || undefined });
    });
  }

  /** Ends what a crash left open, and tells the undo where the workspace is now. */
  beforeUndo(ctx: SessionContext): Promise<void> {
    return this.#inOrder(async () => {
      await this.#enter(ctx, undefined);
      await this.#remember(ctx, EXACT, {});
    });
  }

  /** No call is running now, not even one that ended with no outcome. */
  betweenSteps(ctx: SessionContext): Promise<void> {
    return this.#inOrder(() => {
      this.#running = 0;
      return this.#settle(ctx);
    });
  }

  rest(ctx: SessionContext): Promise<void> {
    return this.#inOrder(async () => {
      [this.#running, this.#hasJobs] = [0, false];
      await this.#settle(ctx);
      this.#watch?.dismiss();
      if (this.#watch) (await intervals()).forgetDeath(this.#watch.mark, this.#home);
      this.#watch = undefined;
      if (ctx.recall<ExactWrite>(EXACT)?.changes.length && !ctx.recall(INTERVAL)) await this.#recordBase(ctx);
    });
  }

  async close(): Promise<void> {
    clearTimeout(this.#timer);
    this.#closed.abort();
    await Promise.all([this.#queue, this.#warmUp]);
    this.#watch?.dismiss();
  }

  #settle(ctx: SessionContext): Promise<void> {
    return this.#enter(ctx, this.#running ? "call" : this.#hasJobs ? "background" : undefined);
  }

  /** Ends the open interval and begins another, unless it is of this kind already. */
  async #enter(ctx: SessionContext, kind: "call" | "background" | undefined): Promise<void> {
    const own = this.#open;
    if (own && own.turn === ctx.turn && kind === (own.background ? "background" : "call")) return;
    await this.#end(ctx);
    if (!kind) return;
    const since = this.#stamp();
    const { beginInterval, watchForDeath } = await intervals();
    await this.#warmUp;
    const mark = this.#watch?.mark ?? `${since}-${ctx.session.id}`;
    const begun = { ...this.place, turn: ctx.turn, since, owner: ctx.session.id, mark };
    const flags = { background: kind === "background" || undefined, copy: ctx.recall(MOVED) ? true : undefined };
    this.#open = await beginInterval({ ...begun, ...flags }, this.#home);
    if (!this.#open.fault) this.#watch ??= { mark, dismiss: watchForDeath(mark, this.#home) };
    await this.#record(ctx, this.#open);
  }

  async #end(ctx: SessionContext): Promise<void> {
    const [own, last] = [this.#open, ctx.recall<WriteInterval>(INTERVAL)];
    this.#open = undefined;
    if (!last || !isOpen(last)) return;
    const { endInterval, followMove, forgetDeath, markOf } = await intervals();
    const { workspace } = this.place;
    const [here = last] = ctx.recall(MOVED) ? [movedTo(workspace, last)] : followMove([last], workspace, this.#home);
    await this.#record(ctx, await endInterval(here, this.#home, { lost: !own, enter: true }));
    if (!own) forgetDeath(markOf(last), this.#home);
  }

  /** A session that has only used file tools has no snapshot yet, and a test case made from it needs one. */
  async #recordBase(ctx: SessionContext): Promise<void> {
    const { snapshotsOf } = await intervals();
    await this.#warmUp;
    const take = async () => snapshotsOf(this.place, this.#home, ctx.session.id).take({ prune: true });
    await this.#remember(ctx, INTERVAL, { base: await take().catch(() => undefined) });
  }

  #remember(ctx: SessionContext, namespace: string, more: Partial<ExactWrite>): Promise<void> {
    const write: ExactWrite = { ...this.place, turn: ctx.turn, since: Date.now(), changes: [], ...more };
    return ctx.remember(namespace, write, { local: true });
  }

  #record(ctx: SessionContext, interval: WriteInterval): Promise<void> {
    if (interval.fault && !this.#warned) {
      ctx.notice(`No snapshot was taken, so undo will not restore what commands change. ${interval.fault}`);
    }
    this.#warned = interval.fault !== undefined;
    return ctx.remember(INTERVAL, interval, { local: true });
  }

  /** The time, but never the same twice, since it names an interval. */
  #stamp(): number {
    this.#latest = Math.max(Date.now(), this.#latest + 1);
    return this.#latest;
  }

  #inOrder(work: () => Promise<void>): Promise<void> {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {});
    return done;
  }
}
