import type { Documents } from "../store/store.ts";
import type { SessionContext } from "../tools/context.ts";
import type { Extension } from "../tools/extension.ts";
import { JsonDocuments } from "./documents.ts";
import { Rates } from "./rates.ts";
import { DAY, isMetered, Ledger } from "./spend.ts";
import { TryLater } from "./try-later.ts";

export interface Quota {
  requestsPerMinute?: number;
  /** Sessions that run at once. Others wait their turn. */
  concurrency?: number;
  tokensPerDay?: number;
  /** In US dollars. A model that turns out to have no known price is refused. */
  costPerDay?: number;
}

/** The tenant name for the default quota, which fills the gaps in each tenant's own. */
export const EVERY_TENANT = "*";

/** The maximum age of this process's cached quotas. */
export const QUOTAS_FRESH_MS = 1000;

const copies = new WeakMap<Documents, Quotas>();

/** The one copy of a store's quotas that this process's requests, scheduler and sessions share. */
export function quotasIn(documents: Documents): Quotas {
  const quotas = copies.get(documents) ?? new Quotas(documents);
  copies.set(documents, quotas);
  return quotas;
}

export class Quotas {
  readonly ledger: Ledger;
  readonly #stored: JsonDocuments<Quota>;
  readonly #rates: Rates;
  #known = new Map<string, Quota>();
  /** When the read began that gave `#known`. */
  #readAt = Number.NEGATIVE_INFINITY;
  #refreshing?: Promise<void>;

  constructor(documents: Documents) {
    this.ledger = new Ledger(documents);
    this.#stored = new JsonDocuments(documents, "quota");
    this.#rates = new Rates(documents);
  }

  async refresh(): Promise<void> {
    const began = performance.now();
    const entries = await this.#stored.entries();
    // A read that began later has come back first.
    if (began < this.#readAt) return;
    this.#known = new Map(entries);
    this.#readAt = began;
    this.#rates.forgetEnded();
  }

  /** As of the last refresh. */
  of(tenant: string): Quota {
    return { ...this.#known.get(EVERY_TENANT), ...this.#known.get(tenant) };
  }

  /** At most a second old. All who ask in one second share one read of the store. */
  async current(tenant: string): Promise<Quota> {
    if (performance.now() - this.#readAt > QUOTAS_FRESH_MS) {
      this.#refreshing ??= this.refresh().finally(() => {
        this.#refreshing = undefined;
      });
      await this.#refreshing;
    }
    return this.of(tenant);
  }

  async set(tenant: string, quota: Quota): Promise<void> {
    await this.#stored.update(tenant, () => quota);
    await this.refresh();
  }

  /** Counts a request, and throws if the tenant may make no more for now. */
  count(tenant: string): Promise<void> {
    return this.#rates.count(tenant, this.of(tenant).requestsPerMinute);
  }

  /** Throws if new work would only end at the tenant's limit. */
  async admit(tenant: string): Promise<void> {
    const quota = this.of(tenant);
    const problem = isMetered(quota) && (await this.ledger.exhaustion(tenant, quota));
    if (problem) throw new TryLater(problem.code, problem.message, (DAY - (Date.now() % DAY)) / 1000);
  }
}

const quotaOf = (ctx: SessionContext) => quotasIn(ctx.documents).current(ctx.session.tenant);

export const spending: Extension = {
  budget: {
    applies: async (ctx) => isMetered(await quotaOf(ctx)),
    reserve: async (estimate, ctx) => quotasIn(ctx.documents).ledger.reserve(estimate, await quotaOf(ctx), ctx),
    async settle(ctx) {
      if (isMetered(await quotaOf(ctx))) await quotasIn(ctx.documents).ledger.settle(ctx);
    },
  },
};
