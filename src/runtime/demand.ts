import type { Load } from "../context/load.ts";
import type { Demand } from "../core/budget.ts";
import type { Usage } from "../core/usage.ts";
import type { Model } from "../models/model.ts";

/** Text that no server has counted yet is taken to be this dense. Prose has about four bytes a token. */
export const BYTES_PER_TOKEN = 3;
/** Under a budget every request needs an output limit. This is that of one that was given none. */
const DEFAULT_OUTPUT = { most: 32_000, leastShareOfWindow: 0.15 };
/** A summary that is cut short loses the past for good, whereas a step's reply can be continued. */
const LEAST_OUTPUT = { step: 16, compaction: 2048 };
/** The usual prices of output and of cached input, where other input costs 1. */
const RELATIVE_PRICE = { output: 5, cached: 0.1 };

interface Request {
  model: Model;
  purpose: keyof typeof LEAST_OUTPUT;
  /** Of the prompt, in bytes. */
  size: number;
  /** The session's so far. */
  usage: Usage;
}

/** The worst case of a request: nothing is cached, and the reply runs to its limit. */
export async function demandOf({ model, purpose, size, usage }: Request, load: Load): Promise<Demand> {
  const inputTokens = tokensAtMost(size, load.context.counted);
  const window = Math.min(await model.window(size), load.window);
  const room = Math.floor(Math.max(window - inputTokens, window * DEFAULT_OUTPUT.leastShareOfWindow));
  const mostOutput = load.maxOutputTokens ?? Math.min(DEFAULT_OUTPUT.most, room);
  const leastOutput = Math.min(LEAST_OUTPUT[purpose], mostOutput);
  const price = (await listedPrice(model, inputTokens, mostOutput)) ?? observedPrice(usage, inputTokens);
  return { model: model.id, inputTokens, mostOutput, leastOutput, price };
}

function tokensAtMost(size: number, counted: Load["context"]["counted"]): number {
  const known = Math.min(size, counted?.size ?? 0);
  const rate = counted ? counted.tokens / counted.size : 0;
  return Math.ceil(known * rate + (size - known) * Math.max(Math.min(rate, 1), 1 / BYTES_PER_TOKEN));
}

async function listedPrice(model: Model, inputTokens: number, mostOutput: number): Promise<Demand["price"]> {
  const { costById } = await import("../models/client.ts");
  const costWith = (outputTokens: number) => {
    const usage = { inputTokens, cachedTokens: 0, outputTokens };
    return model.worstCost ? model.worstCost(usage) : costById(model, usage);
  };
  const [input, whole] = [await costWith(0), await costWith(mostOutput)];
  return input === undefined || whole === undefined
    ? undefined
    : { input, perOutputToken: (whole - input) / mostOutput };
}

/** For a model whose server names each reply's cost, and no price beforehand. */
function observedPrice({ cost, inputTokens, cachedTokens, outputTokens }: Usage, tokens: number): Demand["price"] {
  const units = inputTokens - cachedTokens * (1 - RELATIVE_PRICE.cached) + outputTokens * RELATIVE_PRICE.output;
  if (!cost || !units) return undefined;
  return { input: (cost / units) * tokens, perOutputToken: (cost / units) * RELATIVE_PRICE.output };
}
