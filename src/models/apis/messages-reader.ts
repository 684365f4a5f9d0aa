import { type JsonObject, parseJson } from "../json.ts";
import { type ApiReply, countOf, type Emit, type ReplyReader, type StreamStatus } from "./api.ts";
import { isCut, refusalOf } from "./finish-reasons.ts";
import { ReplyBuilder } from "./reply-builder.ts";

interface ContentBlock extends JsonObject {
  type?: string;
  id?: string;
  name?: string;
  text?: string;
  thinking?: string;
  signature?: string;
  citations?: unknown[] | null;
}

interface MessagesUsage {
  input_tokens?: number;
  cache_read_input_tokens?: number;
  cache_creation_input_tokens?: number;
  output_tokens?: number;
  server_tool_use?: { web_search_requests?: number };
}

interface MessagesEvent {
  type?: string;
  index?: number;
  message?: { usage?: MessagesUsage };
  content_block?: ContentBlock;
  delta?: {
    text?: string;
    thinking?: string;
    signature?: string;
    partial_json?: string;
    citation?: unknown;
    stop_reason?: string | null;
    stop_details?: { explanation?: string | null } | null;
  };
  usage?: MessagesUsage;
}

/** Reads a Messages stream. */
export class MessagesReader implements ReplyReader {
  readonly #emit: Emit;
  readonly #blocks: { index: number; block: ContentBlock; json: string }[] = [];
  readonly #usage: MessagesUsage = {};
  #stop?: string;
  #explanation?: string | null;

  constructor(emit: Emit) {
    this.#emit = emit;
  }

  take({ type, index = 0, message, content_block, delta = {}, usage = message?.usage }: MessagesEvent): StreamStatus {
    // Counts are running totals, and a later event gives null for those that it does not know.
    Object.assign(this.#usage, Object.fromEntries(Object.entries(usage ?? {}).filter(([, count]) => count)));
    switch (type) {
      case "content_block_start":
        return this.#begin(index, { ...content_block });
      case "content_block_delta":
        return this.#extend(index, delta);
      case "message_delta":
        this.#stop = delta.stop_reason ?? this.#stop;
        this.#explanation ??= delta.stop_details?.explanation;
        return this.#stop ? "replied" : "progress";
      case "message_stop":
        return "done";
      default:
        return type === "message_start" || type === "content_block_stop" ? "progress" : "idle";
    }
  }

  reply(): ApiReply | undefined {
    if (!this.#stop) return undefined;
    const builder = new ReplyBuilder();
    const blocks = this.#blocks;
    for (const { block, json } of blocks) add(builder, block, json);
    const read = countOf(this.#usage.cache_read_input_tokens);
    const written = countOf(this.#usage.cache_creation_input_tokens);
    return {
      ...builder.end(),
      cut: isCut(this.#stop),
      paused: this.#stop === "pause_turn",
      refusal: refusalOf([this.#stop]) && refusalOf([this.#stop], this.#explanation),
      untrusted: blocks.some(({ block }) => block.type?.endsWith("_tool_result")),
      counts: {
        inputTokens: countOf(this.#usage.input_tokens) + read + written,
        cachedTokens: read,
        cacheWriteTokens: written,
        outputTokens: this.#usage.output_tokens,
        searches: this.#usage.server_tool_use?.web_search_requests,
      },
    };
  }

  /** llama.cpp may begin a call again as it ends. Some gateways give every block the same index. */
  #begin(index: number, block: ContentBlock): StreamStatus {
    const again = block.id && this.#blocks.some((one) => one.index === index && one.block.id === block.id);
    if (!again) this.#blocks.push({ index, block, json: "" });
    this.#emit("text", block.text ?? "");
    return "progress";
  }

  #extend(index: number, delta: NonNullable<MessagesEvent["delta"]>): StreamStatus {
    const open = this.#blocks.findLast((one) => one.index === index);
    if (!open) return { error: { message: "it went on with a block that it had not begun" } };
    for (const field of ["text", "thinking", "signature"] as const) {
      if (delta[field]) open.block[field] = (open.block[field] ?? "") + delta[field];
    }
    if (delta.citation) open.block.citations = [...(open.block.citations ?? []), delta.citation];
    open.json += delta.partial_json ?? "";
    if (open.block.type === "tool_use") {
      const index = this.#blocks.filter(({ block }) => block.type === "tool_use").indexOf(open);
      this.#emit("input", delta.partial_json ?? "", { index, tool: open.block.name });
    }
    this.#emit("reasoning", delta.thinking ?? "");
    this.#emit("text", delta.text ?? "");
    return "progress";
  }
}

function add(builder: ReplyBuilder, block: ContentBlock, json: string): void {
  switch (block.type) {
    case "text":
      builder.text("text", block.text ?? "");
      builder.cite(block.citations);
      break;
    case "tool_use":
      builder.call({ id: block.id, name: block.name ?? "", arguments: json || JSON.stringify(block.input ?? {}) });
      break;
    case "thinking":
      builder.text("reasoning", block.thinking ?? "");
      if (block.signature) builder.opaque(block);
      break;
    default:
      builder.opaque(json ? { ...block, input: parseJson(json) ?? {} } : block);
  }
}
