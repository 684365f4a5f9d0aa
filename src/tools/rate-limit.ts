import { milliseconds } from "../core/duration.ts";
import { type Clock, pause } from "./clock.ts";
import type { Tool } from "./tool.ts";

/** When each tool's latest calls started, or will, across all of the process's sessions. */
const starts = new WeakMap<object, number[]>();

/** Waits until a call is within its tool's rate limit. Calls are served in order. */
export async function waitForRateLimit({ rateLimit }: Tool, clock: Clock, signal: AbortSignal): Promise<void> {
  if (!rateLimit) return;
  const times = starts.get(rateLimit) ?? [];
  starts.set(rateLimit, times);
  const oldest = times.length >= rateLimit.calls ? times.shift() : undefined;
  const wait = oldest === undefined ? 0 : Math.max(0, oldest + milliseconds(rateLimit.per) - clock.now());
  times.push(clock.now() + wait);
  if (wait > 0) await pause(clock, wait, signal);
}
