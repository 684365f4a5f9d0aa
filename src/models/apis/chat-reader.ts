import type { ReasoningPart } from "../../core/content.ts";
import { isObject, type JsonObject, parseJson } from "../json.ts";
import type { ReplyCall } from "../model.ts";
import type { ApiReply, Counts, Emit, ReplyReader, StreamStatus } from "./api.ts";
import { countsIn, type UsageChunk } from "./chat-usage.ts";
import { isCut, refusalOf } from "./finish-reasons.ts";
import { ReplyBuilder } from "./reply-builder.ts";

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

/** Mistral gives its reasoning as parts of the content. */
interface ContentPart {
  text?: string;
  thinking?: string | ContentPart[];
}

interface ChoiceDelta {
  content?: string | ContentPart[] | null;
  refusal?: string | null;
  reasoning?: string | null;
  reasoning_content?: string | null;
  reasoning_details?: Detail[] | null;
  annotations?: { url_citation?: unknown }[] | null;
  /** What Groq's own tools did. */
  executed_tools?: { search_results?: { results?: unknown[] | null } | null }[] | null;
  tool_calls?: CallDelta[] | null;
}

interface Choice {
  delta?: ChoiceDelta;
  message?: ChoiceDelta;
  finish_reason?: string | null;
  /** The reason of the provider behind OpenRouter. */
  native_finish_reason?: string | null;
  error?: unknown;
}

type Chunk = UsageChunk & {
  type?: string;
  system_fingerprint?: string;
  choices?: Choice[] | null;
  /** Perplexity's sources, as URLs and then with their titles. */
  citations?: unknown[] | null;
  search_results?: unknown[] | null;
};

/** Reasons that end a reply which went wrong. Gemini's for a call that it could not form is "MALFORMED_FUNCTION_CALL". */
const FAILED = /error|abort|insufficient_system_resource|malformed/i;

/** Reads a Chat Completions stream, in any of the dialects that servers really send. */
export class ChatReader implements ReplyReader {
  readonly #emit: Emit;
  readonly #calls: { index?: number; call: ReplyCall; shown?: number }[] = [];
  readonly #details: Detail[] = [];
  #text = "";
  #reasoning = "";
  #reasoningField: ReasoningPart["field"];
  #refusal = "";
  readonly #counts: Counts = {};
  readonly #builder = new ReplyBuilder();
  #finish?: string;
  #nativeFinish?: string | null;
  #untrusted = false;
  #fromOllama = false;

  constructor(emit: Emit) {
    this.#emit = emit;
  }

  take(chunk: Chunk): StreamStatus {
    const { type, choices, system_fingerprint, citations, search_results } = chunk;
    if (type === "[DONE]") {
      // Some servers give no finish reason. But a gateway may also end a stream that broke, as a partial call shows.
      const hasOutput = this.#text || this.#refusal || this.#calls.length;
      if (hasOutput && this.#calls.every(({ call }) => isComplete(call))) this.#finish ??= "stop";
      return "done";
    }
    this.#fromOllama ||= system_fingerprint === "fp_ollama";
    const choice = choices?.[0] ?? {};
    const { delta, message, finish_reason: finish, error } = choice;
    Object.assign(this.#counts, countsIn(chunk));
    this.#builder.cite(citations);
    this.#builder.cite(search_results);
    const failure = [finish, choice.native_finish_reason].find((reason) => reason && FAILED.test(reason));
    if (error || failure) return { error: error || { message: `it ended the reply with the reason "${failure}"` } };
    const progressed = this.#takeDelta(delta ?? message ?? {});
    if (finish) [this.#finish, this.#nativeFinish] = [finish, choice.native_finish_reason];
    // Some servers give a finish reason with every call, so the wait for the end is not shortened while calls come.
    if (finish && !progressed) return "replied";
    return progressed ? "progress" : "idle";
  }

  reply(): ApiReply | undefined {
    if (!this.#finish) return undefined;
    const field = this.#reasoningField;
    const parts: ApiReply["parts"] = [{ type: "reasoning", text: this.#reasoning, ...(field && { field }) }];
    if (this.#details.length > 0) parts.push({ type: "opaque", item: { reasoning_details: this.#details } });
    const sources = this.#builder.end().parts;
    parts.push({ type: "text", text: this.#text }, ...sources);
    return {
      parts,
      calls: this.#calls.map(({ call }) => call).filter((call) => call.name || call.arguments),
      counts: this.#counts,
      cut: isCut(this.#finish),
      untrusted: this.#untrusted || sources.length > 0,
      refusal: refusalOf([this.#finish, this.#nativeFinish], this.#refusal),
      fromOllama: this.#fromOllama,
    };
  }

  #takeDelta(delta: ChoiceDelta): boolean {
    const { content, refusal, tool_calls: calls, reasoning_details: details } = delta;
    const text = textIn(content);
    const inContent = Array.isArray(content) ? content.map(({ thinking }) => textIn(thinking)).join("") : "";
    const reasoning = delta.reasoning_content || delta.reasoning || inContent;
    if (reasoning && !delta.reasoning_content) this.#reasoningField = delta.reasoning ? "reasoning" : "content";
    this.#refusal += refusal ?? "";
    this.#reasoning += reasoning;
    this.#text += text;
    this.#emit("reasoning", reasoning);
    this.#emit("text", text);
    this.#untrusted ||= Boolean(delta.annotations?.length || delta.executed_tools?.length);
    this.#builder.cite(delta.annotations?.map((annotation) => annotation.url_citation ?? annotation));
    this.#builder.cite(delta.executed_tools?.flatMap((tool) => tool.search_results?.results ?? []));
    for (const detail of details ?? []) this.#takeDetail(detail);
    for (const call of calls ?? []) this.#takeCall(call);
    return Boolean(text || reasoning || refusal || details?.length || calls?.length);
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
    const call = this.#callContinuedBy(delta, piece) ?? this.#begin(delta);
    const name = delta.function?.name;
    if (delta.id) call.id ??= String(delta.id);
    if (name && name !== call.name) call.name += name;
    // Some servers open a call with "{}" before its real arguments, and some close it so.
    if (call.arguments === "{}" && piece.trim()) call.arguments = piece;
    else if (piece !== "{}" || !isComplete(call)) call.arguments += piece;
    if (delta.extra_content) call.opaque = { type: "opaque", item: { extra_content: delta.extra_content } };
    const index = this.#calls.findIndex((one) => one.call === call);
    const entry = this.#calls[index];
    if (!entry || call.arguments === "{}") return;
    // Only the new piece is cut, since cutting all of a long input each time would take quadratic time.
    const fresh = call.arguments.length - (entry.shown ?? 0);
    if (fresh > 0) this.#emit("input", piece.slice(-fresh), { index, tool: call.name });
    entry.shown = call.arguments.length;
  }

  /** The call that a delta continues. Neither the index nor the id is reliable by itself. */
  #callContinuedBy({ index, id, function: given }: CallDelta, piece: string): ReplyCall | undefined {
    const placed = this.#calls
      .filter((one) => typeof index !== "number" || one.index === index)
      .map(({ call }) => call);
    const same = id ? placed.findLast((call) => call.id === id) : undefined;
    const call = same ?? placed.at(-1);
    if (!given?.name) return call ?? (id ? undefined : this.#unfinished());
    if (!call || (id && call.id && !same)) return undefined;
    if (!call.name) return call;
    if (call.name === given.name && same && call.arguments === piece && piece !== "{}" && isComplete(call)) {
      // The same complete call again, with the same id, is a duplicate.
      call.arguments = "";
      return call;
    }
    if (call.name !== given.name) return call.arguments || piece || typeof index !== "number" ? undefined : call;
    const another = isComplete(call) && piece.startsWith("{") && !(same && call.arguments === "{}");
    return another ? undefined : call;
  }

  #unfinished(): ReplyCall | undefined {
    const call = this.#calls.at(-1)?.call;
    return call && !isComplete(call) ? call : undefined;
  }

  #begin({ index }: CallDelta): ReplyCall {
    const call = { name: "", arguments: "" };
    this.#calls.push({ index: index ?? undefined, call });
    return call;
  }
}

const textIn = (content: ChoiceDelta["content"]) =>
  Array.isArray(content) ? content.map((part) => part.text ?? "").join("") : content || "";

const isComplete = (call: ReplyCall) => call.arguments.trimEnd().endsWith("}") && isObject(parseJson(call.arguments));
