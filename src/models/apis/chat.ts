// Chat Completions, as OpenRouter, Ollama and compatible servers speak it.

import type { Message, PromptResult, Setup } from "../../context/prompt.ts";
import {
  dataUrlOf,
  type FilePart,
  type ImagePart,
  type OpaquePart,
  type TextPart,
  text,
  textOf,
} from "../../core/content.ts";
import { fileNameOf } from "../files.ts";
import { isObject, type JsonObject, serialise } from "../json.ts";
import { ModelError } from "../model.ts";
import type { ModelId } from "../providers.ts";
import { assemble, bearer, filesReturned, type ModelApi, messageSerialiser } from "./api.ts";
import { ChatReader } from "./chat-reader.ts";
import { apiCallId, apiName } from "./names.ts";
import { enforceableOutput, instructionsOf, toolsOf } from "./schemas.ts";

/** OpenAI's reasoning models. Others get the older field, since Ollama and other servers ignore the newer one. */
const REFUSES_MAX_TOKENS = /^(gpt-([5-9]|\d\d(?!-turbo))|o\d)/;

export const chat: ModelApi = {
  path: "chat/completions",
  hidesHostedTools: true,
  headers: bearer,
  reader: (emit) => new ChatReader(emit),
  body(id, { setup, messages, projection }) {
    const instructions = instructionsOf(setup);
    const system = instructions && serialise({ role: "system", content: instructions });
    const serialiser = id.provider === "ollama" ? forOllama : forOthers;
    return assemble(fieldsOf(id, setup, projection), "messages", [system, ...messages.map(serialiser)]);
  },
};

const forOthers = messageSerialiser((message) => itemsOf(message, ["reasoning_content"]));
const forOllama = messageSerialiser((message) => itemsOf(message, ["reasoning_content", "reasoning"]));

function fieldsOf({ provider, name }: ModelId, setup: Setup, projection?: number): JsonObject {
  const { effort, maxOutputTokens, temperature, hostedTools = [] } = setup.options;
  const isOpenRouter = provider === "openrouter";
  const functions = toolsOf(name, setup).map((tool) => ({ type: "function", function: tool }));
  const tools = [...functions, ...hostedTools.filter(isObject)];
  const named = hostedTools.filter((tool) => typeof tool === "string");
  const unknown = named.find((tool) => !isOpenRouter || tool !== "web_search");
  if (unknown !== undefined) {
    const remedy = "Remove it from hostedTools, or give its definition in the server's own form.";
    throw new ModelError("invalid-model", `${provider}/${name} has no hosted tool named "${unknown}". ${remedy}`);
  }
  // Many servers enforce a format with a grammar that leaves the model no way to call a tool.
  const output = tools.length === 0 ? enforceableOutput(setup) : undefined;
  return {
    model: name,
    stream: true,
    // Mistral has rejected this field, and reports usage without it.
    stream_options: provider === "mistral" ? undefined : { include_usage: true },
    [REFUSES_MAX_TOKENS.test(name) && provider === "compatible" ? "max_completion_tokens" : "max_tokens"]:
      maxOutputTokens ?? (isOpenRouter && projection !== 1 ? openRouterMaxTokens(effort) : undefined),
    temperature,
    ...(effort && (isOpenRouter ? { reasoning: { effort } } : { reasoning_effort: effort })),
    response_format: output && { type: "json_schema", json_schema: { name: "answer", ...output } },
    plugins: named.length > 0 ? [{ id: "web" }] : undefined,
    // Claude caches nothing unless asked. At the top level, the marker follows the end of the prompt.
    cache_control: isOpenRouter && name.includes("anthropic/") ? { type: "ephemeral" } : undefined,
    tools: tools.length > 0 ? tools : undefined,
  };
}

/** With no limit, OpenRouter reserves credit for the model's longest reply, which a small balance does not cover. */
const openRouterMaxTokens = (effort = "") => (["high", "xhigh", "max"].includes(effort) ? 32_000 : 16_000);

function itemsOf(message: Message, reasoningFields: string[]): unknown[] {
  if (message.role === "results") return resultItems(message.results);
  if (message.role === "user") {
    const parts = message.parts.filter((part) => part.type !== "opaque");
    return parts.length > 0 ? [userItem(parts)] : [];
  }
  const thoughts = message.parts.filter((part) => part.type === "reasoning");
  const reasoning = thoughts.map((part) => part.text).join("");
  const field = thoughts[0]?.field;
  const said = textOf(message.parts);
  const thinking = { type: "thinking", thinking: [text(reasoning)] };
  const calls = message.calls.map(({ id, name, input, opaque }) => ({
    id: apiCallId(id),
    type: "function",
    function: { name: apiName(name), arguments: serialise(input) },
    extra_content: fieldOf(opaque, "extra_content"),
  }));
  const opaque = message.parts.find((part) => part.type === "opaque");
  return [
    {
      role: "assistant",
      content: field === "content" ? [thinking, ...(said ? [text(said)] : [])] : said || null,
      ...(field !== "content" &&
        Object.fromEntries((field ? [field] : reasoningFields).map((name) => [name, reasoning || undefined]))),
      reasoning_details: fieldOf(opaque, "reasoning_details"),
      tool_calls: calls.length > 0 ? calls : undefined,
    },
  ];
}

const fieldOf = (part: OpaquePart | undefined, field: string) => (isObject(part?.item) ? part.item[field] : undefined);

function resultItems(results: PromptResult[]): unknown[] {
  const items = results.map(({ id, parts }) => ({
    role: "tool",
    tool_call_id: apiCallId(id),
    content:
      textOf(parts) ||
      (parts.length > 0 ? `(${parts[0]?.type === "file" ? "a file" : "an image"}, which follows)` : "(no output)"),
  }));
  const files = results.flatMap(filesReturned);
  return files.length > 0 ? [...items, userItem(files)] : items;
}

function userItem(parts: (TextPart | ImagePart | FilePart)[]) {
  if (parts.every((part) => part.type === "text")) return { role: "user", content: textOf(parts) };
  const content = parts.map((part) => {
    if (part.type === "text") return { type: "text", text: part.text };
    const url = dataUrlOf(part);
    if (part.type === "file") return { type: "file", file: { filename: fileNameOf(part), file_data: url } };
    return { type: "image_url", image_url: { url } };
  });
  return { role: "user", content };
}
