import type { LanguageModelV3StreamPart, SharedV3ProviderMetadata } from "@ai-sdk/provider";
import type { ApiReply, Emit } from "../apis/api.ts";
import { isObject, type JsonObject, parseJson } from "../json.ts";

type Finish = Extract<LanguageModelV3StreamPart, { type: "finish" }>;
type Metadata = SharedV3ProviderMetadata | undefined;

interface TextBlock {
  type: "text" | "reasoning";
  text: string;
  providerMetadata?: Metadata;
}

type StreamedBlock =
  TextBlock | Extract<LanguageModelV3StreamPart, { type: "tool-call" | "tool-result" | "file" | "source" }>;

/**
 * Gathers an AI SDK model's stream into a reply. What a provider wants back, such as a thought signature, is logged as
 * an opaque item in the form of the SDK's prompts. An item of text or reasoning completes the part before it.
 */
export class StreamReader {
  readonly #emit: Emit;
  readonly #blocks: StreamedBlock[] = [];
  readonly #open = new Map<string, TextBlock>();
  /** The calls whose input has begun, by their ids. */
  readonly #inputs = new Map<string, { index: number; tool: string }>();
  #finish?: Finish;
  hasBegun = false;

  constructor(emit: Emit) {
    this.#emit = emit;
  }

  take(part: LanguageModelV3StreamPart): void {
    this.hasBegun = true;
    switch (part.type) {
      case "text-start":
      case "text-delta":
      case "text-end":
      case "reasoning-start":
      case "reasoning-delta":
      case "reasoning-end": {
        const type = part.type.startsWith("text") ? "text" : "reasoning";
        const key = `${type} ${part.id}`;
        const known = this.#open.get(key);
        const block = known ?? { type, text: "" };
        if (!known) this.#blocks.push(block);
        if (part.type.endsWith("-end")) this.#open.delete(key);
        else this.#open.set(key, block);
        block.providerMetadata = merged(block.providerMetadata, part.providerMetadata);
        if (!("delta" in part) || !part.delta) return;
        block.text += part.delta;
        return this.#emit(type, part.delta);
      }
      case "tool-input-start":
        if (!part.providerExecuted) this.#inputs.set(part.id, { index: this.#inputs.size, tool: part.toolName });
        return;
      case "tool-input-delta":
        if (this.#inputs.has(part.id)) this.#emit("input", part.delta, this.#inputs.get(part.id));
        return;
      case "finish":
        this.#finish = part;
        return;
      default:
        // Specification v4 added the last two.
        if (["tool-call", "tool-result", "source", "file", "reasoning-file", "custom"].includes(part.type)) {
          this.#blocks.push(part as StreamedBlock);
        }
    }
  }

  /** Why the model stopped. Undefined if its stream ended without a reason. */
  get finishReason(): Finish["finishReason"] | undefined {
    return this.#finish?.finishReason;
  }

  reply(): ApiReply {
    const { inputTokens, outputTokens } = this.#finish?.usage ?? {};
    const counts = {
      inputTokens: inputTokens?.total,
      cachedTokens: inputTokens?.cacheRead,
      cacheWriteTokens: inputTokens?.cacheWrite,
      outputTokens: outputTokens?.total,
    };
    const { unified, raw } = this.finishReason ?? {};
    const reply: ApiReply = { parts: [], calls: [], counts, cut: unified === "length", paused: raw === "pause_turn" };
    /** Items that came after a call are attached to the next call, which keeps their order. */
    let between: JsonObject[] = [];
    const keep = (item: JsonObject) =>
      reply.calls.length > 0 && item.type !== "text" ? between.push(item) : reply.parts.push({ type: "opaque", item });

    for (const block of this.#blocks) {
      const providerOptions = block.providerMetadata;
      if (block.type === "source") {
        reply.untrusted = true;
        if (block.sourceType === "url") reply.parts.push({ type: "source", url: block.url, title: block.title });
      } else if ("text" in block) {
        const { type, text } = block;
        const last = reply.parts.at(-1);
        if (type === "text" && last?.type === "text") last.text += text;
        else if (text.trim() && !(type === "reasoning" && providerOptions && reply.calls.length > 0)) {
          reply.parts.push({ type, text });
        }
        // Signed reasoning must go back exactly, even once the readable part has been cut or cleared.
        if (providerOptions) keep(type === "reasoning" ? { type, text, providerOptions } : { type, providerOptions });
      } else if (block.type === "tool-call" && !block.providerExecuted) {
        const item = [...between, ...(providerOptions ? [{ type: "tool-call", providerOptions }] : [])];
        const call = { id: block.toolCallId, name: block.toolName, arguments: block.input };
        reply.calls.push(item.length > 0 ? { ...call, opaque: { type: "opaque", item } } : call);
        between = [];
      } else if (!("preliminary" in block && block.preliminary)) {
        reply.untrusted ||= block.type === "tool-result";
        keep({ ...itemOf(block), providerOptions });
      }
    }
    reply.parts.push(...between.map((item) => ({ type: "opaque" as const, item })));
    return reply;
  }
}

/** What the provider ran or made by itself, as its prompts take it. */
function itemOf({ providerMetadata: _, ...block }: Exclude<StreamedBlock, TextBlock | { type: "source" }>): JsonObject {
  if ("input" in block) return { ...block, input: parseJson(block.input) ?? {} };
  if ("result" in block) {
    const { result, isError, ...rest } = block;
    return { ...rest, output: { type: isError ? "error-json" : "json", value: result } };
  }
  return "data" in block ? { ...block, data: asText(block.data) } : block;
}

/** Bytes as base64, since the log holds JSON. From v4 on they are wrapped in an object. */
function asText(data: unknown): unknown {
  if (data instanceof Uint8Array) return Buffer.from(data).toString("base64");
  return isObject(data) && "data" in data ? { ...data, data: asText(data.data) } : data;
}

/** A block's metadata may come in pieces: an id at its start, and a signature at its end. */
function merged(earlier: Metadata, later: Metadata): Metadata {
  if (!later) return earlier;
  const all = { ...earlier };
  for (const [provider, values] of Object.entries(later)) {
    const given = Object.entries(values).filter(([, value]) => value !== undefined && value !== null);
    if (given.length > 0) all[provider] = { ...all[provider], ...Object.fromEntries(given) };
  }
  return Object.keys(all).length > 0 ? all : undefined;
}
