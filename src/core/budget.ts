import type { Usage } from "./usage.ts";

/** Tokens, and US dollars. */
export type Amount = Record<"tokens" | "cost", number>;

export const NOTHING_SPENT: Amount = { tokens: 0, cost: 0 };
export const DIMENSIONS = ["tokens", "cost"] as const;

export const amountOf = ({ inputTokens, outputTokens, cost = 0 }: Usage): Amount => ({
  tokens: inputTokens + outputTokens,
  cost,
});

export const addAmounts = (one: Amount, other: Amount, sign: 1 | -1 = 1): Amount => ({
  tokens: one.tokens + sign * other.tokens,
  cost: one.cost + sign * other.cost,
});

/** What a model request may use, before it is sent. */
export interface Demand {
  /** The model's id. */
  model: string;
  inputTokens: number;
  /** The output limit that it would like, and the least that is worth sending it for. */
  mostOutput: number;
  leastOutput: number;
  /** In dollars, for all of the input and for each token of output. Absent if it is unknown. */
  price?: { input: number; perOutputToken: number };
}

/** An output limit, and what to reserve for it; or to ask again once another request has ended; or what has run out. */
export type Allotment = { outputTokens: number; amount: Amount } | "wait" | { short: keyof Amount };

/** A reply is not cut shorter than this for the sake of reservations, which mostly come back unused. */
const WORTH_WAITING_FOR = 8192;

/** Fits a request into what is `left`, of which `free` is not reserved by requests under way. No limit is `Infinity`. */
export function allot(demand: Demand, left: Amount, free: Amount): Allotment {
  const { inputTokens, mostOutput, leastOutput, price } = demand;
  const outputWithin = ({ tokens, cost }: Amount): Amount => ({
    tokens: Math.floor(tokens - inputTokens),
    cost: price ? affordable(cost - price.input, price.perOutputToken) : cost > 0 ? mostOutput : 0,
  });
  const alone = outputWithin(left);
  const short = DIMENSIONS.find((name) => alone[name] < leastOutput);
  if (short) return { short };

  const shared = outputWithin(free);
  const outputTokens = Math.min(mostOutput, shared.tokens, shared.cost);
  if (outputTokens < Math.min(mostOutput, alone.tokens, alone.cost, WORTH_WAITING_FOR)) return "wait";
  // With no price, it might cost all that there is, so no other goes beside it.
  const unpriced = Number.isFinite(left.cost) ? left.cost : 0;
  const cost = price ? price.input + price.perOutputToken * outputTokens : unpriced;
  return { outputTokens, amount: { tokens: inputTokens + outputTokens, cost } };
}

function affordable(money: number, perToken: number): number {
  if (money < 0) return 0;
  return perToken > 0 ? Math.floor(money / perToken) : Number.POSITIVE_INFINITY;
}

/** The usage of a request that was paid for and gave no reply, as far as it can be told. */
export function estimatedUsage({ inputTokens, price }: Demand, outputTokens: number): Usage {
  const cost = price ? price.input + price.perOutputToken * outputTokens : 0;
  return { inputTokens, cachedTokens: 0, outputTokens, cost };
}
