import { z } from "zod";
import type { Problem } from "../core/errors.ts";
import { tokensOf } from "../core/usage.ts";
import type { Documents } from "../store/store.ts";
import type { SessionContext } from "../tools/context.ts";
import type { Extension } from "../tools/extension.ts";
import { Shelf } from "./documents.ts";
import { TryLater } from "./problems.ts";

export const Quota = z.strictObject({
  requestsPerMinute: z.int().positive().optional(),
  /** Sessions that run at once. Others wait their turn. */
  concurrency: z.int().positive().optional(),
  tokensPerDay: z.int().nonnegative().optional(),
  /** In US dollars. A model with no known price costs nothing here, so set `tokensPerDay` too. */
  costPerDay: z.number().nonnegative().optional(),
});
export type Quota = z.infer<typeof Quota>;

/** In place of a tenant's name: the quota of every tenant, for whatever its own leaves out. */
export const EVERY_TENANT = "*";

const DEFAULT_RATE = 60_000;
const MINUTE = 60_000;
const DAY = 86_400_000;
/** The record of how far a session's replies have been charged. */
const CHARGED = "quota.charged";

interface Spend {
  /** Days since 1970, in UTC. */
  day: number;
  tokens: number;
  cost: number;
}

const quotasIn = (documents: Documents) => new Shelf<Quota>(documents, "quota");
const spendIn = (documents: Documents) => new Shelf<Spend>(documents, "spend");
const isMetered = (quota: Quota) => quota.tokensPerDay !== undefined || quota.costPerDay !== undefined;

function today(spend: Spend | undefined, now: number): Spend {
  const day = Math.floor(now / DAY);
  return spend?.day === day ? spend : { day, tokens: 0, cost: 0 };
}

/** Why a tenant may spend no more, if that is so. */
async function exhaustion(documents: Documents, tenant: string, quota: Quota, now: number) {
  if (!isMetered(quota)) return undefined;
  const { tokens, cost } = today(await spendIn(documents).get(tenant), now);
  const { tokensPerDay = Number.POSITIVE_INFINITY, costPerDay = Number.POSITIVE_INFINITY } = quota;
  if (tokens < tokensPerDay && cost < costPerDay) return undefined;
  const used = tokens < tokensPerDay ? `$${costPerDay}` : `${tokensPerDay} tokens`;
  const message = `The tenant has spent its ${used} for today. Go on after 00:00 UTC, or ask the operator for more.`;
  return { code: "quota-spend", message } satisfies Problem;
}

/** Tenants' quotas, as of the last `refresh`, since the scheduler and every request ask for them. */
export class Quotas {
  readonly #documents: Documents;
  readonly #buckets = new Map<string, { used: number; at: number }>();
  #known = new Map<string, Quota>();

  constructor(documents: Documents) {
    this.#documents = documents;
  }

  async refresh(): Promise<void> {
    this.#known = new Map(await quotasIn(this.#documents).entries());
    for (const [tenant, { at }] of this.#buckets) if (Date.now() - at > MINUTE) this.#buckets.delete(tenant);
  }

  of(tenant: string): Quota {
    return { ...this.#known.get(EVERY_TENANT), ...this.#known.get(tenant) };
  }

  async set(tenant: string, quota: Quota): Promise<void> {
    await quotasIn(this.#documents).update(tenant, () => quota);
    await this.refresh();
  }

  /** What has been charged today. Nothing is, while a tenant has no quota on spend. */
  async spent(tenant: string): Promise<Omit<Spend, "day">> {
    const { tokens, cost } = today(await spendIn(this.#documents).get(tenant), Date.now());
    return { tokens, cost };
  }

  /** Counts a request into a bucket that holds a minute's worth and drains evenly. Throws if it is full. */
  count(tenant: string): void {
    const { requestsPerMinute: rate = DEFAULT_RATE } = this.of(tenant);
    const now = Date.now();
    const { used: before, at } = this.#buckets.get(tenant) ?? { used: 0, at: now };
    const used = Math.max(0, Math.min(before, rate) - (Math.max(0, now - at) * rate) / MINUTE) + 1;
    if (used <= rate) return void this.#buckets.set(tenant, { used, at: now });
    const message = `The tenant is over its ${rate} requests a minute. Wait as long as Retry-After says.`;
    throw new TryLater("quota-rate", message, ((used - rate) * 60) / rate);
  }

  /** Throws if new work would only end at the tenant's limit. */
  async admit(tenant: string): Promise<void> {
    const now = Date.now();
    const problem = await exhaustion(this.#documents, tenant, this.of(tenant), now);
    if (problem) throw new TryLater(problem.code, problem.message, (DAY - (now % DAY)) / 1000);
  }
}

async function storedQuota({ documents, session }: SessionContext): Promise<Quota> {
  const shelf = quotasIn(documents);
  return { ...(await shelf.get(EVERY_TENANT)), ...(await shelf.get(session.tenant)) };
}

/** Adds the session's new replies to its tenant's spend. A crash between the two writes charges them twice, never not. */
async function charge(ctx: SessionContext): Promise<void> {
  const now = ctx.now();
  const replies = (await ctx.events(ctx.recall<number>(CHARGED))).filter((event) => event.type === "model.replied");
  const last = replies.at(-1);
  if (!last) return;
  await spendIn(ctx.documents).update(ctx.session.tenant, (stored) => {
    const spend = { ...today(stored, now) };
    for (const { time, data } of replies) {
      if (time < spend.day * DAY) continue;
      spend.tokens += tokensOf(data.usage);
      spend.cost += data.usage.cost ?? 0;
    }
    return spend;
  });
  void ctx.remember(CHARGED, last.seq);
}

export const spending: Extension = {
  async limit(ctx) {
    const quota = await storedQuota(ctx);
    if (isMetered(quota)) await charge(ctx);
    return exhaustion(ctx.documents, ctx.session.tenant, quota, ctx.now());
  },
  async rest(ctx) {
    if (isMetered(await storedQuota(ctx))) await charge(ctx);
  },
};
