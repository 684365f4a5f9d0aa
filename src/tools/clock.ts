/** Time, as the runtime sees it. Tests pass a virtual one. */
export interface Clock {
  /** In milliseconds since 1970. */
  now(): number;
  /** A monotonic clock, in milliseconds. With it, a jump in `now` does not count as running time. */
  monotonic?(): number;
  /** Calls `fire` once, after a delay. Returns a function that cancels it. */
  after(milliseconds: number, fire: () => void): () => void;
}

/** `setTimeout` fires at once for anything longer. */
const LONGEST_TIMER = 2 ** 31 - 1;

/** The same clock as `performance.now`, which takes two milliseconds to load. */
export const monotonic = () => process.uptime() * 1000;

export const systemClock: Clock = {
  now: Date.now,
  monotonic,
  after(milliseconds, fire) {
    let timer: NodeJS.Timeout;
    const arm = (left: number) => {
      timer = setTimeout(left > LONGEST_TIMER ? () => arm(left - LONGEST_TIMER) : fire, Math.min(left, LONGEST_TIMER));
    };
    arm(Math.max(0, milliseconds));
    return () => clearTimeout(timer);
  },
};

/** Resolves after a while, or as soon as the signal aborts. */
export function pause(clock: Clock, milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const end = () => {
      cancel();
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const cancel = clock.after(milliseconds, end);
    signal?.addEventListener("abort", end);
  });
}
