// What a model server's refusal means: whether to ask again, and what to tell people.

import type { IncomingHttpHeaders } from "node:http";
import { messageOf } from "../core/errors.ts";
import type { Endpoint } from "./endpoint.ts";
import { isObject, parseJson } from "./json.ts";
import { ModelError } from "./model.ts";
import { countOf } from "./wires/wire.ts";

/** A failed attempt. `words` say what happened, and `remedy` what to do if no attempt succeeds. */
export class Fault extends ModelError {
  readonly words: string;
  /** In milliseconds, when the server named a wait. */
  readonly retryAfter?: number;
  /** The server advised against another attempt. It may still recover later. */
  readonly final?: boolean;
  /** The server's own words, if it gave any. */
  said = "";

  constructor(
    code: string,
    words: string,
    remedy: string,
    details: { retryable?: boolean; window?: number; retryAfter?: number; final?: boolean } = {},
  ) {
    super(code, `${words} ${remedy}`, details);
    this.words = words;
    this.retryAfter = details.retryAfter;
    this.final = details.final;
  }
}

/** Each server's words for a prompt that is too long. */
const OVERFLOWS = [
  /context[_ ](length|window|size)[_ ](has been )?exceeded|exceed_context_size/i, // OpenAI's code, llama.cpp
  /maximum (context|prompt) length|maximum model length/i, // OpenAI, OpenRouter, vLLM, Mistral, DeepSeek, xAI
  /(prompt|input)( is)? too long|request_too_large/i, // Anthropic, Bedrock, Ollama
  /(exceeds?|(greater|longer|larger) than) .{0,40}context (window|size|length|limit)/i, // llama.cpp, LM Studio, SGLang
  /context (window exceeds|length is only)|context length of only/i, // MiniMax, vLLM, LM Studio
  /token count.{0,30} exceeds|tokens exceed the configured limit/i, // Gemini, Copilot, OpenAI
  /reduce the length of the (messages|prompt)|exceeded model token limit/i, // Groq, Cerebras, Kimi
  /`inputs` tokens \+ `max_new_tokens`|range of input length/i, // TGI, Qwen
  /maximum allowed input length|prompt exceeds max length|configured context size is/i, // OpenRouter, Z.ai, DS4
];

/** Where those words name the window. */
const WINDOWS = [
  /"n_ctx": ?(\d+)/,
  /> ([\d,]+) maximum/,
  /([\d,]{1,13}) maximum context length/,
  /(?:context|prompt|model|allowed input) (?:length|size|window)(?: is| of)?(?: only)? \(?([\d,]+)/i,
  /(?:tokens allowed \(|limit(?: of| is|:) |must be <= |should be \[1, )([\d,]{1,13})(?![\d,]* \+)/i,
  /\+ [\d,]+ > ([\d,]+)/,
];

/** Codes of an empty account. The word "quota" alone is not one: Google uses it for a passing rate limit. */
const EMPTY_ACCOUNT = /insufficient_(quota|balance|credits)|billing_|usage_limit_reached|exceeded_current_quota/;

/** The status that an error inside a stream would have had. */
const STATUSES: [RegExp, number][] = [
  [/authentication|invalid_api_key/, 401],
  [/permission/, 403],
  [/not_found/, 404],
  [/rate_limit/, 429],
  [/invalid_|_policy|image/, 400],
];

export interface Refusal {
  /** Absent for an error inside a stream. */
  status?: number;
  headers?: IncomingHttpHeaders;
  body: string;
}

export function refused(endpoint: Endpoint, refusal: Refusal): Fault {
  const { message, codes, field = "" } = readError(refusal.body);
  const fault = judge(endpoint, refusal, message, codes);
  fault.said = quote(endpoint, `${codes} ${field} ${message}`.replaceAll(endpoint.name, ""));
  return fault;
}

function judge(endpoint: Endpoint, { status: given, headers = {}, body }: Refusal, message: string, codes: string) {
  const status = given ?? Number(/\b[45]\d\d\b/.exec(codes) ?? STATUSES.find(([code]) => code.test(codes))?.[1] ?? 500);
  const how = given ? `answered ${given}` : "reported an error";
  const words = `The server of ${endpoint.id} ${how}: ${quote(endpoint, message) || "(no message)"}`.replace(
    /[.!?]?$/,
    ".",
  );

  if (status === 402 || EMPTY_ACCOUNT.test(codes) || /credit balance is too low/i.test(message)) {
    return new Fault("model-quota", words, "Add credit to the account, or use another model.");
  }
  if (status !== 429 && (status === 413 || OVERFLOWS.some((wording) => wording.test(`${codes} ${message}`)))) {
    const window = WINDOWS.map((wording) => wording.exec(body)?.[1]?.replaceAll(",", "")).find(Boolean);
    const remedy = "Shorten the prompt, or use a model with a larger window.";
    return new Fault("context-overflow", words, remedy, { window: countOf(Number(window)) || undefined });
  }
  // Google and xAI answer a wrong key with a 400.
  if (status === 401 || status === 403 || /api key not valid|pass a valid api key|incorrect api key/i.test(message)) {
    const key = endpoint.keyVariable ?? "the API key";
    return new Fault("model-auth", words, endpoint.apiKey ? `Check ${key}, and what it may use.` : `Set ${key}.`);
  }
  if (status >= 300 && status < 400) {
    const target = quote(endpoint, headers.location?.split("?")[0] ?? "elsewhere");
    const moved = `The server of ${endpoint.id} redirects to ${target}, and a key never follows a redirect.`;
    return new Fault("model-refused", moved, "If you trust that address, make it the base URL.");
  }
  if (status === 404 || status === 405) {
    const pull = endpoint.provider === "ollama" ? ` To fetch the model, run: ollama pull ${endpoint.name}` : "";
    const remedy = `Check the model's name, and that the base URL (${addressOf(endpoint)}) ends in the version, as in /v1.`;
    return new Fault("model-not-found", words, remedy + pull);
  }
  const advice = headers["x-should-retry"];
  if (advice === "true" || status >= 500 || [408, 409, 425, 429].includes(status)) {
    const retryAfter = retryAfterOf(headers, body);
    const when = retryAfter ? `in ${Math.ceil(retryAfter / 1000)} s` : "later";
    const code = status === 429 ? "model-rate-limit" : "model-unavailable";
    const details = { retryable: true, retryAfter, final: advice === "false" };
    return new Fault(code, words, `Try again ${when}, or use another model.`, details);
  }
  return new Fault("model-refused", words, "Check the model's settings, or use another model.");
}

const NETWORK_CAUSES: Record<string, string> = {
  ECONNREFUSED: "connection refused",
  ECONNRESET: "the connection was closed",
  ENOTFOUND: "no such host",
  EAI_AGAIN: "the host's name could not be looked up",
  EPROTO: "it does not speak https",
};

export function unreachable(endpoint: Endpoint, error: unknown): Fault {
  const code = isObject(error) ? String(error.code) : "";
  const words = `Cannot reach ${addressOf(endpoint)}: ${NETWORK_CAUSES[code] ?? quote(endpoint, messageOf(error))}.`;
  if (/CERT|SIGNATURE/.test(code)) {
    return new Fault("model-unreachable", words, "To trust a private authority, set NODE_EXTRA_CA_CERTS.");
  }
  const start = endpoint.provider === "ollama" ? "Start it with `ollama serve`" : "Start the server";
  return new Fault("model-unreachable", words, `${start}, or check the network and --base-url.`, { retryable: true });
}

/** The reply began, but is not whole. */
export function broken(endpoint: Endpoint, cause: string, remedy = "Try again later, or use another model."): Fault {
  return new Fault("model-unavailable", `The reply of ${endpoint.id} ${cause}.`, remedy, { retryable: true });
}

/** A server's words as one short line, with no key and no control character. */
export function quote({ apiKey }: Endpoint, words: string): string {
  // A placeholder such as "x", given to a local server, would match ordinary words.
  const hidden = apiKey && apiKey.length >= 6 ? words.replaceAll(apiKey, "[key]") : words;
  const line = hidden.replace(/[\s\p{Cc}]+/gu, " ").trim();
  return line.length > 600 ? `${line.slice(0, 600).toWellFormed()}…` : line;
}

const addressOf = ({ baseUrl }: Endpoint) => baseUrl.origin + baseUrl.pathname;

function readError(body: string): { message: string; codes: string; field?: string } {
  const parsed = parseJson(body);
  const outer: unknown = Array.isArray(parsed) ? parsed[0] : parsed;
  if (!isObject(outer)) return { message: /<title>([^<]+)/i.exec(body)?.[1] ?? body, codes: "" };
  const error = isObject(outer.error) ? outer.error : outer;
  const message = [error.message, error.error, error.detail].find((one) => typeof one === "string") ?? body;
  // OpenRouter keeps the words of the provider behind it here, and its own name for the fault.
  const { raw, error_type } = isObject(error.metadata) ? error.metadata : {};
  const codes = [error.code, error.type, error_type].filter((one) => one && typeof one !== "object");
  const field = typeof error.param === "string" ? error.param : undefined;
  return { message: typeof raw === "string" ? `${message} ${raw}` : message, codes: codes.join(" "), field };
}

/** Google names the wait only in the body, as OpenAI does inside a stream. */
const WAIT_IN_WORDS = /(?:"retryDelay": ?"|(?:retry|try again) in )(\d+(?:\.\d+)?)(m?)s\b/i;

function retryAfterOf(headers: IncomingHttpHeaders, body: string): number | undefined {
  const given = headers["retry-after"] || "none";
  const [, amount, milli] = WAIT_IN_WORDS.exec(body) ?? [];
  const waits = [
    Number(headers["retry-after-ms"]),
    Number(given) * 1000,
    Date.parse(given) - Date.now(),
    Number(amount) * (milli ? 1 : 1000),
  ];
  const wait = waits.find(Number.isFinite);
  return wait !== undefined && wait > 0 ? wait : undefined;
}
