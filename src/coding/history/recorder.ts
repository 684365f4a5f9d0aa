import type { SessionContext } from "../../index.ts";
import type { Resource } from "../../tools/context.ts";
import type { Change } from "../../workspace/changes.ts";
import { identityOf, statOf } from "../../workspace/paths.ts";
import { MOVED } from "../../workspace/records.ts";
import { type Confinement, protectedPathsFor } from "../confinement.ts";
import {
  EXACT_RECORD,
  type ExactWrite,
  INTERVAL_RECORD,
  isOpen,
  movedTo,
  type SnapshotLocation,
  type WriteInterval,
} from "./timeline.ts";

/** Long enough for the turn's first request to be on its way. */
const WARM_UP_DELAY = 100;

/** One warm-up at a time in a process. It is only an optimisation, and a server may have a thousand sessions. */
let isWarmingUp = false;

export function recorderOf(ctx: SessionContext, { home, policy }: Confinement): ChangeRecorder {
  const { workspace, denyRead } = policy;
  const locate = () => ({
    workspace,
    identity: identityOf(statOf(workspace)),
    denyRead,
    protectedPaths: protectedPathsFor(ctx, policy),
  });
  return ctx.resource(INTERVAL_RECORD, () => new ChangeRecorder(locate(), home));
}

const intervals = () => import("./interval.ts");

/**
 * Records in a session's log what it and its subagents do to the workspace, one record at a time. Each method takes the
 * context of the root session.
 */
export class ChangeRecorder implements Resource {
  readonly location: SnapshotLocation;
  readonly #home: string;
  readonly #closed = new AbortController();
  #queue: Promise<unknown> = Promise.resolve();
  #timer?: NodeJS.Timeout;
  #warmUp?: Promise<unknown>;
  /** For each running call that may write files without recording them, the id of the session that made it. */
  #running: string[] = [];
  /** The ids of the subagents that will call `betweenSteps` when they stop. An agent of the user's own does not. */
  readonly reporting = new Set<string>();
  #hasJobs = false;
  #open?: WriteInterval;
  #watch?: { mark: string; stop(): void };
  #latest = 0;
  #warned = false;

  constructor(location: SnapshotLocation, home: string) {
    this.location = location;
    this.#home = home;
  }

  /** Takes a snapshot while the model thinks, so that the one which a command waits for is quick. */
  warmUp({ session }: SessionContext): void {
    this.#timer ??= setTimeout(() => {
      if (isWarmingUp || this.#latest) return;
      isWarmingUp = true;
      this.#warmUp = intervals()
        .then(async ({ snapshotsOf }) => {
          const snapshots = snapshotsOf(this.location, this.#home, session.id, this.#closed.signal);
          await snapshots.take();
          // No write waits for this. If it is cut short, a later session does it.
          import("../../workspace/expiry.ts")
            .then(({ expireSnapshots }) => expireSnapshots(snapshots.context.store))
            .catch(() => {});
        })
        .catch(() => {})
        .finally(() => {
          isWarmingUp = false;
        });
    }, WARM_UP_DELAY);
  }

  /** `untracked` means that the call may write files without recording them, so it runs inside a write interval. */
  beforeCall(ctx: SessionContext, caller: string, untracked: boolean): Promise<void> {
    return this.#enqueue(async () => {
      if (ctx.recall<ExactWrite>(EXACT_RECORD)?.turn !== ctx.turn) await this.#remember(ctx, EXACT_RECORD, {});
      if (untracked) this.#running.push(caller);
      await this.#updateInterval(ctx);
    });
  }

  afterCall(
    ctx: SessionContext,
    caller: string,
    { untracked, job, hooked }: Record<"untracked" | "job" | "hooked", boolean>,
  ): Promise<void> {
    return this.#enqueue(async () => {
      if (untracked && this.#running.includes(caller)) this.#running.splice(this.#running.indexOf(caller), 1);
      this.#hasJobs ||= job;
      await (hooked ? this.#switchInterval(ctx, "call") : this.#updateInterval(ctx));
    });
  }

  /** Call it just before the change is made. One that then fails is harmless, since undo finds the file as it was. */
  beforeChange(ctx: SessionContext, changes: Change[]): Promise<void> {
    return this.#enqueue(async () => {
      if (!this.#running.length) await this.#switchInterval(ctx, undefined);
      await this.#remember(ctx, EXACT_RECORD, { changes, covered: this.#running.length > 0 || undefined });
    });
  }

  /** Ends any interval that a crash left open, and records the current workspace for the undo. */
  beforeUndo(ctx: SessionContext): Promise<void> {
    return this.#enqueue(async () => {
      await this.#switchInterval(ctx, undefined);
      await this.#remember(ctx, EXACT_RECORD, {});
    });
  }

  /** No call of `caller` is running now, not even one that ended with no outcome. A background subagent's may be. */
  betweenSteps(ctx: SessionContext, caller: string): Promise<void> {
    return this.#enqueue(() => {
      this.reporting.delete(caller);
      const isRoot = caller === ctx.session.id;
      this.#running = this.#running.filter((id) => (isRoot ? this.reporting.has(id) : id !== caller));
      return this.#updateInterval(ctx);
    });
  }

  onIdle(ctx: SessionContext): Promise<void> {
    return this.#enqueue(async () => {
      [this.#running, this.#hasJobs] = [[], false];
      await this.#updateInterval(ctx);
      this.#watch?.stop();
      if (this.#watch) (await intervals()).removeExitMarker(this.#watch.mark, this.#home);
      this.#watch = undefined;
      if (ctx.recall<ExactWrite>(EXACT_RECORD)?.changes.length && !ctx.recall(INTERVAL_RECORD))
        await this.#recordBase(ctx);
    });
  }

  async close(): Promise<void> {
    clearTimeout(this.#timer);
    this.#closed.abort();
    await Promise.all([this.#queue, this.#warmUp]);
    this.#watch?.stop();
  }

  #updateInterval(ctx: SessionContext): Promise<void> {
    return this.#switchInterval(ctx, this.#running.length ? "call" : this.#hasJobs ? "background" : undefined);
  }

  /** Ends the open interval and begins another, unless it is of this kind already. */
  async #switchInterval(ctx: SessionContext, kind: "call" | "background" | undefined): Promise<void> {
    const own = this.#open;
    if (own && own.turn === ctx.turn && kind === (own.background ? "background" : "call")) return;
    await this.#end(ctx);
    if (!kind) return;
    const since = this.#uniqueTime();
    const { beginInterval, watchForExit } = await intervals();
    await this.#warmUp;
    const mark = this.#watch?.mark ?? `${since}-${ctx.session.id}`;
    const begun = { ...this.location, turn: ctx.turn, since, owner: ctx.session.id, mark };
    const flags = { background: kind === "background" || undefined, copy: ctx.recall(MOVED) ? true : undefined };
    this.#open = await beginInterval({ ...begun, ...flags }, this.#home);
    if (!this.#open.fault) this.#watch ??= { mark, stop: watchForExit(mark, this.#home) };
    await this.#record(ctx, this.#open);
  }

  async #end(ctx: SessionContext): Promise<void> {
    const [own, last] = [this.#open, ctx.recall<WriteInterval>(INTERVAL_RECORD)];
    this.#open = undefined;
    if (!last || !isOpen(last)) return;
    const { endInterval, followMove, removeExitMarker, exitMarkerOf } = await intervals();
    const { workspace } = this.location;
    const [here = last] = ctx.recall(MOVED) ? [movedTo(workspace, last)] : followMove([last], workspace, this.#home);
    await this.#record(ctx, await endInterval(here, this.#home, { lost: !own, enter: true }));
    if (!own) removeExitMarker(exitMarkerOf(last), this.#home);
  }

  /** A session that has only used file tools has no snapshot yet, and a test case made from it needs one. */
  async #recordBase(ctx: SessionContext): Promise<void> {
    const { snapshotsOf } = await intervals();
    await this.#warmUp;
    const take = async () => snapshotsOf(this.location, this.#home, ctx.session.id).take({ prune: true });
    await this.#remember(ctx, INTERVAL_RECORD, { base: await take().catch(() => undefined) });
  }

  #remember(ctx: SessionContext, namespace: string, more: Partial<ExactWrite>): Promise<void> {
    const write: ExactWrite = { ...this.location, turn: ctx.turn, since: Date.now(), changes: [], ...more };
    return ctx.remember(namespace, write, { local: true });
  }

  #record(ctx: SessionContext, interval: WriteInterval): Promise<void> {
    if (interval.fault && !this.#warned) {
      ctx.notice(`No snapshot was taken, so undo will not restore what commands change. ${interval.fault}`);
    }
    this.#warned = interval.fault !== undefined;
    return ctx.remember(INTERVAL_RECORD, interval, { local: true });
  }

  /** The current time, made unique because it identifies an interval. */
  #uniqueTime(): number {
    this.#latest = Math.max(Date.now(), this.#latest + 1);
    return this.#latest;
  }

  #enqueue(work: () => Promise<void>): Promise<void> {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {});
    return done;
  }
}
