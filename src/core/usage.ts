export interface Usage {
  /** Includes the cached tokens. */
  inputTokens: number;
  cachedTokens: number;
  outputTokens: number;
  /** In US dollars. Absent when any of the tokens had no known price. */
  cost?: number;
}

export const NO_USAGE: Usage = { inputTokens: 0, cachedTokens: 0, outputTokens: 0 };

export const tokensOf = (usage: Usage) => usage.inputTokens + usage.outputTokens;

/** Zero if no tokens were used, and `NaN` if the price is unknown. */
const costOf = (usage: Usage) => usage.cost ?? (tokensOf(usage) === 0 ? 0 : Number.NaN);

export function addUsage(total: Usage, more: Usage, sign: 1 | -1 = 1): Usage {
  const sum: Usage = {
    inputTokens: total.inputTokens + sign * more.inputTokens,
    cachedTokens: total.cachedTokens + sign * more.cachedTokens,
    outputTokens: total.outputTokens + sign * more.outputTokens,
  };
  const cost = costOf(total) + sign * costOf(more);
  if (!Number.isNaN(cost) && (total.cost !== undefined || more.cost !== undefined)) sum.cost = cost;
  return sum;
}
