import { type Counts, countOf } from "./api.ts";

interface ChatUsage {
  prompt_tokens?: number;
  completion_tokens?: number;
  total_tokens?: number;
  /** Some gateways use the names of other APIs. */
  input_tokens?: number;
  output_tokens?: number;
  prompt_tokens_details?: { cached_tokens?: number; cache_write_tokens?: number } | null;
  /** DeepSeek's, Kimi's and Mistral's names for cached tokens. */
  prompt_cache_hit_tokens?: number;
  cached_tokens?: number;
  num_cached_tokens?: number;
  /** OpenRouter's charge, or Perplexity's. With the user's own key for the provider, OpenRouter's is only its fee. */
  cost?: number | { total_cost?: number } | null;
  is_byok?: boolean;
  cost_details?: { upstream_inference_cost?: number | null } | null;
}

/** The places where Chat Completions servers put their usage. */
export interface UsageChunk {
  usage?: ChatUsage | null;
  choices?: { usage?: ChatUsage | null }[] | null;
  x_groq?: { usage?: ChatUsage | null } | null;
  /** llama.cpp's. */
  timings?: { cache_n?: number; prompt_n?: number; predicted_n?: number } | null;
}

/** The counts that a chunk gives. One that it leaves out, or gives as zero, may have come in another. */
export function countsIn({ usage, choices, x_groq, timings }: UsageChunk): Counts {
  const timed = timings && {
    prompt_tokens: countOf(timings.cache_n) + countOf(timings.prompt_n),
    cached_tokens: timings.cache_n,
    completion_tokens: timings.predicted_n,
  };
  const given = [timed, x_groq?.usage, choices?.[0]?.usage, usage].flatMap((one) => (one ? [countsOf(one)] : []));
  const known = given.flatMap(Object.entries).filter(([name, count]) => count || (name === "cost" && count === 0));
  return Object.fromEntries(known);
}

function countsOf(usage: ChatUsage): Counts {
  const { prompt_tokens: input = usage.input_tokens, prompt_tokens_details: details } = usage;
  const cost = typeof usage.cost === "object" ? usage.cost?.total_cost : usage.cost;
  const upstream = usage.is_byok ? usage.cost_details?.upstream_inference_cost : 0;
  // Gemini and xAI leave reasoning out of `completion_tokens`, though they charge for it.
  const unlisted = countOf(input) && countOf(usage.total_tokens) - countOf(input);
  return {
    inputTokens: input,
    outputTokens: Math.max(countOf(usage.completion_tokens ?? usage.output_tokens), unlisted),
    cachedTokens:
      details?.cached_tokens ?? usage.prompt_cache_hit_tokens ?? usage.cached_tokens ?? usage.num_cached_tokens,
    cacheWriteTokens: details?.cache_write_tokens,
    cost: typeof cost === "number" && typeof upstream === "number" ? cost + upstream : undefined,
  };
}
