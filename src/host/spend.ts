import {
  type Amount,
  addAmounts,
  allocate,
  amountOf,
  DIMENSIONS,
  estimatedUsage,
  NOTHING_SPENT,
  type RequestEstimate,
} from "../core/budget.ts";
import type { Problem } from "../core/errors.ts";
import { tokensOf } from "../core/usage.ts";
import type { Documents } from "../store/store.ts";
import type { SessionContext } from "../tools/context.ts";
import { JsonDocuments } from "./documents.ts";

export const DAY = 86_400_000;
/** The record of how far a session's replies have been charged. */
const CHARGED = "quota.charged";
/** Nobody waits for a reservation that is older, since its process may be gone. It still counts. */
const WAIT_FOR_RESERVATION = 900_000;
/** A first request of more tokens says nothing about what other sessions need. */
const MAX_FIRST_REQUEST = 20_000;

interface Reservation extends Amount {
  since: number;
  model: string;
  /** What the request costs even if no reply comes. */
  input: Amount;
  /** The session's last charged reply when it was made. */
  after: number;
}

interface DaysSpend extends Amount {
  /** Days since 1970, in UTC. */
  day: number;
  /** For requests under way, by session. */
  reserved?: Record<string, Reservation>;
  /** Models that replied with no known cost. */
  unpriced?: string[];
  /** The least that a new session's first request has needed. With less left, new messages are rejected. */
  opening?: Amount;
}

interface DailyQuota {
  tokensPerDay?: number;
  costPerDay?: number;
}

export const isMetered = (quota: DailyQuota) => quota.tokensPerDay !== undefined || quota.costPerDay !== undefined;

const limitOf = ({ tokensPerDay, costPerDay }: DailyQuota): Amount => ({
  tokens: tokensPerDay ?? Number.POSITIVE_INFINITY,
  cost: costPerDay ?? Number.POSITIVE_INFINITY,
});

function overQuota(name: keyof Amount, quota: DailyQuota, cause: string): Problem {
  const limit = name === "cost" ? `$${quota.costPerDay}` : `${quota.tokensPerDay} tokens`;
  const remedy = "Continue after 00:00 UTC, or ask the operator for more.";
  return { code: "quota-spend", message: `${cause} ${limit} for today. ${remedy}` };
}

/** Why a tenant may spend no more, if that is so. */
function exhaustion(spend: DaysSpend, quota: DailyQuota): Problem | undefined {
  const left = addAmounts(limitOf(quota), spend, -1);
  const short = DIMENSIONS.find((name) => left[name] <= 0 || left[name] < (spend.opening?.[name] ?? 0));
  return short && overQuota(short, quota, "The tenant has spent its");
}

function withFirstRequest(spend: DaysSpend, estimate: RequestEstimate): DaysSpend {
  if (estimate.inputTokens > MAX_FIRST_REQUEST) return spend;
  const own = amountOf(estimatedUsage(estimate, estimate.minOutput));
  const { tokens, cost } = spend.opening ?? own;
  return { ...spend, opening: { tokens: Math.min(tokens, own.tokens), cost: Math.min(cost, own.cost) } };
}

/** A process whose clock is behind must not wipe out the day that another has begun. */
function today(spend: DaysSpend | undefined, now: number): DaysSpend {
  const day = Math.floor(now / DAY);
  if (spend && (spend.day === day || spend.day === day + 1)) return spend;
  const inProgress = Object.entries(spend?.reserved ?? {}).filter(([, one]) => isRecent(one, now));
  return { day, tokens: 0, cost: 0, reserved: Object.fromEntries(inProgress) };
}

const isRecent = ({ since }: Reservation, now: number) => now - since < WAIT_FOR_RESERVATION;

/** What each tenant has spent and reserved today, over all processes on the store. */
export class Ledger {
  readonly #stored: JsonDocuments<DaysSpend>;

  constructor(documents: Documents) {
    this.#stored = new JsonDocuments(documents, "spend");
  }

  async spent(tenant: string): Promise<Amount> {
    const { tokens, cost } = today(await this.#stored.get(tenant), Date.now());
    return { tokens, cost };
  }

  async exhaustion(tenant: string, quota: DailyQuota): Promise<Problem | undefined> {
    return exhaustion(today(await this.#stored.get(tenant), Date.now()), quota);
  }

  /** Reserves a request's worst case, and gives its output limit. */
  async reserve(estimate: RequestEstimate, quota: DailyQuota, ctx: SessionContext): Promise<number | "wait" | Problem> {
    let outcome: number | "wait" | Problem = "wait";
    await this.#charge(ctx, { lost: true }, (charged, after) => {
      const spend = ctx.steps ? charged : withFirstRequest(charged, estimate);
      if (quota.costPerDay !== undefined && !estimate.price && spend.unpriced?.includes(estimate.model)) {
        const cause = `The price of ${estimate.model} is unknown, so the tenant's quota on cost cannot be kept`;
        outcome = {
          code: "quota-spend",
          message: `${cause}. Ask the operator to set its price, or a quota on tokens.`,
        };
        return spend;
      }
      const now = ctx.now();
      const less = (amount: Amount, one: Amount) => addAmounts(amount, one, -1);
      const others = Object.values(spend.reserved ?? {});
      const unspent = less(limitOf(quota), spend);
      const left = others.filter((one) => !isRecent(one, now)).reduce(less, unspent);
      const allocation = allocate(estimate, left, others.reduce(less, unspent));
      if (allocation === "wait" || "exhausted" in allocation) {
        const cause = "The next request does not fit in what is left of the tenant's";
        outcome = allocation === "wait" ? allocation : overQuota(allocation.exhausted, quota, cause);
        return spend;
      }
      outcome = allocation.outputTokens;
      const input = amountOf(estimatedUsage(estimate, 0));
      const reservation = { ...allocation.amount, since: now, model: estimate.model, input, after };
      return { ...spend, reserved: { ...spend.reserved, [ctx.session.id]: reservation } };
    });
    return outcome;
  }

  /** Replaces the session's reservation with what its replies used. */
  settle(ctx: SessionContext): Promise<void> {
    return this.#charge(ctx, { lost: false }, (spend) => spend);
  }

  /**
   * With `lost`, a reservation that has no reply belongs to a process that died. A crash can charge twice, but never
   * skips a charge.
   */
  async #charge(
    ctx: SessionContext,
    { lost }: { lost: boolean },
    then: (spend: DaysSpend, after: number) => DaysSpend,
  ) {
    const now = ctx.now();
    const charged = ctx.recall<number>(CHARGED) ?? 0;
    const replies = (await ctx.events(charged)).filter((event) => event.type === "model.replied");
    const last = replies.at(-1)?.seq ?? charged;
    const used = replies.filter(({ time }) => time >= now - (now % DAY)).map(({ data }) => data.usage);
    await this.#stored.update(ctx.session.tenant, (stored) => {
      const spend = today(stored, now);
      const { [ctx.session.id]: own, ...reserved } = spend.reserved ?? {};
      const unanswered = lost && own && own.after >= last ? own.input : NOTHING_SPENT;
      const sum = used.reduce((total, usage) => addAmounts(total, amountOf(usage)), addAmounts(spend, unanswered));
      const isUnpriced = own && used.some((usage) => usage.cost === undefined && tokensOf(usage) > 0);
      const unpriced = isUnpriced ? [...new Set([...(spend.unpriced ?? []), own.model])] : spend.unpriced;
      return then({ ...spend, ...sum, reserved, unpriced }, last);
    });
    if (last !== charged) void ctx.remember(CHARGED, last);
  }
}
