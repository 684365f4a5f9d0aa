import { setImmediate as tick } from "node:timers/promises";
import { type Duration, milliseconds } from "../core/duration.ts";
import type { Clock } from "../tools/clock.ts";

/** Turns of the event loop that the runtime gets, to act on one timer before the next fires. */
const SETTLING_TICKS = 50;

export interface VirtualClock extends Clock {
  /** Jumps ahead, and fires the timers that are then due, in order. */
  advance(duration: Duration): Promise<void>;
  /** When the next timer is due. */
  readonly next: number | undefined;
}

/** A clock for `open` that stands still until it is advanced. */
export function virtualClock(start: Date | number = Date.UTC(2030, 0, 1)): VirtualClock {
  let now = Number(start);
  const timers = new Set<{ at: number; fire(): void }>();
  return {
    now: () => now,
    after(wait, fire) {
      const timer = { at: now + Math.max(0, wait), fire };
      timers.add(timer);
      return () => void timers.delete(timer);
    },
    get next() {
      return timers.size ? Math.min(...[...timers].map(({ at }) => at)) : undefined;
    },
    async advance(duration) {
      const end = now + milliseconds(duration);
      // Timers that these set in turn are counted from the end, so a sweep each second costs nothing over a year.
      const due = [...timers].filter(({ at }) => at <= end).sort((a, b) => a.at - b.at);
      now = end;
      for (const timer of due) {
        if (!timers.delete(timer)) continue;
        timer.fire();
        for (let n = 0; n < SETTLING_TICKS; n++) await tick();
      }
    },
  };
}
