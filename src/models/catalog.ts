// A provider's own list of its models.

import { text } from "node:stream/consumers";
import { countOf } from "./apis/api.ts";
import { type Endpoint, routeOf } from "./endpoint.ts";
import { connectionError, fromResponse } from "./errors.ts";
import { send } from "./http.ts";
import { isObject, type JsonObject, parseJson } from "./json.ts";
import { PROVIDERS } from "./providers.ts";

export interface ListedModel {
  name: string;
  /** In tokens, if the list says. */
  window?: number;
}

/** What each provider calls the window. llama.cpp's `n_ctx_train` is not the window that it serves. */
const WINDOW_FIELDS = [
  "max_input_tokens", // Anthropic
  "inputTokenLimit", // Google
  "context_length", // OpenRouter, Together, Fireworks, Moonshot
  "context_window", // Groq
  "max_context_length", // Mistral
  "max_model_len", // vLLM, SGLang
  "n_ctx", // llama.cpp
];
/** These lists are paged, and the largest page size holds them all. */
const PAGE_SIZES: Record<string, [string, string]> = { anthropic: ["limit", "1000"], google: ["pageSize", "1000"] };
/** Some lists say nothing of a model but its name. */
const NOT_FOR_CHAT = /embed|whisper|tts|dall-e|moderation|transcribe|realtime|rerank|sora|gpt-image|davinci|babbage/i;

/**
 * The models that an agent can use at the endpoint, newest first if the list has dates. Undefined if there is no list.
 */
export async function listModels(endpoint: Endpoint, timeout = 10_000): Promise<ListedModel[] | undefined> {
  const provider = PROVIDERS[endpoint.provider];
  if (provider.list === "none") return undefined;
  const url = routeOf(endpoint.baseUrl, "models");
  const paging = PAGE_SIZES[endpoint.provider];
  if (paging) url.searchParams.set(...paging);
  const headers = { ...(await provider.api()).headers(endpoint.apiKey), ...endpoint.headers };
  const answer = await send(url, { headers, env: endpoint.env, signal: AbortSignal.timeout(timeout) })
    .then(async (response) => ({ status: response.statusCode, headers: response.headers, body: await text(response) }))
    .catch((error) => Promise.reject(connectionError(endpoint, error)));
  if (answer.status === 404 || answer.status === 405) return undefined;
  if (answer.status !== 200) throw fromResponse(endpoint, answer);

  const parsed = parseJson(answer.body);
  const entries = isObject(parsed) ? (parsed.data ?? parsed.models) : parsed;
  if (!Array.isArray(entries)) return undefined;
  return entries
    .filter(isObject)
    .filter(supportsTools)
    .toSorted((one, other) => countOf(other.created) - countOf(one.created))
    .map((entry) => ({ name: nameOf(entry), window: windowOf(entry) }))
    .filter(({ name }) => /^\P{C}+$/u.test(name) && !NOT_FOR_CHAT.test(name));
}

const nameOf = ({ id, name }: JsonObject) => String(id ?? name ?? "").replace(/^models\/(?!.*\.gguf$)/, "");

function windowOf(entry: JsonObject): number | undefined {
  const fields = { ...entry, ...(isObject(entry.meta) && entry.meta) };
  return WINDOW_FIELDS.map((field) => countOf(fields[field])).find(Boolean);
}

function supportsTools({ supported_parameters, supportedGenerationMethods, capabilities }: JsonObject): boolean {
  if (Array.isArray(supported_parameters)) return supported_parameters.includes("tools");
  if (Array.isArray(supportedGenerationMethods)) return supportedGenerationMethods.includes("generateContent");
  return !isObject(capabilities) || capabilities.function_calling !== false;
}
