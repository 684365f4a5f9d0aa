import type { Extension, SessionContext } from "../../index.ts";
import type { Resource } from "../../tools/context.ts";
import { MOVED } from "../../workspace/records.ts";
import { type Confinement, protectedFrom } from "../confinement.ts";
import { isOpen, movedTo, type Place, STRETCH, type Stretch, UNDO } from "./timeline.ts";

/** Long enough for the turn's first request to be on its way. */
const WARM_UP_DELAY = 100;

/** A warm-up is only a head start. A server that made one for each of a thousand sessions would do little else. */
let isWarmingUp = false;

const rootOf = (ctx: SessionContext): SessionContext => (ctx.parent ? rootOf(ctx.parent) : ctx);

/** Takes a snapshot before each turn's first write, and another when the session rests, for `undo` and `diff`. */
export function history({ home, policy }: Confinement): Extension {
  const { workspace, denyRead, tier } = policy;
  // The files are on another machine.
  if (tier?.kind === "ssh") return {};
  const placeOf = (ctx: SessionContext) => ({ workspace, denyRead, protectedPaths: protectedFrom(ctx, policy) });
  const recorderOf = (ctx: SessionContext) => ctx.resource(STRETCH, () => new Recorder(placeOf(ctx), home));
  return {
    notes(ctx) {
      if (!ctx.parent) recorderOf(ctx).warmUp();
      return [];
    },
    async beforeStart({ tool, input }, ctx) {
      const readOnly = typeof tool.readOnly === "function" ? tool.readOnly(input) : tool.readOnly;
      if (!tool.name.startsWith(UNDO) && !readOnly) await recorderOf(ctx).begin(rootOf(ctx));
    },
    async rest(ctx) {
      if (!ctx.parent) await recorderOf(ctx).end(ctx);
    },
  };
}

/** Begins and ends the stretches of one running session and its children, one change at a time. */
class Recorder implements Resource {
  readonly #place: Place;
  readonly #home: string;
  readonly #closed = new AbortController();
  #queue: Promise<unknown> = Promise.resolve();
  #timer?: NodeJS.Timeout;
  #own?: { turn: number; dismissWatcher?(): void };

  constructor(place: Place, home: string) {
    this.#place = place;
    this.#home = home;
  }

  /** Stores what is new while the model thinks, so that the snapshot which a write waits for has little left to do. */
  warmUp(): void {
    this.#timer ??= setTimeout(() => {
      if (isWarmingUp) return;
      isWarmingUp = true;
      this.#inTurn(async () => {
        const { snapshotsOf } = await import("./stretch.ts");
        const snapshots = snapshotsOf(this.#place, this.#home, this.#closed.signal);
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

  begin(ctx: SessionContext): Promise<void> {
    clearTimeout(this.#timer);
    return this.#inTurn(async () => {
      if (this.#own?.turn === ctx.turn) return;
      await this.#end(ctx);
      const { beginStretch, watchForDeath } = await import("./stretch.ts");
      const stretch = await beginStretch(this.#place, this.#home, ctx.turn);
      this.#own = { turn: ctx.turn, dismissWatcher: stretch.fault ? undefined : watchForDeath(stretch, this.#home) };
      await this.#record(ctx, stretch);
    });
  }

  async end(ctx: SessionContext): Promise<void> {
    const last = ctx.recall<Stretch>(STRETCH);
    // A turn that wrote nothing doesn't wait for the warm-up.
    if (this.#own || (last && isOpen(last))) await this.#inTurn(() => this.#end(ctx));
  }

  async close(): Promise<void> {
    clearTimeout(this.#timer);
    this.#closed.abort();
    await this.#queue;
    this.#own?.dismissWatcher?.();
  }

  async #end(ctx: SessionContext): Promise<void> {
    const last = ctx.recall<Stretch>(STRETCH);
    if (last && isOpen(last)) {
      const { endStretch, forgetDeath } = await import("./stretch.ts");
      const here = movedTo(ctx.recall<string>(MOVED) && this.#place.workspace, last);
      await this.#record(ctx, await endStretch(here, this.#home, await ctx.events(last.turn - 1)));
      forgetDeath(last, this.#home);
    }
    this.#own?.dismissWatcher?.();
    this.#own = undefined;
  }

  #record(ctx: SessionContext, stretch: Stretch): Promise<void> {
    if (stretch.fault)
      ctx.notice(`No snapshot was taken, so undo will not restore this turn's files. ${stretch.fault}`);
    return ctx.remember(STRETCH, stretch, { local: true });
  }

  #inTurn(work: () => Promise<void>): Promise<void> {
    const done = this.#queue.then(work);
    this.#queue = done.catch(() => {});
    return done;
  }
}
