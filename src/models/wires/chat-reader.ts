import { isObject, type JsonObject, parseJson } from "../json.ts";
import type { ReplyCall } from "../model.ts";
import type { Counts, Emit, Reader, Step, WireReply } from "./wire.ts";

interface CallDelta {
  index?: number | null;
  id?: string | null;
  function?: { name?: string | null; arguments?: string | JsonObject | null };
  /** Gemini's thought signature. */
  extra_content?: unknown;
}

/** OpenRouter's form of signed reasoning. */
interface Detail extends JsonObject {
  text?: string;
  summary?: string;
}

interface ChoiceDelta {
  content?: string | { type?: string; text?: string }[] | null;
  refusal?: string | null;
  reasoning?: string | null;
  reasoning_content?: string | null;
  reasoning_details?: Detail[] | null;
  annotations?: unknown[] | null;
  tool_calls?: CallDelta[] | null;
}

interface Chunk {
  type?: string;
  system_fingerprint?: string;
  choices?: { delta?: ChoiceDelta; message?: ChoiceDelta; finish_reason?: string | null; error?: unknown }[] | null;
  usage?: {
    prompt_tokens?: number;
    completion_tokens?: number;
    prompt_cache_hit_tokens?: number;
    prompt_tokens_details?: { cached_tokens?: number; cache_write_tokens?: number } | null;
    cost?: number;
  } | null;
}

/** Reads a Chat Completions stream, in any of the dialects that servers really send. */
export class ChatReader implements Reader {
  readonly #emit: Emit;
  readonly #calls: { index?: number; call: ReplyCall }[] = [];
  readonly #details: Detail[] = [];
  #text = "";
  #reasoning = "";
  #counts: Counts = {};
  #finish?: string;
  #cited = false;
  #fromOllama = false;

  constructor(emit: Emit) {
    this.#emit = emit;
  }

  take({ type, choices, usage, system_fingerprint }: Chunk): Step {
    if (type === "[DONE]") return "done";
    this.#fromOllama ||= system_fingerprint === "fp_ollama";
    if (usage) {
      this.#counts = {
        inputTokens: usage.prompt_tokens,
        outputTokens: usage.completion_tokens,
        cachedTokens: usage.prompt_tokens_details?.cached_tokens ?? usage.prompt_cache_hit_tokens,
        cacheWriteTokens: usage.prompt_tokens_details?.cache_write_tokens,
        cost: usage.cost,
      };
    }
    const { delta, message, finish_reason: finish, error } = choices?.[0] ?? {};
    if (error || (finish && /error|abort|insufficient_system_resource/i.test(finish))) {
      return { error: error ?? { message: `it ended the reply with the reason "${finish}"` } };
    }
    const moved = this.#takeDelta(delta ?? message ?? {});
    if (finish) this.#finish = finish;
    // Some servers give a finish reason with every call, so the wait for the end is not shortened while calls come.
    if (finish && !moved) return "whole";
    return moved ? "progress" : "idle";
  }

  reply(): WireReply | undefined {
    if (!this.#finish) return undefined;
    const parts: WireReply["parts"] = [{ type: "reasoning", text: this.#reasoning }];
    if (this.#details.length > 0) parts.push({ type: "opaque", item: { reasoning_details: this.#details } });
    parts.push({ type: "text", text: this.#text });
    const filtered = this.#finish === "content_filter";
    return {
      parts,
      calls: this.#calls.map(({ call }) => call).filter((call) => call.name || call.arguments),
      counts: this.#counts,
      cut: filtered || /length|max_tokens/i.test(this.#finish),
      untrusted: this.#cited,
      filtered,
      fromOllama: this.#fromOllama,
    };
  }

  #takeDelta(delta: ChoiceDelta): boolean {
    const { content, refusal, tool_calls: calls, reasoning_details: details } = delta;
    const text = (Array.isArray(content) ? content.map((part) => part.text ?? "").join("") : content) || refusal || "";
    const reasoning = delta.reasoning_content || delta.reasoning || "";
    this.#reasoning += reasoning;
    this.#text += text;
    this.#emit("reasoning", reasoning);
    this.#emit("text", text);
    this.#cited ||= Boolean(delta.annotations?.length);
    for (const detail of details ?? []) this.#takeDetail(detail);
    for (const call of calls ?? []) this.#takeCall(call);
    return Boolean(text || reasoning || details?.length || calls?.length);
  }

  /** A signature covers a whole block, so the block's pieces are put back together. */
  #takeDetail(detail: Detail): void {
    const last = this.#details.at(-1);
    const field = detail.type === "reasoning.summary" ? "summary" : "text";
    if (!last || last.type !== detail.type || last.index !== detail.index || last.signature || "data" in detail) {
      this.#details.push(detail);
    } else Object.assign(last, detail, { [field]: (last[field] ?? "") + (detail[field] ?? "") });
  }

  #takeCall(delta: CallDelta): void {
    const given = delta.function?.arguments ?? "";
    const piece = typeof given === "string" ? given : JSON.stringify(given);
    const call = this.#continued(delta, piece) ?? this.#begin(delta);
    const name = delta.function?.name;
    if (delta.id) call.id ??= String(delta.id);
    if (name && name !== call.name) call.name += name;
    // Some servers open a call with "{}" before its real arguments, and some close it so.
    if (call.arguments === "{}" && piece.trim()) call.arguments = piece;
    else if (piece !== "{}" || !isWhole(call)) call.arguments += piece;
    if (delta.extra_content) call.opaque = { type: "opaque", item: { extra_content: delta.extra_content } };
  }

  /** The call that a delta goes on with. Neither the index nor the id can be trusted alone to tell. */
  #continued({ index, id, function: given }: CallDelta, piece: string): ReplyCall | undefined {
    const placed = this.#calls
      .filter((one) => typeof index !== "number" || one.index === index)
      .map(({ call }) => call);
    const same = id ? placed.findLast((call) => call.id === id) : undefined;
    const call = same ?? placed.at(-1);
    if (!given?.name) return call ?? (id ? undefined : this.#unfinished());
    if (!call || (id && call.id && !same)) return undefined;
    if (!call.name) return call;
    if (call.name === given.name && same && call.arguments === piece && piece !== "{}" && isWhole(call)) {
      // The whole call again, under its own id, is an echo.
      call.arguments = "";
      return call;
    }
    if (call.name !== given.name) return call.arguments || piece || typeof index !== "number" ? undefined : call;
    const another = isWhole(call) && piece.startsWith("{") && !(same && call.arguments === "{}");
    return another ? undefined : call;
  }

  #unfinished(): ReplyCall | undefined {
    const call = this.#calls.at(-1)?.call;
    return call && !isWhole(call) ? call : undefined;
  }

  #begin({ index }: CallDelta): ReplyCall {
    const call = { name: "", arguments: "" };
    this.#calls.push({ index: index ?? undefined, call });
    return call;
  }
}

const isWhole = (call: ReplyCall) => call.arguments.trimEnd().endsWith("}") && isObject(parseJson(call.arguments));
