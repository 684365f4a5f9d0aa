import { createParser } from "eventsource-parser";
import type { ApiReply, Emit, ModelApi, ReplyReader, StreamStatus } from "./apis/api.ts";
import type { Endpoint } from "./endpoint.ts";
import { fromResponse, incompleteReply, RequestError, sanitise } from "./errors.ts";
import { isObject, parseJson } from "./json.ts";

/** No real reply comes near this many characters, so a stream that does will never end. */
const MAX_STREAM = 128 * 2 ** 20;

/** Turns a response body into a complete reply, or throws. It does no I/O. */
export class Decoder {
  readonly #endpoint: Endpoint;
  readonly #reader: ReplyReader;
  readonly #onStatus: (status: StreamStatus) => void;
  readonly #parser = createParser({
    onEvent: ({ data, event }) => {
      this.#plain = undefined;
      this.#take(data, event);
    },
  });
  /** The body so far, until it proves to be a stream of events. */
  #plain?: string = "";
  #length = 0;
  #reply?: ApiReply;

  constructor(endpoint: Endpoint, api: ModelApi, emit: Emit, onStatus: (status: StreamStatus) => void) {
    this.#endpoint = endpoint;
    this.#reader = api.reader((kind, text, call) => text && emit(kind, checked(text), call));
    this.#onStatus = onStatus;
  }

  /** Returns the reply once its last event has come. */
  feed(chunk: string): ApiReply | undefined {
    const text = this.#length ? chunk : chunk.replace(/^\ufeff/, "");
    this.#length += chunk.length;
    if (this.#length > MAX_STREAM) {
      throw new RequestError(
        "model-refused",
        `The reply of ${this.#endpoint.id} passed 128 MB.`,
        "Set its maxOutputTokens.",
      );
    }
    if (this.#plain !== undefined) this.#plain += text;
    this.#guarded(() => this.#parser.feed(text));
    return this.#reply;
  }

  /** The body has ended. `complete` means that the server ended it, rather than a connection error. */
  end(complete: boolean): ApiReply {
    return this.#guarded(() => {
      if (complete) this.#parser.feed("\n\n");
      if (this.#plain) this.#takePlain(this.#plain);
      return this.#reply ?? this.#completeReply();
    });
  }

  #take(data: string, name?: string): void {
    if (this.#reply || name === "ping" || !data.trim()) return;
    const endpoint = this.#endpoint;
    const event = data.trim() === "[DONE]" ? { type: "[DONE]" } : parseJson(data);
    if (name === "error" || (isObject(event) && (event.error || event.type === "error" || event.object === "error"))) {
      throw fromResponse(endpoint, { body: data });
    }
    if (!isObject(event))
      throw incompleteReply(endpoint, `held something that is not an event: ${sanitise(endpoint, data)}`);
    const status = this.#reader.take(event);
    if (typeof status === "object") throw fromResponse(endpoint, { body: JSON.stringify(status) });
    if (status === "done") this.#reply = this.#completeReply();
    this.#onStatus(status);
  }

  /** Some servers answer a request for a stream with one JSON object, and a wrong URL may answer with a page. */
  #takePlain(body: string): void {
    if (isObject(parseJson(body))) this.#take(body);
    else if (/^\s*</.test(body)) {
      const text = `The server of ${this.#endpoint.id} answered with a web page.`;
      throw new RequestError("model-refused", text, "Check that the base URL is the API's, and ends in the version.");
    }
  }

  #completeReply(): ApiReply {
    const reply = this.#reader.reply();
    if (!reply) throw incompleteReply(this.#endpoint, "ended before it was complete");
    for (const part of reply.parts) if ("text" in part) checked(part.text);
    for (const call of reply.calls) [call.id ?? "", call.name, call.arguments].forEach(checked);
    return reply;
  }

  /** Readers assume that events have the API's documented shape. This catches those that do not. */
  #guarded<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      if (error instanceof RequestError) throw error;
      throw incompleteReply(this.#endpoint, `could not be read (${sanitise(this.#endpoint, String(error))})`);
    }
  }
}

function checked(text: unknown): string {
  if (typeof text !== "string") throw new TypeError(`${JSON.stringify(text)} is not a string`);
  return text;
}
