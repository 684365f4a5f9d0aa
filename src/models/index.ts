// API adapters, HTTP and the price list are loaded by the first request that needs them.

import type { Prompt, RequestOptions } from "../context/prompt.ts";
import type { LanguageModel } from "./ai-sdk/language-model.ts";
import type { ModelClient } from "./client.ts";
import { endpointOf, endpointOfSdk, type ModelOptions } from "./endpoint.ts";
import type { Model } from "./model.ts";
import { type Environment, PROVIDERS, parseModelId } from "./providers.ts";

export type { ModelOptions } from "./endpoint.ts";
export type { Model } from "./model.ts";

/**
 * Makes a model from an id such as `anthropic/<name>`, or from a language model of the AI SDK. A wrong id or URL,
 * or a missing key, throws at once.
 */
export function model(source: string | LanguageModel, options: ModelOptions = {}): Model {
  const endpoint = typeof source === "string" ? endpointOf(source, options) : endpointOfSdk(source, options);
  const api = async () =>
    typeof source === "string"
      ? PROVIDERS[endpoint.provider].api()
      : (await import("./ai-sdk/adapter.ts")).sdkModelApi(source);
  let loading: Promise<ModelClient> | undefined;
  const client = () => {
    loading ??= Promise.all([import("./client.ts"), api()]).then(
      ([{ ModelClient }, api]) => new ModelClient(endpoint, api),
    );
    return loading;
  };
  const made: Model = {
    id: endpoint.id,
    options: requestOptionsOf(options),
    server: endpoint.sdkProvider ?? endpoint.baseUrl.origin,
    retryFor: endpoint.retryFor,
    retries: endpoint.retries,
    window: (promptSize) => endpoint.contextWindow ?? client().then((loaded) => loaded.window(promptSize)),
    worstCost: async (usage) => (await import("./client.ts")).worstCostOf(endpoint, usage),
    windowIsGuess: async () => !endpoint.contextWindow && (await client()).windowIsGuess(),
    reply: async (prompt, context) => (await client()).reply(prompt, context),
  };
  if (options.nativeCompaction && endpoint.provider === "openai") {
    made.compact = async (prompt, context) => (await client()).compact(prompt, context);
  }
  return made;
}

/** The exact body that a model of this id sends for the prompt. */
export async function requestBody(modelId: string, prompt: Prompt): Promise<string> {
  const id = parseModelId(modelId);
  const [{ fitImages, fitFiles }, api] = await Promise.all([import("./client.ts"), PROVIDERS[id.provider].api()]);
  return api.body(id, await fitImages(id, fitFiles(id, prompt)));
}

/** A model that the environment has a key for, or else one in a local Ollama, with the reason to show people. */
export async function defaultModel(
  env: Environment = process.env,
): Promise<{ id: string; reason: string } | undefined> {
  return (await import("./default-model.ts")).chooseModel(env);
}

function requestOptionsOf({ effort, maxOutputTokens, temperature, hostedTools }: ModelOptions): RequestOptions {
  const given = Object.entries({ effort, maxOutputTokens, temperature, hostedTools });
  return Object.fromEntries(given.filter(([, value]) => value !== undefined));
}
