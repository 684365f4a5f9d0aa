// One attempt: sends a request, and returns a complete reply or throws.

import type { IncomingMessage } from "node:http";
import type { ApiReply, Emit, ModelApi } from "./apis/api.ts";
import { apiName, apiSessionId } from "./apis/names.ts";
import { Decoder } from "./decoder.ts";
import { type Endpoint, routeOf } from "./endpoint.ts";
import { connectionError, fromResponse, incompleteReply } from "./errors.ts";
import { send } from "./http.ts";
import { ModelError, type RequestContext } from "./model.ts";

const MAX_ERROR_BODY = 64 * 2 ** 10;
/** How long to wait for a complete reply's usage, and for a finished stream's connection to be freed. */
const GRACE = 3000;

export interface ApiRequest {
  endpoint: Endpoint;
  api: ModelApi;
  body: string;
  session: string;
  context: RequestContext;
  onSent(): void;
}

export function sendRequest(request: ApiRequest): Promise<ApiReply> {
  const { endpoint, api, body, context, onSent } = request;
  const headers = {
    accept: "text/event-stream",
    ...api.headers(endpoint.apiKey),
    ...routingHeaders(request),
    ...endpoint.headers,
  };
  return withIdleTimeout(endpoint, context.signal, async (signal, onProgress) => {
    try {
      const url = routeOf(endpoint.baseUrl, api.path);
      const response = await send(url, { headers, body, signal, env: endpoint.env, onSent });
      response.setEncoding("utf8");
      const status = response.statusCode;
      if (status === 200) return await readStream(request, response, onProgress);
      throw fromResponse(endpoint, { status, headers: response.headers, body: await readErrorBody(response) });
    } catch (error) {
      throw error instanceof ModelError ? error : connectionError(endpoint, error);
    }
  });
}

/** Runs an attempt with a signal that aborts with the caller's, or once the reply has made no progress for too long. */
export async function withIdleTimeout<T>(
  endpoint: Endpoint,
  cancelled: AbortSignal,
  attempt: (signal: AbortSignal, onProgress: () => void) => Promise<T>,
): Promise<T> {
  cancelled.throwIfAborted();
  const controller = new AbortController();
  const abort = () => controller.abort();
  const idle = setTimeout(abort, endpoint.idleTimeout);
  cancelled.addEventListener("abort", abort);
  try {
    return await attempt(controller.signal, () => idle.refresh());
  } catch (error) {
    cancelled.throwIfAborted();
    if (!controller.signal.aborted) throw error;
    const remedy = "If the model is only slow, raise its idleTimeout in the settings.";
    throw incompleteReply(endpoint, `made no progress for ${endpoint.idleTimeout / 1000} s`, remedy);
  } finally {
    clearTimeout(idle);
    cancelled.removeEventListener("abort", abort);
  }
}

/** Headers that let a gateway or an inference server route and schedule by session. */
export function routingHeaders({
  endpoint,
  session,
  context: { purpose, step, lastTool },
}: Pick<ApiRequest, "endpoint" | "session" | "context">): Record<string, string> {
  return {
    // It keeps a session with one of OpenRouter's providers, and so with its cache.
    ...(endpoint.provider === "openrouter" && { "x-session-id": apiSessionId(session) }),
    "x-perdure-session": apiSessionId(session),
    "x-perdure-purpose": apiName(purpose),
    "x-perdure-step": String(step),
    ...(lastTool !== undefined && { "x-perdure-last-tool": apiName(lastTool) }),
  };
}

async function readErrorBody(response: IncomingMessage): Promise<string> {
  let text = "";
  response.on("data", (chunk: string) => {
    text += chunk;
    if (text.length > MAX_ERROR_BODY) response.destroy();
  });
  await new Promise((resolve) => response.once("close", resolve));
  return text;
}

/** Forwards a reader's output as deltas. */
export const emitTo =
  (context: RequestContext): Emit =>
  (kind, text, call) => {
    if (kind !== "input") context.onDelta({ type: "delta", kind, text });
    else context.onDelta({ type: "delta", kind, index: call?.index ?? 0, tool: String(call?.tool ?? ""), text });
  };

function readStream({ endpoint, api, context }: ApiRequest, response: IncomingMessage, onProgress: () => void) {
  let grace: NodeJS.Timeout | undefined;
  const decoder = new Decoder(endpoint, api, emitTo(context), (status) => {
    if (status !== "idle") onProgress();
    if (status === "replied" || status === "done") grace ??= setTimeout(() => response.destroy(), GRACE).unref();
  });
  return new Promise<ApiReply>((resolve, reject) => {
    let settled = false;
    function read(decode: () => ApiReply | undefined): void {
      if (settled) return;
      try {
        const reply = decode();
        if (!reply) return;
        // The rest is drained so that the connection can be used again, but it must not hold the process open.
        if (!response.complete) response.socket?.unref();
        resolve(reply);
      } catch (error) {
        reject(error);
        response.destroy();
      }
      settled = true;
    }
    response.on("data", (chunk: string) => read(() => decoder.feed(chunk)));
    response.once("close", () => {
      read(() => decoder.end(response.complete));
      clearTimeout(grace);
    });
  });
}
