// One attempt through an AI SDK model: the adapter between its `doStream` and a reply.

import { Readable } from "node:stream";
import type { LanguageModelV3, LanguageModelV3CallOptions } from "@ai-sdk/provider";
import type { Endpoint } from "../endpoint.ts";
import { emitTo, hints } from "../exchange.ts";
import { broken, Fault, quote, unreachable } from "../faults.ts";
import { send } from "../http.ts";
import { warmPrices } from "../prices.ts";
import { refusalOf } from "../wires/endings.ts";
import type { SdkRequest, SdkWire, WireReply } from "../wires/wire.ts";
import { callOptionsOf } from "./call-options.ts";
import { CLOUDS } from "./clouds.ts";
import { classed } from "./errors.ts";
import type { LanguageModel } from "./language-model.ts";
import { StreamReader } from "./stream-reader.ts";

/** A reply that the model botched is sampled again, but each try is paid for. */
const RESAMPLES = 3;

/** For a model that a program made. */
export const wireOf = (model: LanguageModel): SdkWire => ({
  hidesHostedTools: true,
  headers: () => ({}),
  body: async (_, prompt) => JSON.stringify(callOptionsOf(model, prompt)),
  exchange: (request) => exchange(async () => model, request),
});

/** For a provider of the table. Its requests go over our own HTTP, so they honour a proxy and follow no redirect. */
export function cloudWire(provider: keyof typeof CLOUDS): SdkWire {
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

async function exchange(connect: () => Promise<LanguageModel>, request: SdkRequest): Promise<WireReply> {
  const { endpoint, prompt, context } = request;
  context.signal.throwIfAborted();
  const controller = new AbortController();
  const abort = () => controller.abort();
  const idle = setTimeout(abort, endpoint.idleTimeout);
  context.signal.addEventListener("abort", abort);
  const reader = new StreamReader(emitTo(context));

  async function read(): Promise<void> {
    const model = await connect();
    const options: LanguageModelV3CallOptions = {
      ...callOptionsOf(model, prompt),
      headers: { ...hints({ endpoint, session: prompt.session, context }), ...endpoint.headers },
      abortSignal: controller.signal,
    };
    const { stream } = await (model as LanguageModelV3).doStream(options);
    warmPrices(endpoint);
    for await (const part of stream) {
      controller.signal.throwIfAborted();
      idle.refresh();
      if (part.type === "error") throw classed(endpoint, part.error, true);
      reader.take(part);
    }
  }

  try {
    // A model need not heed the signal.
    await new Promise((resolve, reject) => {
      controller.signal.addEventListener("abort", reject);
      read().then(resolve, reject);
    });
  } catch (error) {
    context.signal.throwIfAborted();
    if (!controller.signal.aborted) throw classed(endpoint, error, reader.hasBegun);
    const remedy = "If the model is only slow, raise its idleTimeout in the settings.";
    throw broken(endpoint, `made no progress for ${endpoint.idleTimeout / 1000} s`, remedy);
  } finally {
    clearTimeout(idle);
    context.signal.removeEventListener("abort", abort);
  }
  return wholeReply(endpoint, reader);
}

function wholeReply(endpoint: Endpoint, reader: StreamReader): WireReply {
  const { unified = "other", raw } = reader.finishReason ?? {};
  const reply = reader.reply();
  const refusal = refusalOf([raw, unified.replace("-", "_")]);
  if (refusal) return { ...reply, refusal };
  if (unified === "error") {
    const words = `The reply of ${endpoint.id} ended in an error (${quote(endpoint, raw ?? "no reason was given")}).`;
    const details = { retryable: true, retries: RESAMPLES };
    throw new Fault("model-unavailable", words, "Try again later, or use another model.", details);
  }
  // The SDK finishes a stream that was cut short like any other, with no reason. Only Gemini counts tokens before the end.
  const isCounted = reply.counts.outputTokens && !endpoint.name.includes("gemini");
  if (unified === "other" && !raw && !isCounted) throw broken(endpoint, "ended before it was whole");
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
    }).catch((error) => Promise.reject(unreachable(endpoint, error)));
    const given = Object.entries(response.headers).map(([name, value]): [string, string] => [name, String(value)]);
    return new Response(Readable.toWeb(response) as ReadableStream, { status: response.statusCode, headers: given });
  };
