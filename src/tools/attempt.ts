import type { EventData } from "../core/events.ts";
import { type Clock, pause } from "./clock.ts";
import { NeverBegan, OutcomeUnknown, type ToolContext } from "./context.ts";

/** How long a tool has to end, once its signal has aborted. */
const GRACE_MS = 2000;
const RETRY_DELAYS_MS = [200, 1000];

type Cause = EventData["call.lost"]["cause"];

/** How one run of a tool's code ended: with a value, with an error, or with no word on its effect. */
export type Attempt = { value: unknown } | { error: unknown } | { cause: Cause; lingering?: true; known?: string };

/** The reason on a signal that the runtime aborted. */
export class Stopped extends Error {
  override readonly name = "AbortError";
  override readonly cause: Cause;

  constructor(cause: "timeout" | "cancelled" | "shutdown") {
    super(
      { timeout: "The call timed out.", cancelled: "The call was cancelled.", shutdown: "The runtime is closing." }[
        cause
      ],
    );
    this.cause = cause;
  }
}

/** Runs a tool's code under a timeout. A value counts even if it is late, but a late error proves nothing. */
export function attempt(run: (ctx: ToolContext) => unknown, outer: ToolContext, clock: Clock, timeout: number) {
  return new Promise<Attempt>((resolve) => {
    const controller = new AbortController();
    let stopped: Stopped | undefined;
    let ended = false;
    let cancelTimer = clock.after(timeout, () => stop(new Stopped("timeout")));

    function end(result: Attempt): void {
      ended = true;
      cancelTimer();
      outer.signal.removeEventListener("abort", onAbort);
      resolve(result);
    }
    function stop(reason: Stopped): void {
      if (stopped) return;
      stopped = reason;
      cancelTimer();
      cancelTimer = clock.after(GRACE_MS, () => end({ cause: reason.cause, lingering: true }));
      controller.abort(reason);
    }
    function keepAlive(): void {
      if (stopped || ended) return;
      cancelTimer();
      cancelTimer = clock.after(timeout, () => stop(new Stopped("timeout")));
    }
    function fail(error: unknown): void {
      const known = error instanceof OutcomeUnknown ? error.message : undefined;
      if (error instanceof NeverBegan || (!stopped && known === undefined)) end({ error });
      else end({ cause: stopped?.cause ?? "fault", known });
    }
    const onAbort = () => stop(outer.signal.reason as Stopped);
    outer.signal.addEventListener("abort", onAbort);

    const ctx: ToolContext = Object.create(outer, {
      signal: { value: controller.signal },
      keepAlive: { value: keepAlive },
    });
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
