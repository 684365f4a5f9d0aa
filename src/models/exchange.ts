// One attempt: a request goes out, and a whole reply comes back or a fault is thrown.

import type { IncomingMessage } from "node:http";
import { createParser } from "eventsource-parser";
import { type Endpoint, routeOf } from "./endpoint.ts";
import { broken, Fault, quote, refused, unreachable } from "./faults.ts";
import { send } from "./http.ts";
import { isObject, parseJson } from "./json.ts";
import type { RequestContext } from "./model.ts";
import { wireName } from "./wires/names.ts";
import type { Reader, Wire, WireReply } from "./wires/wire.ts";

/** No real reply comes near this many characters, so a stream that does will never end. */
const LONGEST_STREAM = 128 * 2 ** 20;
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

export async function exchange({ endpoint, wire, body, session, context, onSent }: Exchange): Promise<WireReply> {
  context.signal.throwIfAborted();
  const controller = new AbortController();
  const abort = () => controller.abort();
  const idle = setTimeout(abort, endpoint.idleTimeout);
  context.signal.addEventListener("abort", abort);
  const headers = { accept: "text/event-stream", ...wire.headers(endpoint.apiKey), ...hints(session, context) };
  try {
    const response = await send(routeOf(endpoint.baseUrl, wire.path), {
      headers,
      body,
      signal: controller.signal,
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
    const reader = wire.reader((kind, text) => text && context.onDelta({ type: "delta", kind, text }));
    return await readStream(endpoint, response, reader, () => idle.refresh());
  } catch (error) {
    context.signal.throwIfAborted();
    if (controller.signal.aborted) {
      const remedy = "If the model is only slow, raise its idleTimeout in the settings.";
      throw broken(endpoint, `made no progress for ${endpoint.idleTimeout / 1000} s`, remedy);
    }
    throw error instanceof Fault ? error : unreachable(endpoint, error);
  } finally {
    clearTimeout(idle);
    context.signal.removeEventListener("abort", abort);
  }
}

/** What lets a gateway or an inference server route and schedule by program. */
function hints(session: string, { purpose, step, lastTool }: RequestContext): Record<string, string> {
  return {
    "x-perdure-session": wireName(session, /^[\w-]{1,64}$/),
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

function readStream(endpoint: Endpoint, response: IncomingMessage, reader: Reader, onProgress: () => void) {
  return new Promise<WireReply>((resolve, reject) => {
    /** The body so far, until it proves to be a stream of events. */
    let plain: string | undefined = "";
    let length = 0;
    let done = false;
    let grace: NodeJS.Timeout | undefined;

    function take(data: string, name?: string): void {
      if (done || name === "ping" || !data.trim()) return;
      const event = data.trim() === "[DONE]" ? { type: "[DONE]" } : parseJson(data);
      if (
        name === "error" ||
        (isObject(event) && (event.error || event.type === "error" || event.object === "error"))
      ) {
        throw refused(endpoint, { body: data });
      }
      if (!isObject(event)) throw broken(endpoint, `held something that is not an event: ${quote(endpoint, data)}`);
      const step = reader.take(event);
      if (typeof step === "object") throw refused(endpoint, { body: JSON.stringify(step) });
      if (step !== "idle") onProgress();
      if (step === "whole" || step === "done") grace ??= setTimeout(() => response.destroy(), GRACE).unref();
      if (step === "done") finish();
    }

    function finish(): void {
      const reply = reader.reply();
      if (!reply) throw broken(endpoint, "ended before it was whole");
      done = true;
      // The rest is drained so that the connection can be used again, but it must not hold the process open.
      if (!response.complete) response.socket?.unref();
      resolve(reply);
    }

    /** Some servers answer a request for a stream with one JSON object, and a wrong URL may answer with a page. */
    function takePlain(body: string): void {
      if (isObject(parseJson(body))) take(body);
      else if (/^\s*</.test(body)) {
        const words = `The server of ${endpoint.id} answered with a web page.`;
        throw new Fault("model-refused", words, "Check that the base URL is the API's, and ends in the version.");
      }
    }

    function guarded(work: () => void): void {
      try {
        if (!done) work();
      } catch (error) {
        done = true;
        reject(
          error instanceof Fault ? error : broken(endpoint, `could not be read (${quote(endpoint, String(error))})`),
        );
        response.destroy();
      }
    }

    const parser = createParser({
      onEvent({ data, event }) {
        plain = undefined;
        take(data, event);
      },
    });
    response.on("data", (chunk: string) =>
      guarded(() => {
        if (plain !== undefined) plain += chunk;
        parser.feed(length ? chunk : chunk.replace(/^\ufeff/, ""));
        length += chunk.length;
        if (length > LONGEST_STREAM) {
          throw new Fault("model-refused", `The reply of ${endpoint.id} passed 128 MB.`, "Set its maxOutputTokens.");
        }
      }),
    );
    response.once("close", () => {
      guarded(() => {
        if (response.complete) parser.feed("\n\n");
        if (plain) takePlain(plain);
        finish();
      });
      clearTimeout(grace);
    });
  });
}
