import { type SourcePart, sourcesOf } from "../../core/content.ts";
import { isObject, type JsonObject } from "../json.ts";
import type { Reply, ReplyCall } from "../model.ts";

/** Gathers a reply's blocks into parts and calls, keeping the order that the provider wants them back in. */
export class ReplyBuilder {
  readonly parts: Reply["parts"] = [];
  readonly calls: ReplyCall[] = [];
  /** Opaque items that came after a call. They are attached to the next call. */
  #between: JsonObject[] = [];
  readonly #sources = new Map<string, SourcePart>();

  text(type: "text" | "reasoning", text: string): void {
    const last = this.parts.at(-1);
    if (last?.type === type) last.text += text;
    else if (text) this.parts.push({ type, text });
  }

  opaque(item: JsonObject): void {
    if (this.calls.length > 0) this.#between.push(item);
    else this.parts.push({ type: "opaque", item });
  }

  /** Takes the pages from a list of citations, each a URL or an object that may have one. */
  cite(citations: unknown): void {
    for (const citation of Array.isArray(citations) ? citations : []) {
      const { url, title } = isObject(citation) ? citation : { url: citation, title: undefined };
      if (typeof url !== "string" || this.#sources.get(url)?.title) continue;
      this.#sources.set(url, { type: "source", url, title: typeof title === "string" ? title : undefined });
    }
  }

  call(call: ReplyCall): void {
    this.calls.push(this.#between.length > 0 ? { ...call, opaque: { type: "opaque", item: this.#between } } : call);
    this.#between = [];
  }

  end(): Pick<Reply, "parts" | "calls"> {
    const sources = sourcesOf([...this.#sources.values()]).map((source) => ({ type: "source" as const, ...source }));
    return {
      parts: [...this.parts, ...this.#between.map((item) => ({ type: "opaque" as const, item })), ...sources],
      calls: this.calls,
    };
  }
}

/** The provider's items in an opaque part. */
export const itemsIn = (part: { item: unknown } | undefined): JsonObject[] => [part?.item].flat().filter(isObject);
