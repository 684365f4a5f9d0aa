import type { PromptState } from "../context/prompt-state.ts";
import type { RequestEstimate } from "../core/budget.ts";
import type { Usage } from "../core/usage.ts";
import type { Model } from "../models/model.ts";

/** A cautious rate for text that no server has counted yet. Prose has about four bytes per token. */
export const BYTES_PER_TOKEN = 3;
/** Under a budget, every request needs an output limit. This is the default. */
const DEFAULT_OUTPUT = { max: 32_000, minShareOfWindow: 0.15 };
/** A truncated summary loses history for good, whereas a step's reply can be continued. */
const MIN_OUTPUT = { step: 16, compaction: 2048 };
/** Typical prices of output and cached input, relative to uncached input. */
const RELATIVE_PRICE = { output: 5, cached: 0.1 };

interface PlannedRequest {
  model: Model;
  purpose: keyof typeof MIN_OUTPUT;
  /** The prompt's size in bytes. */
  size: number;
  /** The session's usage so far. */
  usage: Usage;
}

/** The worst case of a request: nothing is cached, and the reply runs to its limit. */
export async function estimateRequest(
  { model, purpose, size, usage }: PlannedRequest,
  promptState: PromptState,
): Promise<RequestEstimate> {
  const inputTokens = tokensAtMost(size, promptState.context.counted);
  const window = Math.min(await model.window(size), promptState.window);
  const room = Math.floor(Math.max(window - inputTokens, window * DEFAULT_OUTPUT.minShareOfWindow));
  const maxOutput = promptState.maxOutputTokens ?? Math.min(DEFAULT_OUTPUT.max, room);
  const minOutput = Math.min(MIN_OUTPUT[purpose], maxOutput);
  const price = (await listedPrice(model, inputTokens, maxOutput)) ?? observedPrice(usage, inputTokens);
  return { model: model.id, inputTokens, maxOutput, minOutput, price };
}

function tokensAtMost(size: number, counted: PromptState["context"]["counted"]): number {
  const known = Math.min(size, counted?.size ?? 0);
  const rate = counted ? counted.tokens / counted.size : 0;
  return Math.ceil(known * rate + (size - known) * Math.max(Math.min(rate, 1), 1 / BYTES_PER_TOKEN));
}

async function listedPrice(model: Model, inputTokens: number, maxOutput: number): Promise<RequestEstimate["price"]> {
  const { costById } = await import("../models/client.ts");
  const costWith = (outputTokens: number) => {
    const usage = { inputTokens, cachedTokens: 0, outputTokens };
    return model.worstCost ? model.worstCost(usage) : costById(model, usage);
  };
  const [input, whole] = [await costWith(0), await costWith(maxOutput)];
  return input === undefined || whole === undefined
    ? undefined
    : { input, perOutputToken: (whole - input) / maxOutput };
}

/** Derives a price from past usage, for a server that reports each reply's cost but has no price list. */
function observedPrice(
  { cost, inputTokens, cachedTokens, outputTokens }: Usage,
  tokens: number,
): RequestEstimate["price"] {
  const units = inputTokens - cachedTokens * (1 - RELATIVE_PRICE.cached) + outputTokens * RELATIVE_PRICE.output;
  if (!cost || !units) return undefined;
  return { input: (cost / units) * tokens, perOutputToken: (cost / units) * RELATIVE_PRICE.output };
}
