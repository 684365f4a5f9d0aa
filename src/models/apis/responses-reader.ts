import { isDeepStrictEqual } from "node:util";
import type { JsonObject } from "../json.ts";
import type { ApiReply, Emit, ReplyReader, StreamStatus } from "./api.ts";
import { refusalOf } from "./finish-reasons.ts";
import { ReplyBuilder } from "./reply-builder.ts";

interface OutputItem extends JsonObject {
  type?: string;
  id?: string;
  call_id?: string;
  name?: string;
  arguments?: string;
  content?: { text?: string; refusal?: string; annotations?: unknown }[] | null;
  summary?: { text?: string }[] | null;
}

interface ResponseObject {
  output?: OutputItem[] | null;
  error?: unknown;
  incomplete_details?: { reason?: string } | null;
  usage?: {
    input_tokens?: number;
    input_tokens_details?: { cached_tokens?: number; cache_write_tokens?: number } | null;
    output_tokens?: number;
  } | null;
}

interface ResponsesEvent {
  type?: string;
  delta?: string;
  summary_index?: number;
  item_id?: string;
  item?: OutputItem;
  response?: ResponseObject;
}

/** Reads a Responses stream. Deltas are only shown: the reply is made from finished items. */
export class ResponsesReader implements ReplyReader {
  readonly #emit: Emit;
  readonly #items: OutputItem[] = [];
  /** The calls that have begun, by their ids. */
  readonly #begun = new Map<unknown, OutputItem>();
  #ending?: ResponseObject & { cut: boolean };

  constructor(emit: Emit) {
    this.#emit = emit;
  }

  take({ type = "", delta = "", summary_index, item, item_id, response }: ResponsesEvent): StreamStatus {
    switch (type) {
      case "response.output_text.delta":
        this.#emit("text", delta);
        break;
      case "response.reasoning_summary_part.added":
        if (summary_index) this.#emit("reasoning", "\n\n");
        break;
      case "response.reasoning_summary_text.delta":
      case "response.reasoning_text.delta":
        this.#emit("reasoning", delta);
        break;
      case "response.output_item.added":
        if (item?.type === "function_call") this.#begun.set(item.call_id, item);
        break;
      case "response.function_call_arguments.delta": {
        const calls = [...this.#begun.values()];
        const index = calls.findLastIndex(({ id }) => id === item_id);
        if (index >= 0) this.#emit("input", delta, { index, tool: calls[index]?.name });
        break;
      }
      case "response.output_item.done":
        if (item && !this.#isDuplicate(item)) this.#items.push(item);
        break;
      case "response.failed":
        return { error: response?.error ?? { message: "the response failed" } };
      case "response.completed":
      case "response.incomplete":
        this.#ending = { ...response, cut: type === "response.incomplete" };
        return "done";
    }
    return type.startsWith("response.") && type !== "response.in_progress" ? "progress" : "idle";
  }

  reply(): ApiReply | undefined {
    if (!this.#ending) return undefined;
    const { output, usage, cut, incomplete_details } = this.#ending;
    // Some servers list the items only at the end, and some only as they finish.
    const items = output && output.length > this.#items.length ? output : this.#items;
    const builder = new ReplyBuilder();
    for (const item of items) {
      // Azure gives the encrypted reasoning only at the end.
      const fuller = item.id ? output?.find(({ id, encrypted_content }) => id === item.id && encrypted_content) : item;
      add(builder, item.encrypted_content ? item : (fuller ?? item));
    }
    const refused = items
      .flatMap((item) => (item.type === "message" && item.content) || [])
      .map((part) => part.refusal);
    if (!cut && builder.calls.length < this.#begun.size) return undefined;
    return {
      ...builder.end(),
      cut: cut || items.at(-1)?.status === "incomplete",
      refusal: refusalOf([incomplete_details?.reason], refused.join("")),
      untrusted: items.some(({ type = "" }) => !["message", "reasoning", "function_call", "compaction"].includes(type)),
      counts: {
        inputTokens: usage?.input_tokens,
        cachedTokens: usage?.input_tokens_details?.cached_tokens,
        cacheWriteTokens: usage?.input_tokens_details?.cache_write_tokens,
        outputTokens: usage?.output_tokens,
        searches: items.filter(({ type }) => type === "web_search_call").length,
      },
    };
  }

  /** The same call again, under its own id, must not run twice. */
  #isDuplicate(item: OutputItem): boolean {
    return Boolean(item.call_id) && this.#items.some((one) => isDeepStrictEqual(one, item));
  }
}

function add(builder: ReplyBuilder, item: OutputItem): void {
  // An id ties an item to its neighbours' ids, which a history that has been cleared no longer has. Nor may
  // `created_by` be sent back.
  const { id, created_by, ...anonymous } = item;
  switch (item.type) {
    case "message":
      if (item.phase && builder.calls.length === 0) builder.opaque({ type: "phase", phase: item.phase });
      builder.text("text", (item.content ?? []).map((part) => part.text ?? "").join(""));
      for (const part of item.content ?? []) builder.cite(part.annotations);
      break;
    case "function_call":
      builder.call({ id: item.call_id, name: item.name ?? "", arguments: item.arguments ?? "" });
      break;
    case "reasoning": {
      const { summary, content, encrypted_content } = item;
      builder.text("reasoning", ((summary?.length ? summary : content) ?? []).map((part) => part.text).join("\n\n"));
      if (!encrypted_content && !content?.length) break;
      builder.opaque({
        type: "reasoning",
        summary: summary ?? [],
        encrypted_content,
        ...(content?.length && { content }),
      });
      break;
    }
    default:
      builder.opaque(item.type === "web_search_call" || item.type === "compaction" ? anonymous : item);
  }
}
