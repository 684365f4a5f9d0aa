import { createParser } from "eventsource-parser";
import type { Endpoint } from "./endpoint.ts";
import { broken, Fault, quote, refused } from "./faults.ts";
import { isObject, parseJson } from "./json.ts";
import type { Emit, Reader, Step, Wire, WireReply } from "./wires/wire.ts";

/** No real reply comes near this many characters, so a stream that does will never end. */
const LONGEST_STREAM = 128 * 2 ** 20;

/** Turns the body of a response into a whole reply, or throws a fault. It does no I/O. */
export class Decoder {
  readonly #endpoint: Endpoint;
  readonly #reader: Reader;
  readonly #onStep: (step: Step) => void;
  readonly #parser = createParser({
    onEvent: ({ data, event }) => {
      this.#plain = undefined;
      this.#take(data, event);
    },
  });
  /** The body so far, until it proves to be a stream of events. */
  #plain?: string = "";
  #length = 0;
  #reply?: WireReply;

  constructor(endpoint: Endpoint, wire: Wire, emit: Emit, onStep: (step: Step) => void) {
    this.#endpoint = endpoint;
    this.#reader = wire.reader((kind, text, call) => text && emit(kind, checked(text), call));
    this.#onStep = onStep;
  }

  /** Returns the reply once its last event has come. */
  feed(chunk: string): WireReply | undefined {
    const text = this.#length ? chunk : chunk.replace(/^\ufeff/, "");
    this.#length += chunk.length;
    if (this.#length > LONGEST_STREAM) {
      throw new Fault("model-refused", `The reply of ${this.#endpoint.id} passed 128 MB.`, "Set its maxOutputTokens.");
    }
    if (this.#plain !== undefined) this.#plain += text;
    this.#guarded(() => this.#parser.feed(text));
    return this.#reply;
  }

  /** The body has ended: `complete` if the server ended it, and not a fault of the connection. */
  end(complete: boolean): WireReply {
    return this.#guarded(() => {
      if (complete) this.#parser.feed("\n\n");
      if (this.#plain) this.#takePlain(this.#plain);
      return this.#reply ?? this.#whole();
    });
  }

  #take(data: string, name?: string): void {
    if (this.#reply || name === "ping" || !data.trim()) return;
    const endpoint = this.#endpoint;
    const event = data.trim() === "[DONE]" ? { type: "[DONE]" } : parseJson(data);
    if (name === "error" || (isObject(event) && (event.error || event.type === "error" || event.object === "error"))) {
      throw refused(endpoint, { body: data });
    }
    if (!isObject(event)) throw broken(endpoint, `held something that is not an event: ${quote(endpoint, data)}`);
    const step = this.#reader.take(event);
    if (typeof step === "object") throw refused(endpoint, { body: JSON.stringify(step) });
    if (step === "done") this.#reply = this.#whole();
    this.#onStep(step);
  }

  /** Some servers answer a request for a stream with one JSON object, and a wrong URL may answer with a page. */
  #takePlain(body: string): void {
    if (isObject(parseJson(body))) this.#take(body);
    else if (/^\s*</.test(body)) {
      const words = `The server of ${this.#endpoint.id} answered with a web page.`;
      throw new Fault("model-refused", words, "Check that the base URL is the API's, and ends in the version.");
    }
  }

  #whole(): WireReply {
    const reply = this.#reader.reply();
    if (!reply) throw broken(this.#endpoint, "ended before it was whole");
    for (const part of reply.parts) if ("text" in part) checked(part.text);
    for (const call of reply.calls) [call.id ?? "", call.name, call.arguments].forEach(checked);
    return reply;
  }

  /** Readers take an event to have the shape that its wire promises. One that does not ends here. */
  #guarded<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      if (error instanceof Fault) throw error;
      throw broken(this.#endpoint, `could not be read (${quote(this.#endpoint, String(error))})`);
    }
  }
}

function checked(text: unknown): string {
  if (typeof text !== "string") throw new TypeError(`${JSON.stringify(text)} stands where text should`);
  return text;
}
