import type { Documents } from "../store/store.ts";
import { JsonDocuments } from "./documents.ts";
import { TryLater } from "./try-later.ts";

const MINUTE = 60_000;
/** For a tenant with no quota. It only guards this process, so the store is not asked. */
const DEFAULT_RATE = 60_000;
/** A lease takes at most this share of the minute's remaining requests, so that an idle server wastes few. */
const SHARE = 1 / 8;

/** A tenant's minute in the store. It begins with the first request after the last one ended. */
interface Minute {
  ends: number;
  leased: number;
}

/** This process's part of a minute. */
interface Lease {
  rate: number | undefined;
  ends: number;
  used: number;
  left: number;
  /** The store has no more to give in this minute. */
  exhausted: boolean;
}

/** Limits each tenant's requests per minute across all servers. Each request uses one from a lease. */
export class Rates {
  readonly #stored: JsonDocuments<Minute>;
  readonly #leases = new Map<string, Lease>();
  readonly #renewals = new Map<string, Promise<unknown>>();

  constructor(documents: Documents) {
    this.#stored = new JsonDocuments(documents, "rate");
  }

  /** Throws if the tenant's minute has no request left. */
  async count(tenant: string, rate: number | undefined): Promise<void> {
    for (;;) {
      const held = this.#leases.get(tenant);
      const lease = held && held.rate === rate && Date.now() < held.ends ? held : undefined;
      if (lease?.left) {
        lease.left--;
        lease.used++;
        return;
      }
      if (lease?.exhausted) {
        const cause = `The tenant is over its ${rate ?? DEFAULT_RATE} requests a minute`;
        throw new TryLater(
          "quota-rate",
          `${cause}. Wait as long as Retry-After says.`,
          (lease.ends - Date.now()) / 1000,
        );
      }
      if (!this.#renewals.has(tenant)) {
        const renewal = this.#take(tenant, rate, lease?.used ?? 0).then((taken) => this.#leases.set(tenant, taken));
        this.#renewals.set(
          tenant,
          renewal.finally(() => this.#renewals.delete(tenant)),
        );
      }
      await this.#renewals.get(tenant);
    }
  }

  forgetEnded(): void {
    for (const [tenant, { ends }] of this.#leases) if (ends <= Date.now()) this.#leases.delete(tenant);
  }

  /** Takes as many as this process has used in the minute, so leases double while requests keep coming. */
  async #take(tenant: string, rate: number | undefined, used: number): Promise<Lease> {
    if (rate === undefined) return { rate, ends: Date.now() + MINUTE, used, left: DEFAULT_RATE, exhausted: true };
    let left = 0;
    const { ends, leased } = await this.#stored.update(tenant, (stored) => {
      const minute = stored && Date.now() < stored.ends ? stored : { ends: Date.now() + MINUTE, leased: 0 };
      left = Math.min(Math.max(used, 1), Math.ceil(Math.max(0, rate - minute.leased) * SHARE));
      return { ends: minute.ends, leased: minute.leased + left };
    });
    return { rate, ends, used, left, exhausted: leased >= rate };
  }
}
