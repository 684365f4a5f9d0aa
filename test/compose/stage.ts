import { onTestFinished } from "vitest";
import { type Clock, type Event, type OpenOptions, open, type Session } from "../../src/index.ts";

/** A runtime in memory, closed when the test ends. */
export async function stage(options: Partial<OpenOptions> = {}) {
  const runtime = await open({ store: ":memory:", ...options });
  onTestFinished(() => runtime.close({ grace: 0 }));
  return runtime;
}

/** The real clock, set forward at will. Timers that are already armed do not notice. */
export function movableClock(start: string): Clock & { set(time: string): void } {
  let offset = Date.parse(start) - Date.now();
  return {
    now: () => Date.now() + offset,
    after(milliseconds, fire) {
      const timer = setTimeout(fire, Math.min(milliseconds, 2 ** 31 - 1));
      return () => clearTimeout(timer);
    },
    set(time) {
      offset = Date.parse(time) - Date.now();
    },
  };
}

export async function eventsOf<T extends Event["type"]>(session: Pick<Session, "events">, type: T) {
  const found: Event[] = [];
  for await (const event of session.events()) if (event.type === type) found.push(event);
  return found as Event<T>[];
}

export const calls = (...pairs: [name: string, input?: unknown][]) => ({
  calls: pairs.map(([name, input]) => ({ name, input })),
});
