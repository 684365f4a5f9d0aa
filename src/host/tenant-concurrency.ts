import { takeSlot } from "../cluster/slots.ts";
import { codeOf, PerdureError } from "../core/errors.ts";
import type { StartOptions } from "../runtime/scheduler.ts";
import type { Store } from "../store/store.ts";
import type { Quotas } from "./quotas.ts";

/** How long to skip a tenant whose slots are all taken by other processes. */
const FULL_MS = 500;

/** For a scheduler: limits each tenant to its `concurrency`, with the same slots that workers use. */
export function tenantConcurrency(store: Store, quotas: Quotas): Pick<StartOptions, "perTenant" | "run"> {
  const fullUntil = new Map<string, number>();
  return {
    perTenant: (tenant) => ((fullUntil.get(tenant) ?? 0) > performance.now() ? 0 : quotas.of(tenant).concurrency),
    async run(row, drive) {
      const { concurrency } = await quotas.current(row.tenant);
      if (concurrency === undefined) return drive();
      const free = await takeSlot(store, row, concurrency).catch((error) => {
        if (codeOf(error) !== "quota-concurrency") throw error;
        fullUntil.set(row.tenant, performance.now() + FULL_MS);
        throw new PerdureError("session-busy", error.message);
      });
      return drive().finally(() => free().then(() => fullUntil.delete(row.tenant)));
    },
  };
}
