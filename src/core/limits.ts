import type { Problem } from "./errors.ts";

/** Limits for one turn. Tokens and cost include its subagents'. Time spent waiting does not count. */
export interface Limits {
  steps?: number;
  tokens?: number;
  /** In US dollars. */
  cost?: number;
  /** Running time, in milliseconds. */
  time?: number;
  /** Failed calls in a row. */
  failures?: number;
  /** Calls in a row that repeat a recent call and get the same result. */
  repeats?: number;
  /** Levels of subagents below this session. */
  depth?: number;
  /** Subagents that one turn starts. */
  children?: number;
}

export const DEFAULT_LIMITS: Limits = { steps: 200, failures: 10, repeats: 10, depth: 4, children: 64 };

/** How much of each limit a turn has used. */
export type Spent = Record<"steps" | "tokens" | "cost" | "time" | "failures" | "repeats" | "children", number>;

const REACHED = {
  steps: (limit: number) => `The turn reached its limit of ${limit} steps.`,
  tokens: (limit: number) => `The turn reached its limit of ${limit} tokens.`,
  cost: (limit: number) => `The turn reached its limit of $${limit}.`,
  time: (limit: number) => `The turn reached its limit of ${limit / 1000} seconds of running time.`,
  failures: (limit: number) => `${limit} calls in a row failed.`,
  repeats: (limit: number) => `The model repeated itself for ${limit} calls, with the same results.`,
};

export function limitProblem(name: keyof typeof REACHED, limit: number): Problem {
  const remedy = `Send a message to continue, or raise the "${name}" limit.`;
  return { code: `limit-${name}`, message: `${REACHED[name](limit)} ${remedy}` };
}

export function overBudgetProblem(name: "tokens" | "cost", limit: number): Problem {
  const cause = `The next request could pass the turn's limit of ${name === "cost" ? `$${+limit.toPrecision(6)}` : `${Math.floor(limit)} tokens`}`;
  return {
    code: `limit-${name}`,
    message: `${cause}, so it was not sent. Send a message to continue, or raise the "${name}" limit.`,
  };
}

/** The limit that forbids another model request, if there is one. */
export function reachedLimit(spent: Spent, limits: Limits): Problem | undefined {
  for (const name of ["steps", "tokens", "cost", "time", "failures", "repeats"] as const) {
    const limit = limits[name];
    if (limit !== undefined && spent[name] >= limit) {
      return limitProblem(name, limit);
    }
  }
  return undefined;
}

/** The stricter of each pair of limits. */
export function tighten(limits: Limits, bounds: Limits = {}): Limits {
  const result = { ...limits };
  for (const [name, bound] of Object.entries(bounds) as [keyof Limits, number][]) {
    result[name] = Math.min(bound, limits[name] ?? bound);
  }
  return result;
}
