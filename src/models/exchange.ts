// One attempt: a request goes out, and a whole reply comes back or a fault is thrown.

import type { IncomingMessage } from "node:http";
import { Decoder } from "./decoder.ts";
import { type Endpoint, routeOf } from "./endpoint.ts";
import { broken, refused, unreachable } from "./faults.ts";
import { send } from "./http.ts";
import { ModelError, type RequestContext } from "./model.ts";
import { wireName, wireSession } from "./wires/names.ts";
import type { Emit, Wire, WireReply } from "./wires/wire.ts";

const LONGEST_ERROR = 64 * 2 ** 10;
/** How long a reply that is whole waits for its usage, and a finished stream for its connection to be free. */
const GRACE = 3000;

export interface Exchange {
  endpoint: Endpoint;
  wire: Wire;
  body: string;
  session: string;
  context: RequestContext;
  onSent(): void;
}

export async function exchange(request: Exchange): Promise<WireReply> {
  const { endpoint, wire, body, context, onSent } = request;
  context.signal.throwIfAborted();
  const controller = new AbortController();
  const abort = () => controller.abort();
  const idle = setTimeout(abort, endpoint.idleTimeout);
  context.signal.addEventListener("abort", abort);
  const headers = {
    accept: "text/event-stream",
    ...wire.headers(endpoint.apiKey),
    ...hints(request),
    ...endpoint.headers,
  };
  try {
    const response = await send(routeOf(endpoint.baseUrl, wire.path), {
      headers,
      body,
      signal: controller.signal,
      env: endpoint.env,
      onSent,
    });
    response.setEncoding("utf8");
    if (response.statusCode !== 200) {
      throw refused(endpoint, {
        status: response.statusCode,
        headers: response.headers,
        body: await startOf(response),
      });
    }
    return await readStream(request, response, () => idle.refresh());
  } catch (error) {
    context.signal.throwIfAborted();
    if (controller.signal.aborted) {
      const remedy = "If the model is only slow, raise its idleTimeout in the settings.";
      throw broken(endpoint, `made no progress for ${endpoint.idleTimeout / 1000} s`, remedy);
    }
    throw error instanceof ModelError ? error : unreachable(endpoint, error);
  } finally {
    clearTimeout(idle);
    context.signal.removeEventListener("abort", abort);
  }
}

/** What lets a gateway or an inference server route and schedule by program. */
export function hints({
  endpoint,
  session,
  context: { purpose, step, lastTool },
}: Pick<Exchange, "endpoint" | "session" | "context">): Record<string, string> {
  return {
    // It keeps a session with one of OpenRouter's providers, and so with its cache.
    ...(endpoint.provider === "openrouter" && { "x-session-id": wireSession(session) }),
    "x-perdure-session": wireSession(session),
    "x-perdure-purpose": wireName(purpose),
    "x-perdure-step": String(step),
    ...(lastTool !== undefined && { "x-perdure-last-tool": wireName(lastTool) }),
  };
}

async function startOf(response: IncomingMessage): Promise<string> {
  let text = "";
  response.on("data", (chunk: string) => {
    text += chunk;
    if (text.length > LONGEST_ERROR) response.destroy();
  });
  await new Promise((resolve) => response.once("close", resolve));
  return text;
}

/** Passes what a reader finds on as deltas. */
export const emitTo =
  (context: RequestContext): Emit =>
  (kind, text, call) => {
    if (kind !== "input") context.onDelta({ type: "delta", kind, text });
    else context.onDelta({ type: "delta", kind, index: call?.index ?? 0, tool: String(call?.tool ?? ""), text });
  };

function readStream({ endpoint, wire, context }: Exchange, response: IncomingMessage, onProgress: () => void) {
  let grace: NodeJS.Timeout | undefined;
  const decoder = new Decoder(endpoint, wire, emitTo(context), (step) => {
    if (step !== "idle") onProgress();
    if (step === "whole" || step === "done") grace ??= setTimeout(() => response.destroy(), GRACE).unref();
  });
  return new Promise<WireReply>((resolve, reject) => {
    let settled = false;
    function read(decode: () => WireReply | undefined): void {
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
