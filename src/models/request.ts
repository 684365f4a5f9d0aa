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

export async function sendRequest(request: ApiRequest): Promise<ApiReply> {
  const { endpoint, api, body, context, onSent } = request;
  context.signal.throwIfAborted();
  const controller = new AbortController();
  const abort = () => controller.abort();
  const idle = setTimeout(abort, endpoint.idleTimeout);
  context.signal.addEventListener("abort", abort);
  const headers = {
    accept: "text/event-stream",
    ...api.headers(endpoint.apiKey),
    ...routingHeaders(request),
    ...endpoint.headers,
  };
  try {
    const response = await send(routeOf(endpoint.baseUrl, api.path), {
      headers,
      body,
      signal: controller.signal,
      env: endpoint.env,
      onSent,
    });
    response.setEncoding("utf8");
    if (response.statusCode !== 200) {
      throw fromResponse(endpoint, {
        status: response.statusCode,
        headers: response.headers,
        body: await readErrorBody(response),
      });
    }
    return await readStream(request, response, () => idle.refresh());
  } catch (error) {
    context.signal.throwIfAborted();
    if (controller.signal.aborted) {
      const remedy = "If the model is only slow, raise its idleTimeout in the settings.";
      throw incompleteReply(endpoint, `made no progress for ${endpoint.idleTimeout / 1000} s`, remedy);
    }
    throw error instanceof ModelError ? error : connectionError(endpoint, error);
  } finally {
    clearTimeout(idle);
    context.signal.removeEventListener("abort", abort);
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
  const decoder = new Decoder(endpoint, api, emitTo(context), (step) => {
    if (step !== "idle") onProgress();
    if (step === "whole" || step === "done") grace ??= setTimeout(() => response.destroy(), GRACE).unref();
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
