import type { EventData } from "../core/events.ts";
import { type Clock, pause } from "./clock.ts";
import { NeverBegan, OutcomeUnknown, type ToolContext } from "./context.ts";
import type { Stop } from "./stop.ts";

/** How long a tool has to end, once its signal has aborted. */
const GRACE_MS = 2000;
const RETRY_DELAYS_MS = [200, 1000];

type Cause = EventData["call.lost"]["cause"];

interface AttemptContext {
  ctx: ToolContext;
  stop: Stop;
  clock: Clock;
}

/** How one attempt ended: with a value, an error, or an unknown outcome. */
export type Attempt = { value: unknown } | { error: unknown } | { cause: Cause; lingering?: true; known?: string };

/** Runs a tool's code with a timeout. A late value still counts, but a late error leaves the outcome unknown. */
export function attempt(run: (ctx: ToolContext) => unknown, { ctx, stop, clock }: AttemptContext, timeout: number) {
  return new Promise<Attempt>((resolve) => {
    const timeOut = () => stop.stop("timeout");
    let cancelTimer = clock.after(timeout, timeOut);

    function end(result: Attempt): void {
      cancelTimer();
      stop.onStop = undefined;
      resolve(result);
    }
    function fail(error: unknown): void {
      const known = error instanceof OutcomeUnknown ? error.message : undefined;
      if (error instanceof NeverBegan || (!stop.cause && known === undefined)) end({ error });
      else end({ cause: stop.cause ?? "fault", known });
    }
    stop.onStop = () => {
      cancelTimer();
      cancelTimer = clock.after(GRACE_MS, () => end({ cause: stop.cause ?? "fault", lingering: true }));
    };
    ctx.keepAlive = () => {
      if (stop.cause || !stop.onStop) return;
      cancelTimer();
      cancelTimer = clock.after(timeout, timeOut);
    };
    runUntilBegun(run, ctx, clock).then((value) => end({ value }), fail);
  });
}

async function runUntilBegun(run: (ctx: ToolContext) => unknown, ctx: ToolContext, clock: Clock): Promise<unknown> {
  for (let tries = 0; ; tries++) {
    try {
      return await run(ctx);
    } catch (error) {
      const delay = RETRY_DELAYS_MS[tries];
      if (!(error instanceof NeverBegan) || delay === undefined) throw error;
      await pause(clock, delay, ctx.signal);
      if (ctx.signal.aborted) throw error;
    }
  }
}
