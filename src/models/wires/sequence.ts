import { isObject, type JsonObject } from "../json.ts";
import type { Reply, ReplyCall } from "../model.ts";

/** Gathers a reply's blocks into parts and calls, keeping the order that the provider wants them back in. */
export class Sequence {
  readonly parts: Reply["parts"] = [];
  readonly calls: ReplyCall[] = [];
  /** Opaque items that came after a call. They ride on the next one. */
  #between: JsonObject[] = [];

  words(type: "text" | "reasoning", text: string): void {
    const last = this.parts.at(-1);
    if (last?.type === type) last.text += text;
    else if (text) this.parts.push({ type, text });
  }

  opaque(item: JsonObject): void {
    if (this.calls.length > 0) this.#between.push(item);
    else this.parts.push({ type: "opaque", item });
  }

  call(call: ReplyCall): void {
    this.calls.push(this.#between.length > 0 ? { ...call, opaque: { type: "opaque", item: this.#between } } : call);
    this.#between = [];
  }

  end(): Pick<Reply, "parts" | "calls"> {
    return {
      parts: [...this.parts, ...this.#between.map((item) => ({ type: "opaque" as const, item }))],
      calls: this.calls,
    };
  }
}

/** The provider's items in an opaque part. */
export const itemsIn = (part: { item: unknown } | undefined): JsonObject[] => [part?.item].flat().filter(isObject);
