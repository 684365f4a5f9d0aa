// The price list is a megabyte of code, so it loads while the model thinks, and only for a model that it may know.

import type { Usage } from "../core/usage.ts";
import { type Counts, countOf } from "./apis/api.ts";
import { type Endpoint, isLoopback, type Price } from "./endpoint.ts";
import type { Model } from "./model.ts";

/** Of OpenAI's larger windows, this much is reserved for the reply. */
const OPENAI_REPLY_ROOM = 128_000;

export function warmPrices(endpoint: Endpoint): void {
  // A failure to load shows where the list is used.
  if (mayBeListed(endpoint) && !endpoint.price) import("@pydantic/genai-prices").catch(() => {});
}

/**
 * The cost of a reply whose back end gave none. For a local or compatible server, the id does not determine a price.
 */
export async function costById({ id, price }: Model, used: Usage): Promise<number | undefined> {
  if (price) return costAt(price, used, 0);
  const [, provider = "", name = ""] = /^([^/]*)\/(.*)$/.exec(id) ?? [];
  if (provider === "ollama" || provider === "compatible") return undefined;
  return (await listed(provider, name, listedCounts(used)))?.total_price || undefined;
}

const listedCounts = ({ inputTokens, cachedTokens, outputTokens }: Usage) => ({
  input_tokens: inputTokens,
  cache_read_tokens: cachedTokens,
  output_tokens: outputTokens,
});

function costAt(price: Price, { inputTokens, cachedTokens, outputTokens }: Usage, written: number): number {
  const { input, output, cachedInput = input, cacheWrite = input } = price;
  const fresh = inputTokens - cachedTokens - written;
  return (fresh * input + cachedTokens * cachedInput + written * cacheWrite + outputTokens * output) / 1e6;
}

/** In US dollars, or nothing if the price is unknown. */
export async function costOf(endpoint: Endpoint, used: Usage, counts: Counts): Promise<number | undefined> {
  const written = Math.min(countOf(counts.cacheWriteTokens), used.inputTokens - used.cachedTokens);
  if (endpoint.price) return costAt(endpoint.price, used, written);
  if (Number.isFinite(counts.cost) && Number(counts.cost) >= 0) return counts.cost;
  if (endpoint.provider === "ollama")
    return /[:-]cloud$/.test(endpoint.name) || isOllamaCloud(endpoint) ? undefined : 0;
  const entry = await lookUp(endpoint, {
    ...listedCounts(used),
    cache_write_tokens: written,
    web_searches: countOf(counts.searches),
  });
  // The list also has entries with no prices, which it adds up to zero.
  return entry?.total_price || undefined;
}

/** Writing to the cache can cost more than plain input. */
export async function worstCostOf(endpoint: Endpoint, used: Usage): Promise<number | undefined> {
  const plain = await costOf(endpoint, used, {});
  const written = await costOf(endpoint, used, { cacheWriteTokens: used.inputTokens });
  return plain === undefined ? undefined : Math.max(plain, written ?? 0);
}

export async function listedWindow(endpoint: Endpoint): Promise<number | undefined> {
  let window = (await lookUp(endpoint, {}))?.model.context_window;
  const [, maker = endpoint.provider, name = ""] = /^([^/]+)\/([^:]+)/.exec(endpoint.name) ?? [];
  if (!window && endpoint.provider === "openrouter") window = (await listed(maker, name, {}))?.model.context_window;
  return window && /^(openai|azure)/.test(endpoint.sdkProvider ?? maker) && window >= 400_000
    ? window - OPENAI_REPLY_ROOM
    : window;
}

const isOllamaCloud = ({ baseUrl }: Endpoint) => baseUrl.hostname === "ollama.com";

const mayBeListed = ({ provider, baseUrl }: Endpoint) =>
  provider !== "ollama" && !(provider === "compatible" && isLoopback(baseUrl));

async function lookUp(endpoint: Endpoint, usage: Record<string, number>) {
  if (!mayBeListed(endpoint)) return undefined;
  const { findProvider } = await import("@pydantic/genai-prices");
  // A name alone does not say who serves the model, or at what price.
  const compatible = endpoint.provider === "compatible" && !endpoint.sdkProvider;
  const provider = findProvider(
    compatible
      ? { providerApiUrl: endpoint.baseUrl.href }
      : { providerId: endpoint.sdkProvider?.split(".")[0] ?? endpoint.provider },
  );
  return provider && listed(provider.id, endpoint.name, usage);
}

async function listed(providerId: string, name: string, usage: Record<string, number>) {
  const { calcPrice } = await import("@pydantic/genai-prices");
  try {
    return calcPrice(usage, name, { providerId });
  } catch {
    // It refuses counts that contradict each other, which is no reason to lose a reply.
    return undefined;
  }
}
