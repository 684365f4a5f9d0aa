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

/** A model request's worst-case usage, estimated before it is sent. */
export interface RequestEstimate {
  model: string;
  inputTokens: number;
  /** The preferred output limit, and the lowest one at which the request is still worth sending. */
  maxOutput: number;
  minOutput: number;
  /** In dollars: for the whole input, and per output token. Absent if unknown. */
  price?: { input: number; perOutputToken: number };
}

/** An output limit with the amount to reserve, `"wait"` until another request ends, or the budget that is exhausted. */
export type Allocation = { outputTokens: number; amount: Amount } | "wait" | { exhausted: keyof Amount };

/**
 * Reservations mostly come back unused, so a request waits for them rather than accept a lower output limit than this.
 */
const MIN_CONTENDED_OUTPUT = 8192;

/** Fits a request into the budget. `left` is unspent, `free` is also unreserved, and `Infinity` means unlimited. */
export function allocate(estimate: RequestEstimate, left: Amount, free: Amount): Allocation {
  const { inputTokens, maxOutput, minOutput, price } = estimate;
  const outputWithin = ({ tokens, cost }: Amount): Amount => ({
    tokens: Math.floor(tokens - inputTokens),
    cost: price ? affordable(cost - price.input, price.perOutputToken) : cost > 0 ? maxOutput : 0,
  });
  const alone = outputWithin(left);
  const exhausted = DIMENSIONS.find((name) => alone[name] < minOutput);
  if (exhausted) return { exhausted };

  const shared = outputWithin(free);
  const outputTokens = Math.min(maxOutput, shared.tokens, shared.cost);
  if (outputTokens < Math.min(maxOutput, alone.tokens, alone.cost, MIN_CONTENDED_OUTPUT)) return "wait";
  // A request with no known price reserves the whole remaining budget, so it runs alone.
  const unpriced = Number.isFinite(left.cost) ? left.cost : 0;
  const cost = price ? price.input + price.perOutputToken * outputTokens : unpriced;
  return { outputTokens, amount: { tokens: inputTokens + outputTokens, cost } };
}

function affordable(money: number, perToken: number): number {
  if (money < 0) return 0;
  return perToken > 0 ? Math.floor(money / perToken) : Number.POSITIVE_INFINITY;
}

/** Estimates the usage of a request that was billed but gave no reply. */
export function estimatedUsage({ inputTokens, price }: RequestEstimate, outputTokens: number): Usage {
  const cost = price ? price.input + price.perOutputToken * outputTokens : 0;
  return { inputTokens, cachedTokens: 0, outputTokens, cost };
}
