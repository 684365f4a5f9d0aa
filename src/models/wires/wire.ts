import type { Message, Prompt } from "../../context/prompt.ts";
import type { Endpoint } from "../endpoint.ts";
import { type JsonObject, serialise } from "../json.ts";
import type { Reply, RequestContext } from "../model.ts";
import { remembered } from "../parts.ts";
import type { ModelId } from "../providers.ts";

/** One provider's format: a prompt becomes a body, and a stream's events become a reply. It does no I/O. */
export interface Wire {
  /** Under the base URL. */
  path: string;
  /** A reply need not show that a hosted tool was used for it. */
  hidesHostedTools?: true;
  headers(apiKey: string | undefined): Record<string, string>;
  body(id: ModelId, prompt: Prompt): string;
  reader(emit: Emit): Reader;
}

/** Stands where a wire would, for a model of the AI SDK, which makes the request itself. */
export interface SdkWire extends Pick<Wire, "headers" | "hidesHostedTools"> {
  body(id: ModelId, prompt: Prompt): Promise<string>;
  exchange(request: SdkRequest): Promise<WireReply>;
}

export interface SdkRequest {
  endpoint: Endpoint;
  prompt: Prompt;
  context: RequestContext;
}

/** An `input` names its call, by its place among the reply's calls and the tool's name in the request. */
export type Emit = (
  kind: "text" | "reasoning" | "input",
  text: string,
  call?: { index: number; tool?: string },
) => void;

/** An event is a keep-alive, or progress, or leaves only the usage to come, or is the last, or is an error. */
export type Step = "idle" | "progress" | "whole" | "done" | { error: unknown };

export interface Reader {
  take(event: JsonObject): Step;
  /** Nothing, unless the server has said that the reply is whole. */
  reply(): WireReply | undefined;
}

/** What the server reported, which may be nothing, or nonsense. Read each through `countOf`. */
export interface Counts {
  /** Includes the tokens read from the cache and written to it. */
  inputTokens?: number;
  cachedTokens?: number;
  cacheWriteTokens?: number;
  outputTokens?: number;
  searches?: number;
  cost?: number;
}

export interface WireReply extends Omit<Reply, "usage"> {
  counts: Counts;
  fromOllama?: boolean;
}

export const countOf = (count: unknown) =>
  typeof count === "number" && count > 0 && count < 2 ** 32 ? Math.round(count) : 0;

export const bearer = (apiKey: string | undefined): Record<string, string> =>
  apiKey ? { authorization: `Bearer ${apiKey}` } : {};

/** Serialises each message once, as the items that stand for it on a wire. */
export const messageSerialiser = (itemsOf: (message: Message) => unknown[]) =>
  remembered((message: Message) => serialise(itemsOf(message)).slice(1, -1));

/** A body whose last field is a list of items that are already serialised. */
export function assemble(fields: JsonObject, listName: string, items: string[]): string {
  return `${serialise(fields).slice(0, -1)},"${listName}":[${items.filter(Boolean).join(",")}]}`;
}
