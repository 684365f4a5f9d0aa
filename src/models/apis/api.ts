import type { Message, Prompt, PromptResult } from "../../context/prompt.ts";
import { text } from "../../core/content.ts";
import type { Endpoint } from "../endpoint.ts";
import { type JsonObject, serialise } from "../json.ts";
import type { Reply, RequestContext } from "../model.ts";
import { memoise } from "../parts.ts";
import type { ModelId } from "../providers.ts";
import { apiCallId } from "./names.ts";

/** One provider's format: a prompt becomes a body, and a stream's events become a reply. It does no I/O. */
export interface ModelApi {
  /** Relative to the base URL. */
  path: string;
  /** A reply may not show that a hosted tool was used for it. */
  hidesHostedTools?: true;
  headers(apiKey: string | undefined): Record<string, string>;
  body(id: ModelId, prompt: Prompt): string;
  reader(emit: Emit): ReplyReader;
}

/** The counterpart of `ModelApi` for an AI SDK model, which makes the request itself. */
export interface SdkApi extends Pick<ModelApi, "headers" | "hidesHostedTools"> {
  body(id: ModelId, prompt: Prompt): Promise<string>;
  exchange(request: SdkRequest): Promise<ApiReply>;
}

export interface SdkRequest {
  endpoint: Endpoint;
  prompt: Prompt;
  context: RequestContext;
}

/** For an `input`, `call` has the call's index in the reply and the tool's name in the request. */
export type Emit = (
  kind: "text" | "reasoning" | "input",
  text: string,
  call?: { index: number; tool?: string },
) => void;

/** What an event means: a keep-alive, progress, only the usage is left (`replied`), the end, or an error. */
export type StreamStatus = "idle" | "progress" | "replied" | "done" | { error: unknown };

export interface ReplyReader {
  take(event: JsonObject): StreamStatus;
  /** Undefined until the server has said that the reply is complete. */
  reply(): ApiReply | undefined;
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

export interface ApiReply extends Omit<Reply, "usage"> {
  counts: Counts;
  fromOllama?: boolean;
}

export const countOf = (count: unknown) =>
  typeof count === "number" && count > 0 && count < 2 ** 32 ? Math.round(count) : 0;

export const bearer = (apiKey: string | undefined): Record<string, string> =>
  apiKey ? { authorization: `Bearer ${apiKey}` } : {};

/** Serialises each message once, as the API's items. */
export const messageSerialiser = (itemsOf: (message: Message) => unknown[]) =>
  memoise((message: Message) => serialise(itemsOf(message)).slice(1, -1));

/** A body whose last field is a list of items that are already serialised. */
export function assemble(fields: JsonObject, listName: string, items: string[]): string {
  return `${serialise(fields).slice(0, -1)},"${listName}":[${items.filter(Boolean).join(",")}]}`;
}

/** For an API whose results hold only text: a result's images and files, as the parts of a user's message. */
export function filesReturned({ id, parts }: PromptResult) {
  const files = parts.filter((part) => part.type !== "text");
  return files.length > 0 ? [text(`Returned by the call ${apiCallId(id)}:`), ...files] : [];
}
