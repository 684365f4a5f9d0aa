import { addUsage, NO_USAGE, tokensOf } from "../../core/usage.ts";
import type { Trial } from "./trial.ts";

/** A figure with its 95% interval. */
export interface Estimate {
  value: number;
  low: number;
  high: number;
}

export interface Summary {
  version: string;
  passed: number;
  failed: number;
  errors: number;
  passRate: Estimate;
  /** Means of a graded trial. The cost is absent if any had no known price. */
  cost?: number;
  tokens: number;
  steps: number;
}

const Z = 1.959964;

export function summaryOf(version: string, all: Trial[]): Summary {
  const own = all.filter((trial) => trial.version === version);
  const graded = own.filter(({ outcome }) => outcome !== "error");
  const passed = graded.filter(({ outcome }) => outcome === "passed").length;
  const usage = graded.reduce((sum, trial) => addUsage(sum, trial.usage), NO_USAGE);
  const mean = (total: number) => total / (graded.length || 1);
  return {
    version,
    passed,
    failed: graded.length - passed,
    errors: own.length - graded.length,
    passRate: wilson(passed, graded.length),
    cost: usage.cost && mean(usage.cost),
    tokens: mean(tokensOf(usage)),
    steps: mean(graded.reduce((sum, { steps }) => sum + steps, 0)),
  };
}

/** Wilson's score interval, which stays accurate with few trials, and at 0% and 100%. */
export function wilson(passed: number, count: number): Estimate {
  if (!count) return { value: 0, low: 0, high: 1 };
  const middle = (passed + Z ** 2 / 2) / (count + Z ** 2);
  const margin = (Z / (count + Z ** 2)) * Math.sqrt((passed * (count - passed)) / count + Z ** 2 / 4);
  return { value: passed / count, low: Math.max(0, middle - margin), high: Math.min(1, middle + margin) };
}

/** Newcombe's interval for one rate less another. */
export function difference(one: Estimate, other: Estimate): Estimate {
  const value = one.value - other.value;
  return {
    value,
    low: value - Math.hypot(one.value - one.low, other.high - other.value),
    high: value + Math.hypot(one.high - one.value, other.value - other.low),
  };
}
