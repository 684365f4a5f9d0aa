// Makes one attempt through an AI SDK model, adapting its `doStream` to a reply.

import { once } from "node:events";
import { Readable } from "node:stream";
import type { LanguageModelV3, LanguageModelV3CallOptions } from "@ai-sdk/provider";
import type { ApiReply, SdkApi, SdkRequest } from "../apis/api.ts";
import { refusalOf } from "../apis/finish-reasons.ts";
import type { Endpoint } from "../endpoint.ts";
import { connectionError, incompleteReply, RequestError, sanitise } from "../errors.ts";
import { send } from "../http.ts";
import { warmPrices } from "../prices.ts";
import { emitTo, routingHeaders, withIdleTimeout } from "../request.ts";
import { callOptionsOf } from "./call-options.ts";
import { CLOUDS } from "./clouds.ts";
import { fromSdkError } from "./errors.ts";
import type { LanguageModel } from "./language-model.ts";
import { StreamReader } from "./stream-reader.ts";

/** A malformed reply is retried only a few times, since each attempt is billed. */
const MALFORMED_REPLY_RETRIES = 3;

/** For a model object that the program passed in. */
export const sdkModelApi = (model: LanguageModel): SdkApi => ({
  hidesHostedTools: true,
  headers: () => ({}),
  body: async (_, prompt) => JSON.stringify(callOptionsOf(model, prompt)),
  exchange: (request) => exchange(async () => model, request),
});

/** For a built-in provider. Its requests use our HTTP client, so they honour a proxy and follow no redirect. */
export function cloudApi(provider: keyof typeof CLOUDS): SdkApi {
  const connect = CLOUDS[provider];
  /** Kept while the key is the same, since it holds the tokens of a sign-in. */
  let connected: { apiKey?: string; model: LanguageModel } | undefined;
  return {
    hidesHostedTools: true,
    headers: (apiKey = ""): Record<string, string> => (provider === "google" ? { "x-goog-api-key": apiKey } : {}),
    exchange: (request) =>
      exchange(async () => {
        const { name, baseUrl, apiKey, env } = request.endpoint;
        if (connected && connected.apiKey === apiKey) return connected.model;
        const baseURL = baseUrl.origin + baseUrl.pathname.replace(/\/+$/, "");
        connected = { apiKey, model: await connect({ name, baseURL, apiKey, env, fetch: fetchFor(request.endpoint) }) };
        return connected.model;
      }, request),
    /** The package builds the body, so it is run as far as its `fetch`. */
    async body({ name }, prompt) {
      let body: string | undefined;
      const fetch = async (_: unknown, init?: RequestInit) => {
        body = String(init?.body);
        throw new Error("Only the body was wanted.");
      };
      const model = await connect({ name, baseURL: "http://localhost", apiKey: "none", env: {}, fetch, offline: true });
      try {
        await (model as LanguageModelV3).doStream(callOptionsOf(model, prompt));
      } catch (error) {
        if (body === undefined) throw error;
      }
      return body ?? "";
    },
  };
}

async function exchange(connect: () => Promise<LanguageModel>, request: SdkRequest): Promise<ApiReply> {
  const { endpoint, prompt, context } = request;
  const reader = new StreamReader(emitTo(context));

  async function read(signal: AbortSignal, onProgress: () => void): Promise<void> {
    const model = await connect();
    const options: LanguageModelV3CallOptions = {
      ...callOptionsOf(model, prompt),
      headers: { ...routingHeaders({ endpoint, session: prompt.session, context }), ...endpoint.headers },
      abortSignal: signal,
    };
    const { stream } = await (model as LanguageModelV3).doStream(options);
    warmPrices(endpoint);
    for await (const part of stream) {
      signal.throwIfAborted();
      onProgress();
      if (part.type === "error") throw fromSdkError(endpoint, part.error, true);
      reader.take(part);
    }
  }

  await withIdleTimeout(endpoint, context.signal, (signal, onProgress) =>
    // A model may ignore the abort signal.
    Promise.race([once(signal, "abort").then(() => signal.throwIfAborted()), read(signal, onProgress)]).catch(
      (error) => {
        throw fromSdkError(endpoint, error, reader.hasBegun);
      },
    ),
  );
  return completeReply(endpoint, reader);
}

function completeReply(endpoint: Endpoint, reader: StreamReader): ApiReply {
  const { unified = "other", raw } = reader.finishReason ?? {};
  const reply = reader.reply();
  const refusal = refusalOf([raw, unified.replace("-", "_")]);
  if (refusal) return { ...reply, refusal };
  if (unified === "error") {
    const text = `The reply of ${endpoint.id} ended in an error (${sanitise(endpoint, raw ?? "no reason was given")}).`;
    const details = { retryable: true, retries: MALFORMED_REPLY_RETRIES };
    throw new RequestError("model-unavailable", text, "Try again later, or use another model.", details);
  }
  // The SDK ends a truncated stream normally, with no reason. A token count shows that it was complete, except for
  // Gemini.
  const isCounted = reply.counts.outputTokens && !endpoint.name.includes("gemini");
  if (unified === "other" && !raw && !isCounted) throw incompleteReply(endpoint, "ended before it was complete");
  return reply;
}

const fetchFor =
  (endpoint: Endpoint): typeof fetch =>
  async (input, { headers, body, signal } = {}) => {
    const url = new URL(String(input));
    for (const [name, value] of endpoint.baseUrl.searchParams) url.searchParams.set(name, value);
    const response = await send(url, {
      headers: Object.fromEntries(new Headers(headers)),
      body: String(body),
      signal: signal ?? new AbortController().signal,
      env: endpoint.env,
    }).catch((error) => Promise.reject(connectionError(endpoint, error)));
    const given = Object.entries(response.headers).map(([name, value]): [string, string] => [name, String(value)]);
    return new Response(Readable.toWeb(response) as ReadableStream, { status: response.statusCode, headers: given });
  };
