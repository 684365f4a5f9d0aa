import { setTimeout as sleep } from "node:timers/promises";
import { type UsageQuery, type UsageReport, usage } from "../observe/usage.ts";
import type { Runtime } from "../runtime/runtime.ts";

/** With `partial`, older sessions are still being counted. */
export type Figures = UsageReport & { partial: boolean };

const PATIENCE_MS = 1000;

/** Usage for pages. The first count of a store reads every log, so it runs once for them all, and none waits long. */
export class Charts {
  readonly #runtime: Runtime;
  #count?: { done: Promise<true>; slow: Promise<false> };

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  async figures(query: UsageQuery): Promise<Figures> {
    this.#count ??= {
      done: usage(this.#runtime, { by: [] })
        .then(() => true as const)
        .finally(() => {
          this.#count = undefined;
        }),
      slow: sleep(PATIENCE_MS, false, { ref: false }),
    };
    const whole = await Promise.race([this.#count.done, this.#count.slow]);
    return { ...(await usage(this.#runtime, { ...query, counted: true })), partial: !whole };
  }
}
