import { Metrics } from "../runtime/metrics.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { sessionsOf } from "../store/walk.ts";

const MAX_DUE = 10_000;

/** Counts what this runtime drives from now on, and the store's sessions whenever it is asked. */
export function metricsOf(runtime: Runtime): Metrics {
  const { store, services } = runtime;
  const metrics = new Metrics(async () => {
    const counts = { running: 0, waiting: 0, due: (await store.due(services.clock.now(), MAX_DUE)).length };
    for (const state of ["waiting", "suspended"] as const) {
      for await (const { held } of sessionsOf(store, { state, parent: null })) {
        if (held) counts.running++;
        else if (state === "waiting") counts.waiting++;
      }
    }
    return counts;
  });
  runtime.listen((event) => metrics.observe(event));
  return metrics;
}
