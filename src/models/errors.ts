// Classifies a model server's errors: whether to retry, and what to tell the user.

import type { IncomingHttpHeaders } from "node:http";
import { messageOf } from "../core/errors.ts";
import { countOf } from "./apis/api.ts";
import type { Endpoint } from "./endpoint.ts";
import { isObject, parseJson } from "./json.ts";
import { ModelError, type ModelErrorDetails, type ReplyCall } from "./model.ts";

/** A failed attempt. `summary` says what happened, and `remedy` what to do if no attempt succeeds. */
export class RequestError extends ModelError {
  /** A tool call that the model made and the server rejected. */
  call?: ReplyCall;

  constructor(code: string, summary: string, remedy: string, details: ModelErrorDetails = {}) {
    super(code, `${summary} ${remedy}`, details);
    this.summary = summary;
    this.serverMessage = "";
  }
}

/** The server to name in a message, and the secrets to redact. A custom back end may only have an id. */
type ModelServer = Pick<Endpoint, "id"> &
  Partial<Pick<Endpoint, "name" | "provider" | "baseUrl" | "apiKey" | "keyVariable" | "getApiKey" | "secrets">>;

/** Each server's message for a prompt that is too long. */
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

/** Where those messages give the context window. */
const WINDOWS = [
  /"n_ctx": ?(\d+)/,
  /> ([\d,]+) maximum/,
  /([\d,]{1,13}) maximum context length/,
  /(?:context|prompt|model|allowed input) (?:length|size|window)(?: is| of)?(?: only)? \(?([\d,]+)/i,
  /(?:tokens allowed \(|limit(?: of| is|:) |must be <= |should be \[1, )([\d,]{1,13})(?![\d,]* \+)/i,
  /\+ [\d,]+ > ([\d,]+)/,
  /\bLimit (\d+), Requested/,
];

/** Error codes for an account with no credit. "quota" alone is not one: Google uses it for a temporary rate limit. */
const EMPTY_ACCOUNT =
  /insufficient_(quota|balance|credits|funds)|billing_|usage_limit_reached|exceeded_current_quota|spend_limit|budget_exceeded|arrearage/i;
const OUT_OF_CREDIT =
  /credit balance is too low|insufficient (account )?(balance|credits?|funds)|API usage limits|spend(ing)?[ _](limit|cap)|key limit exceeded|budget (has been |limit )?exceeded|exceeded ?budget|(used all|out of|no) (available )?credits|billing (hard )?limit/i;

/** Gemini's answer for a model outside the free tier. It includes a retry delay, but waiting does not help. */
const NOT_IN_FREE_TIER = /quota exceeded for metric: \S+, limit: 0\b/i;

/** Ollama cannot load the model. Another model may be about to unload, but minutes of waiting will not help. */
const TOO_LARGE_TO_LOAD = /requires more system memory/i;

/** OpenRouter's 402 for credit that other requests hold, until they end. */
const CREDIT_IN_USE = /in.flight.(budget|requests)/i;

/** OpenAI and Groq refuse a request that is over the limit for a whole minute, and no wait helps it. */
const OVER_RATE_LIMIT = /request too large for/i;

const NO_SUCH_MODEL =
  /model_not_found|(invalid|unknown)[ _]model\b(?! (param|input|output))|not a valid model|model (identifier is invalid|not exist)|model\b\W* (does not exist|not found)|DeploymentNotFound/i;

const FILTERED =
  /content_filter|content_policy|content management policy|usage policy|input was flagged|content exists risk|inappropriate content/i;

/** llama.cpp reports a chat template's error as a 500, though a retry would never succeed. */
const TEMPLATE_ERROR = /jinja|raise_exception|template ?error|roles must alternate|role not supported/i;

/** The server could not parse the model's tool call. Another sample may work, but waiting will not help. */
const UNREADABLE_CALL = /tool_use_failed|(pars(e|ing)|validat\w+) (the )?tool.call|failed to parse input at pos/i;

/** The status that an error inside a stream would have had. */
const STATUSES: [RegExp, number][] = [
  [/authentication|invalid_api_key/, 401],
  [/permission/, 403],
  [/not_found/, 404],
  [/rate_limit/, 429],
  [/invalid_|_policy|image/, 400],
];

export interface ErrorResponse {
  /** Absent for an error inside a stream. */
  status?: number;
  headers?: IncomingHttpHeaders;
  body: string;
}

export function fromResponse(endpoint: ModelServer, response: ErrorResponse): RequestError {
  const { message, codes, field = "", generation } = readError(response.body);
  const problem = classifyResponse(endpoint, response, message, codes);
  problem.serverMessage = sanitise(endpoint, `${codes} ${field} ${withoutName(endpoint, message)}`, 4000);
  if (generation && codes.includes("tool_use_failed")) problem.call = callIn(generation);
  return problem;
}

/** A model's name may hold any word, such as "vision". */
const withoutName = ({ name = "" }: ModelServer, message: string) =>
  name.length > 3 ? message.replaceAll(name, "") : message;

/** Groq checks a call against its schema, and gives back what failed. The gateway can tell the model how to fix it. */
function callIn(generation: string): ReplyCall | undefined {
  const parsed = parseJson(generation);
  if (!isObject(parsed) || typeof parsed.name !== "string") return undefined;
  const input = parsed.arguments ?? parsed.parameters ?? {};
  return { name: parsed.name, arguments: typeof input === "string" ? input : JSON.stringify(input) };
}

/** Converts another client's error into a `ModelError`, if it has an HTTP status or is a network failure. */
export function classifyError({ id }: ModelServer, error: unknown): unknown {
  if (!isObject(error)) return error;
  const status = error.status ?? error.statusCode;
  if (typeof status !== "number" || status < 300) return networkCode(error) ? connectionError({ id }, error) : error;
  const given = error.responseHeaders ?? error.headers;
  const headers = given instanceof Headers ? Object.fromEntries(given) : isObject(given) ? given : {};
  const body = error.responseBody ?? (isObject(error.error) ? JSON.stringify(error.error) : messageOf(error));
  return fromResponse({ id }, { status, headers: headers as IncomingHttpHeaders, body: String(body) });
}

function classifyResponse(
  endpoint: ModelServer,
  { status: given, headers = {}, body }: ErrorResponse,
  message: string,
  codes: string,
) {
  const status = given ?? Number(/\b[45]\d\d\b/.exec(codes) ?? STATUSES.find(([code]) => code.test(codes))?.[1] ?? 500);
  const how = given ? `answered ${given}` : "reported an error";
  const summary = `The server of ${endpoint.id} ${how}: ${sanitise(endpoint, message) || "(no message)"}`.replace(
    /[.!?]?$/,
    ".",
  );

  const text = `${codes} ${withoutName(endpoint, message)}`;
  const retryAfter = retryAfterOf(headers, body);
  const later = `Try again ${retryAfter ? `in ${Math.ceil(retryAfter / 1000)} s` : "later"}, or use another model.`;

  if (status === 402 && CREDIT_IN_USE.test(body))
    return new RequestError("model-rate-limit", summary, later, { retryable: true, retryAfter });
  if (status === 402 || EMPTY_ACCOUNT.test(codes) || OUT_OF_CREDIT.test(message) || NOT_IN_FREE_TIER.test(message)) {
    const lower = /max_tokens/.test(message) ? " lower the model's maxOutputTokens," : "";
    return new RequestError(
      "model-quota",
      summary,
      `Add credit or raise the spend limit,${lower} or use another model.`,
    );
  }
  if (status === 413 || OVER_RATE_LIMIT.test(text) || (status !== 429 && OVERFLOWS.some((one) => one.test(text)))) {
    const window = WINDOWS.map((wording) => wording.exec(body)?.[1]?.replaceAll(",", "")).find(Boolean);
    const remedy = "Shorten the prompt, or use a model with a larger window.";
    return new RequestError("context-overflow", summary, remedy, { window: countOf(Number(window)) || undefined });
  }
  if (status < 429 && FILTERED.test(text))
    return new RequestError("content-refused", summary, "Reword the request, or use another model.");
  if (status === 407) return new RequestError("model-unreachable", summary, "Give the proxy its user and password.");
  if (status === 400 && /workspace.id/i.test(text) && endpoint.provider === "anthropic")
    return new RequestError(
      "model-auth",
      summary,
      "Set ANTHROPIC_WORKSPACE_ID to the workspace that the key is to use.",
    );
  // Google and xAI answer a wrong key with a 400.
  const isWrongKey = /api key (not valid|expired)|pass a valid api key|incorrect api key/i.test(message);
  if (status === 401 || (status === 403 && !NO_SUCH_MODEL.test(codes)) || isWrongKey) {
    // The key may have expired on its way, and the next attempt asks for a new one.
    if (endpoint.getApiKey)
      return new RequestError("model-auth", summary, "Check the key that the apiKey function gives.", {
        retryable: status === 401,
        retries: 1,
      });
    const key = endpoint.keyVariable ?? "the API key";
    return new RequestError(
      "model-auth",
      summary,
      endpoint.apiKey || !endpoint.baseUrl ? `Check ${key}, and what it may use.` : `Set ${key}.`,
    );
  }
  if (status >= 300 && status < 400) {
    const target = sanitise(endpoint, headers.location?.split("?")[0] ?? "elsewhere");
    const moved = `The server of ${endpoint.id} redirects to ${target}, and a key never follows a redirect.`;
    return new RequestError("model-refused", moved, "If you trust that address, make it the base URL.");
  }
  if (status === 404 || status === 405 || (status < 408 && NO_SUCH_MODEL.test(text))) {
    const pull = endpoint.provider === "ollama" ? ` To fetch the model, run: ollama pull ${endpoint.name}` : "";
    const remedy = `Check the model's name, and that the base URL (${addressOf(endpoint)}) ends in the version, as in /v1.`;
    return new RequestError("model-not-found", summary, remedy + pull);
  }
  if (TOO_LARGE_TO_LOAD.test(text)) {
    const remedy = "Free some memory, or use a smaller model or window.";
    return new RequestError("model-unavailable", summary, remedy, { retryable: true, retries: 2 });
  }
  if (UNREADABLE_CALL.test(text))
    return new RequestError("model-unavailable", summary, later, { retryable: true, retries: 3 });
  const advice = headers["x-should-retry"];
  const isTemporary = advice === "true" || status >= 500 || [408, 409, 425, 429, 498].includes(status);
  if (isTemporary && !TEMPLATE_ERROR.test(text)) {
    const code = status === 429 ? "model-rate-limit" : "model-unavailable";
    const retries = advice === "false" || status === 501 ? 0 : undefined;
    return new RequestError(code, summary, later, { retryable: true, retryAfter, retries });
  }
  return new RequestError("model-refused", summary, "Check the model's settings, or use another model.");
}

const NETWORK_CAUSES: Record<string, string> = {
  ECONNREFUSED: "connection refused",
  ECONNRESET: "the connection was closed",
  ENOTFOUND: "no such host",
  EAI_AGAIN: "the host's name could not be looked up",
  EPROTO: "it does not speak https",
};

/** `fetch` and the clients built on it keep the system's code in a cause. */
function networkCode(error: unknown, depth = 0): string | undefined {
  if (!isObject(error) || depth > 4) return undefined;
  const code = String(error.code);
  const isNetwork = /^(ECONN|ENOTFOUND|EAI_|ETIMEDOUT|E(HOST|NET)(UNREACH|DOWN)|EPIPE|UND_ERR_)|CERT/.test(code);
  return isNetwork ? code : networkCode(error.cause, depth + 1);
}

export function connectionError(endpoint: ModelServer, error: unknown): RequestError {
  if (error instanceof RequestError) return error;
  const code = networkCode(error) ?? (isObject(error) ? String(error.code) : "");
  const proxy = isObject(error) && error.proxy ? ` through the proxy ${error.proxy}` : "";
  const summary = `Cannot reach ${addressOf(endpoint)}${proxy}: ${NETWORK_CAUSES[code] ?? sanitise(endpoint, messageOf(error))}.`;
  if (/CERT|SIGNATURE/.test(code)) {
    return new RequestError("model-unreachable", summary, "To trust a private authority, set NODE_EXTRA_CA_CERTS.");
  }
  if (proxy)
    return new RequestError("model-unreachable", summary, "Check the proxy, HTTPS_PROXY and NO_PROXY.", {
      retryable: true,
    });
  const start = endpoint.provider === "ollama" ? "Start it with `ollama serve`" : "Start the server";
  return new RequestError("model-unreachable", summary, `${start}, or check the network and --base-url.`, {
    retryable: true,
  });
}

/** The reply began, but is not complete. */
export function incompleteReply(
  endpoint: ModelServer,
  cause: string,
  remedy = "Try again later, or use another model.",
): RequestError {
  return new RequestError("model-unavailable", `The reply of ${endpoint.id} ${cause}.`, remedy, { retryable: true });
}

/** A server's text as one short line, with no secrets or control characters. */
export function sanitise({ apiKey = "", secrets = [] }: ModelServer, summary: string, longest = 600): string {
  // A placeholder such as "x", given to a local server, would match ordinary words.
  const long = [apiKey, ...secrets].filter((secret) => secret.length >= 6);
  const hidden = long.reduce((text, secret) => text.replaceAll(secret, "[key]"), summary);
  const line = hidden.replace(/[\s\p{Cc}]+/gu, " ").trim();
  return line.length > longest ? `${line.slice(0, longest).toWellFormed()}…` : line;
}

const addressOf = ({ baseUrl, id }: ModelServer) =>
  baseUrl ? baseUrl.origin + baseUrl.pathname : `the server of ${id}`;

function readError(body: string): { message: string; codes: string; field?: string; generation?: string } {
  const parsed = parseJson(body);
  const outer: unknown = Array.isArray(parsed) ? parsed[0] : parsed;
  if (!isObject(outer)) return { message: /<title>([^<]+)/i.exec(body)?.[1] ?? body, codes: "" };
  const error = isObject(outer.error) ? outer.error : outer;
  const message = [error.message, error.error, error.detail].find((one) => typeof one === "string") ?? body;
  // OpenRouter puts the upstream provider's message here, with its own error type.
  const { raw, error_type } = isObject(error.metadata) ? error.metadata : {};
  const detail = isObject(error.details) ? error.details.error_code : undefined;
  const codes = [error.code, error.type, error_type, detail, error.status_code].filter(
    (one) => one && typeof one !== "object",
  );
  const field = typeof error.param === "string" ? error.param : undefined;
  const generation = typeof error.failed_generation === "string" ? error.failed_generation : undefined;
  return {
    generation,
    message: typeof raw === "string" ? `${message} ${raw}` : message,
    codes: codes.join(" "),
    field,
  };
}

/** Google gives the retry delay only in the body, as OpenAI does inside a stream. OpenRouter copies a header there. */
const RETRY_DELAY_IN_BODY =
  /(?:"retryDelay": ?"|(?:retry|try again) (?:in|after) )(?:(\d+)h)?(?:(\d+)m(?=\d))?(\d+(?:\.\d+)?) ?(ms|s|seconds?)\b/i;

function retryAfterOf(headers: IncomingHttpHeaders, body: string): number | undefined {
  const given = headers["retry-after"] || /"retry-after": ?"?([\d.]+)/i.exec(body)?.[1] || "none";
  const [, hours = 0, minutes = 0, amount, unit] = RETRY_DELAY_IN_BODY.exec(body) ?? [];
  const waits = [
    Number(headers["retry-after-ms"]),
    Number(given) * 1000,
    Date.parse(given) - Date.now(),
    (Number(hours) * 60 + Number(minutes)) * 60_000 + Number(amount) * (unit === "ms" ? 1 : 1000),
  ];
  const wait = waits.find(Number.isFinite);
  return wait !== undefined && wait > 0 ? wait : undefined;
}
