import { isObject, type JsonObject, parseJson } from "../json.ts";
import type { ReplyCall } from "../model.ts";
import { type Counts, countOf, type Emit, type Reader, type Step, type WireReply } from "./wire.ts";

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

interface WireUsage {
  prompt_tokens?: number;
  completion_tokens?: number;
  total_tokens?: number;
  prompt_tokens_details?: { cached_tokens?: number; cache_write_tokens?: number } | null;
  /** DeepSeek's and Kimi's names for the same. */
  prompt_cache_hit_tokens?: number;
  cached_tokens?: number;
  /** OpenRouter's charge. With the user's own key for the provider, that is only its fee. */
  cost?: number | null;
  is_byok?: boolean;
  cost_details?: { upstream_inference_cost?: number | null } | null;
}

interface Choice {
  delta?: ChoiceDelta;
  message?: ChoiceDelta;
  finish_reason?: string | null;
  /** The reason of the provider behind OpenRouter. */
  native_finish_reason?: string | null;
  error?: unknown;
  usage?: WireUsage | null;
}

interface Chunk {
  type?: string;
  system_fingerprint?: string;
  choices?: Choice[] | null;
  usage?: WireUsage | null;
}

/** Reasons that end a reply which went wrong. Gemini's for a call that it could not form is "MALFORMED_FUNCTION_CALL". */
const FAILED = /error|abort|insufficient_system_resource|malformed/i;
const FILTERED = /^content_filter|^sensitive$/;
const CUT = /length|max_tokens|context_window/i;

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
    const choice = choices?.[0] ?? {};
    const { delta, message, finish_reason: finish, error } = choice;
    const used = usage ?? choice.usage;
    if (used) this.#counts = countsOf(used);
    const failure = [finish, choice.native_finish_reason].find((reason) => reason && FAILED.test(reason));
    if (error || failure) return { error: error || { message: `it ended the reply with the reason "${failure}"` } };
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
    const filtered = FILTERED.test(this.#finish);
    return {
      parts,
      calls: this.#calls.map(({ call }) => call).filter((call) => call.name || call.arguments),
      counts: this.#counts,
      cut: filtered || CUT.test(this.#finish),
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
    const inPieces = detail.type === `reasoning.${field}`;
    if (!inPieces || !last || last.type !== detail.type || last.index !== detail.index || last.signature) {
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

function countsOf(usage: WireUsage): Counts {
  const { prompt_tokens: input, prompt_tokens_details: details, cost } = usage;
  const upstream = usage.is_byok ? usage.cost_details?.upstream_inference_cost : 0;
  // Gemini and xAI leave reasoning out of `completion_tokens`, though they charge for it.
  const unlisted = countOf(input) && countOf(usage.total_tokens) - countOf(input);
  return {
    inputTokens: input,
    outputTokens: Math.max(countOf(usage.completion_tokens), unlisted),
    cachedTokens: details?.cached_tokens ?? usage.prompt_cache_hit_tokens ?? usage.cached_tokens,
    cacheWriteTokens: details?.cache_write_tokens,
    cost: typeof cost === "number" && typeof upstream === "number" ? cost + upstream : undefined,
  };
}

const isWhole = (call: ReplyCall) => call.arguments.trimEnd().endsWith("}") && isObject(parseJson(call.arguments));
