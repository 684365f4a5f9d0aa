import { isDeepStrictEqual } from "node:util";
import type { JsonObject } from "../json.ts";
import type { ApiReply, Emit, Reader, StreamStatus } from "./api.ts";
import { refusalOf } from "./finish-reasons.ts";
import { ReplyBuilder } from "./reply-builder.ts";

interface Item extends JsonObject {
  type?: string;
  id?: string;
  call_id?: string;
  name?: string;
  arguments?: string;
  content?: { text?: string; refusal?: string; annotations?: unknown }[] | null;
  summary?: { text?: string }[] | null;
}

interface Response {
  output?: Item[] | null;
  error?: unknown;
  incomplete_details?: { reason?: string } | null;
  usage?: {
    input_tokens?: number;
    input_tokens_details?: { cached_tokens?: number; cache_write_tokens?: number } | null;
    output_tokens?: number;
  } | null;
}

interface StreamEvent {
  type?: string;
  delta?: string;
  summary_index?: number;
  item_id?: string;
  item?: Item;
  response?: Response;
}

/** Reads a Responses stream. Deltas are only shown: the reply is made from finished items. */
export class ResponsesReader implements Reader {
  readonly #emit: Emit;
  readonly #items: Item[] = [];
  /** The calls that have begun, by their ids. */
  readonly #begun = new Map<unknown, Item>();
  #ending?: Response & { cut: boolean };

  constructor(emit: Emit) {
    this.#emit = emit;
  }

  take({ type = "", delta = "", summary_index, item, item_id, response }: StreamEvent): StreamStatus {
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
    const sequence = new ReplyBuilder();
    for (const item of items) {
      // Azure gives the encrypted reasoning only at the end.
      const fuller = item.id ? output?.find(({ id, encrypted_content }) => id === item.id && encrypted_content) : item;
      add(sequence, item.encrypted_content ? item : (fuller ?? item));
    }
    const refused = items
      .flatMap((item) => (item.type === "message" && item.content) || [])
      .map((part) => part.refusal);
    if (!cut && sequence.calls.length < this.#begun.size) return undefined;
    return {
      ...sequence.end(),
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
  #isDuplicate(item: Item): boolean {
    return Boolean(item.call_id) && this.#items.some((one) => isDeepStrictEqual(one, item));
  }
}

function add(sequence: ReplyBuilder, item: Item): void {
  // An id ties an item to its neighbours' ids, which a history that has been cleared no longer has. Nor may
  // `created_by` be sent back.
  const { id, created_by, ...anonymous } = item;
  switch (item.type) {
    case "message":
      if (item.phase && sequence.calls.length === 0) sequence.opaque({ type: "phase", phase: item.phase });
      sequence.text("text", (item.content ?? []).map((part) => part.text ?? "").join(""));
      for (const part of item.content ?? []) sequence.cite(part.annotations);
      break;
    case "function_call":
      sequence.call({ id: item.call_id, name: item.name ?? "", arguments: item.arguments ?? "" });
      break;
    case "reasoning": {
      const { summary, content, encrypted_content } = item;
      sequence.text("reasoning", ((summary?.length ? summary : content) ?? []).map((part) => part.text).join("\n\n"));
      if (!encrypted_content && !content?.length) break;
      sequence.opaque({
        type: "reasoning",
        summary: summary ?? [],
        encrypted_content,
        ...(content?.length && { content }),
      });
      break;
    }
    default:
      sequence.opaque(item.type === "web_search_call" || item.type === "compaction" ? anonymous : item);
  }
}
