// Prompts are measured in bytes, which are cheap to count and to add up. The server's own count turns them into tokens.

import type { Part } from "../core/content.ts";
import type { ContextState } from "../core/state.ts";
import type { Message } from "./prompt.ts";

export const IMAGE_SIZE = 6000;
const MESSAGE_OVERHEAD = 50;

/** Tokens per byte: the default before any count, and the range outside which a count is not believed. */
const RATE = { usual: 1 / 4, min: 1 / 6, max: 1.25 };
/** The token count of a much smaller prompt is mostly the chat template's. */
const MIN_SAMPLE_SIZE = 2000;

export const sum = <T>(items: readonly T[], of: (item: T) => number) =>
  items.reduce((total, item) => total + of(item), 0);

/** In UTF-8, so that scripts with dense characters weigh more, as they do for a tokenizer. */
export const bytesOf = (text: string) => Buffer.byteLength(text);

export function sizeOfParts(parts: readonly Part[]): number {
  return sum(parts, (part) => {
    if (part.type === "image") return IMAGE_SIZE;
    // A model that takes a PDF gets an image of each page, and the text too.
    if (part.type === "file") return (part.pages ?? 1) * IMAGE_SIZE + bytesOf(part.text ?? "");
    // Escapes count too: line ends, quotes and control characters tend to be tokens of their own.
    if (part.type === "text" || part.type === "reasoning") return bytesOf(JSON.stringify(part.text));
    return part.type === "opaque" ? Math.ceil((JSON.stringify(part.item) ?? "").length / 4) : 0;
  });
}

/** Roughly how many bytes a message takes in a prompt. */
export function sizeOf(message: Message): number {
  if (message.role === "results") return sum(message.results, ({ parts }) => MESSAGE_OVERHEAD + sizeOfParts(parts));
  const calls = message.role === "assistant" ? message.calls : [];
  const inputs = sum(calls, ({ name, input }) => MESSAGE_OVERHEAD + bytesOf(name + JSON.stringify(input)));
  return MESSAGE_OVERHEAD + sizeOfParts(message.parts) + inputs;
}

/** Converts between bytes and tokens, by the last prompt that the server counted. */
export class TokenRate {
  readonly #size: number;
  readonly #rate: number;
  /** For text that the server has not counted yet. It is never below the default rate. */
  readonly #freshRate: number;

  constructor({ tokens, size }: ContextState["counted"] & {} = { tokens: 0, size: 0 }) {
    this.#size = size;
    this.#rate = size ? Math.min(Math.max(tokens / size, RATE.min), RATE.max) : RATE.usual;
    this.#freshRate = Math.max(
      RATE.usual,
      (this.#rate * size + RATE.usual * MIN_SAMPLE_SIZE) / (size + MIN_SAMPLE_SIZE),
    );
  }

  tokens(size: number): number {
    return Math.ceil(Math.min(size, this.#size) * this.#rate + Math.max(0, size - this.#size) * this.#freshRate);
  }

  bytes(tokens: number): number {
    const known = this.#size * this.#rate;
    return Math.floor(Math.min(tokens, known) / this.#rate + Math.max(0, tokens - known) / this.#freshRate);
  }
}
