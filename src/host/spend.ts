import type { Problem } from "../core/errors.ts";
import { tokensOf } from "../core/usage.ts";
import type { Documents } from "../store/store.ts";
import type { SessionContext } from "../tools/context.ts";
import { Shelf } from "./documents.ts";

export const DAY = 86_400_000;
/** The record of how far a session's replies have been charged. */
const CHARGED = "quota.charged";

export interface Spent {
  tokens: number;
  cost: number;
}

interface DaysSpend extends Spent {
  /** Days since 1970, in UTC. */
  day: number;
}

interface Allowance {
  tokensPerDay?: number;
  costPerDay?: number;
}

export const isMetered = (quota: Allowance) => quota.tokensPerDay !== undefined || quota.costPerDay !== undefined;

/** Why a tenant may spend no more, if that is so. */
export function exhaustion({ tokens, cost }: Spent, quota: Allowance): Problem | undefined {
  const { tokensPerDay = Number.POSITIVE_INFINITY, costPerDay = Number.POSITIVE_INFINITY } = quota;
  if (tokens < tokensPerDay && cost < costPerDay) return undefined;
  const used = tokens < tokensPerDay ? `$${costPerDay}` : `${tokensPerDay} tokens`;
  const message = `The tenant has spent its ${used} for today. Go on after 00:00 UTC, or ask the operator for more.`;
  return { code: "quota-spend", message };
}

/** A process whose clock is behind must not wipe out the day that another has begun. */
function today(spend: DaysSpend | undefined, now: number): DaysSpend {
  const day = Math.floor(now / DAY);
  return spend && (spend.day === day || spend.day === day + 1) ? spend : { day, tokens: 0, cost: 0 };
}

/** What each tenant has spent today, over all processes on the store. */
export class Ledger {
  readonly #shelf: Shelf<DaysSpend>;

  constructor(documents: Documents) {
    this.#shelf = new Shelf(documents, "spend");
  }

  async spent(tenant: string): Promise<Spent> {
    const { tokens, cost } = today(await this.#shelf.get(tenant), Date.now());
    return { tokens, cost };
  }

  /** Adds the session's new replies, and gives the sum. A crash between the two writes charges twice, never not. */
  async charge(ctx: SessionContext): Promise<Spent> {
    const now = ctx.now();
    const replies = (await ctx.events(ctx.recall<number>(CHARGED))).filter((event) => event.type === "model.replied");
    const last = replies.at(-1);
    if (!last) return today(await this.#shelf.get(ctx.session.tenant), now);
    const sum = await this.#shelf.update(ctx.session.tenant, (stored) => {
      const spend = { ...today(stored, now) };
      for (const { time, data } of replies) {
        if (time < now - (now % DAY)) continue;
        spend.tokens += tokensOf(data.usage);
        spend.cost += data.usage.cost ?? 0;
      }
      return spend;
    });
    void ctx.remember(CHARGED, last.seq);
    return sum;
  }
}
