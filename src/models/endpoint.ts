import type { RequestOptions } from "../context/prompt.ts";
import { type Duration, milliseconds } from "../core/duration.ts";
import { PerdureError } from "../core/errors.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import { providerAccess } from "./access.ts";
import { type LanguageModel, specificationOf } from "./ai-sdk/language-model.ts";
import { headersOf } from "./headers.ts";
import { type Environment, type ModelId, PROVIDERS, type Provider, parseModelId } from "./providers.ts";

/** US dollars for a million tokens. Cached tokens cost as much as other input, unless they are given a price. */
export interface Price {
  input: number;
  output: number;
  cachedInput?: number;
  cacheWrite?: number;
}

/** How to reach a model, and what to assume of it. */
export interface ModelOptions extends Omit<RequestOptions, "output"> {
  /** It ends in the version, as in `http://localhost:8080/v1`. */
  baseUrl?: string;
  /** A function is called before each attempt, for a key that rotates. */
  apiKey?: string | (() => string | Promise<string>);
  /** Sent with each request, and never logged. `${NAME}` comes from the environment. */
  headers?: Record<string, string>;
  /** In tokens. */
  contextWindow?: number;
  /** How long a reply may make no progress: 10 minutes, or 30 for a server on this machine. */
  idleTimeout?: Duration;
  /** How long a temporary error is retried. The default is ten minutes. */
  retryFor?: Duration;
  /** The most retries of one request. By default only `retryFor` bounds them. */
  retries?: number;
  price?: Price;
  /** Has OpenAI compact the conversation into an item that only it can read, in place of a summary. */
  nativeCompaction?: boolean;
  /** Where keys and base URLs are looked up, before the keys that `perdure login` stored. The default is `process.env`. */
  env?: Environment;
}

/** A model's options, checked and completed. */
export interface Endpoint extends ModelId {
  id: string;
  baseUrl: URL;
  apiKey?: string;
  getApiKey?: () => string | Promise<string>;
  keyVariable?: string;
  /** For an AI SDK model object, its provider, as in `anthropic.messages`. It has its own address and key. */
  sdkProvider?: string;
  headers: Record<string, string>;
  /** Values to redact from messages, in addition to the key. */
  secrets: string[];
  env: Environment;
  contextWindow?: number;
  idleTimeout: number;
  retryFor?: number;
  retries?: number;
  price?: Price;
}

const MODEL_OPTIONS: OptionNames<ModelOptions> = {
  baseUrl: true,
  apiKey: true,
  contextWindow: true,
  idleTimeout: true,
  headers: true,
  retryFor: true,
  retries: true,
  price: true,
  nativeCompaction: true,
  env: true,
  effort: true,
  maxOutputTokens: true,
  temperature: true,
  hostedTools: true,
};
const PRICE_OPTIONS: OptionNames<Price> = { input: true, output: true, cachedInput: true, cacheWrite: true };

const LONGEST_TIMER = 2 ** 31 - 1;

export function endpointOf(id: string, options: ModelOptions): Endpoint {
  const parsed = parseModelId(id);
  checkOptions(options, MODEL_OPTIONS, `The model ${id}`, "invalid-model");
  checkOptions(options.price, PRICE_OPTIONS, `The price of the model ${id}`, "invalid-model");
  const provider: Provider = PROVIDERS[parsed.provider];
  const { env = process.env, contextWindow, price, retries, retryFor, apiKey } = options;
  const access = providerAccess(parsed.provider, env, options);
  const baseUrl = parseBaseUrl(id, access.baseUrl, provider);
  const idleTimeout = milliseconds(options.idleTimeout ?? (isLoopback(baseUrl) ? "30m" : "10m"));

  const amounts = { contextWindow, idleTimeout, maxOutputTokens: options.maxOutputTokens };
  for (const [name, value] of Object.entries(amounts)) {
    if (value !== undefined && !(value > 0)) throw invalid(id, `has ${name}: ${value}. Give a number above 0`);
  }
  if (retries !== undefined && !(Number.isInteger(retries) && retries >= 0))
    throw invalid(id, `has retries: ${retries}. Give 0 or more`);
  if (price && ![price.input, price.output, price.cachedInput ?? 0, price.cacheWrite ?? 0].every((one) => one >= 0)) {
    throw invalid(id, "has a price that is not { input, output } in dollars for a million tokens. Give both");
  }
  return {
    ...parsed,
    id,
    baseUrl,
    ...(typeof apiKey === "function" ? { getApiKey: apiKey } : { apiKey: keyOf(id, provider, apiKey ?? access.key) }),
    ...headersOf(parsed, options.headers, env),
    env,
    keyVariable: access.keyVariable,
    contextWindow,
    idleTimeout: Math.min(idleTimeout, LONGEST_TIMER),
    retryFor: retryFor === undefined ? undefined : Math.min(milliseconds(retryFor), LONGEST_TIMER / 2),
    retries,
    price,
  };
}

/** A placeholder for an address that only the SDK model knows. Nothing is sent to it. */
const UNKNOWN_ADDRESS = "https://ai-sdk.invalid";

export function endpointOfSdk(model: LanguageModel, options: ModelOptions): Endpoint {
  const id = `ai-sdk/${model.provider}/${model.modelId}`;
  if (specificationOf(model) < 3 || typeof model.doStream !== "function") {
    const remedy = "Update its provider's package to one for AI SDK 6 or later";
    throw invalid(
      id,
      `is of specification ${model.specificationVersion}, and not a language model of v3 or later. ${remedy}`,
    );
  }
  if (options.baseUrl || options.apiKey) throw invalid(id, "has its own baseUrl and apiKey. Give them to its provider");
  const endpoint = endpointOf("compatible/model", { ...options, baseUrl: UNKNOWN_ADDRESS, apiKey: "" });
  return { ...endpoint, id, name: model.modelId, keyVariable: undefined, sdkProvider: model.provider };
}

export const isLoopback = (url: URL) => /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname);

/** The URL of a route under the base URL, whose query is kept. */
export function routeOf(baseUrl: URL, path: string): URL {
  const url = new URL(path, baseUrl.origin + baseUrl.pathname.replace(/\/*$/, "/"));
  url.search = baseUrl.search;
  return url;
}

function parseBaseUrl(id: string, given: string | undefined, { cloud }: Provider): URL {
  const remedy = "Pass --base-url (or baseUrl), as in http://localhost:8080/v1";
  if (given === undefined && cloud) throw invalid(id, `needs an address. Set ${cloud.variable}, or pass --base-url`);
  if (given === undefined) throw invalid(id, `needs a base URL. ${remedy}`);
  const url = URL.canParse(given) ? new URL(given) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) {
    const shown = JSON.stringify(String(given).replace(/[^/]*@|\?.*/g, ""));
    throw invalid(id, `has the base URL ${shown}, which is not an http or https URL. ${remedy}`);
  }
  if (url.username || url.password) {
    throw invalid(id, "has a password in its base URL, where it would be logged. Give it as the API key");
  }
  return url;
}

function keyOf(
  id: string,
  { keyVariables: [keyVariable], needsKey }: Provider,
  given: string | undefined,
): string | undefined {
  const key = given?.trim();
  if (!key && needsKey)
    throw invalid(id, `needs an API key. Run \`perdure login ${id.split("/")[0]}\`, or set ${keyVariable}`);
  if (key && /[^ -~]/.test(key)) {
    throw invalid(
      id,
      `has an API key with a line break or a character that is not ASCII. Check ${keyVariable ?? "it"}`,
    );
  }
  return key || undefined;
}

const invalid = (id: string, problem: string) => new PerdureError("invalid-model", `The model ${id} ${problem}.`);
