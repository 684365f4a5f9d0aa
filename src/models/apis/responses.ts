// OpenAI's Responses API. Nothing is stored at OpenAI, so reasoning travels with the history, encrypted.

import type { Message, Prompt } from "../../context/prompt.ts";
import { dataUrlOf, type FilePart, type ImagePart, type TextPart, textOf } from "../../core/content.ts";
import { fileNameOf } from "../files.ts";
import { type JsonObject, serialise } from "../json.ts";
import { assemble, bearer, type ModelApi, messageSerialiser } from "./api.ts";
import { apiCallId, apiName, apiSessionId } from "./names.ts";
import { itemsIn } from "./reply-builder.ts";
import { ResponsesReader } from "./responses-reader.ts";
import { enforceableOutput, instructionsOf, toolsOf } from "./schemas.ts";

/** These refuse a request for encrypted reasoning, or for any effort. */
const WITHOUT_REASONING = /^(ft:)?(gpt-[34]|chatgpt)|-chat/;
const MIN_OUTPUT_TOKENS = 16;

/** OpenAI compacts a request that ends in this item, so its own compaction streams and reuses the cached prefix. */
const TRIGGER = serialise({ type: "compaction_trigger" });

export const responses: ModelApi = {
  path: "responses",
  headers: bearer,
  reader: (emit) => new ResponsesReader(emit),
  body: ({ name }, prompt) =>
    assemble(fieldsOf(name, prompt), "input", [...prompt.messages.map(serialiser), prompt.compact ? TRIGGER : ""]),
};

function fieldsOf(model: string, { setup, session, allowed }: Prompt): JsonObject {
  const { effort, maxOutputTokens, temperature, hostedTools = [] } = setup.options;
  const hosted = hostedTools.map((tool) => (typeof tool === "string" ? { type: tool } : tool));
  // Strict mode would make every optional argument required.
  const tools = [...toolsOf(model, setup).map((tool) => ({ type: "function", ...tool, strict: false })), ...hosted];
  const output = enforceableOutput(setup);
  const reasons = !WITHOUT_REASONING.test(model);
  return {
    model,
    stream: true,
    store: false,
    prompt_cache_key: apiSessionId(session),
    include: reasons ? ["reasoning.encrypted_content"] : undefined,
    reasoning: reasons && effort ? { effort, summary: effort === "none" ? undefined : "auto" } : undefined,
    max_output_tokens: maxOutputTokens && Math.max(maxOutputTokens, MIN_OUTPUT_TOKENS),
    temperature,
    text: output && { format: { type: "json_schema", name: "answer", ...output } },
    tools: tools.length > 0 ? tools : undefined,
    tool_choice: allowed && tools.length > 0 ? choiceOf(allowed, hosted) : undefined,
    instructions: instructionsOf(setup) || undefined,
  };
}

/** Masks tools while their definitions, and so the cache, stay as they are. */
function choiceOf(allowed: readonly string[], hosted: JsonObject[]) {
  const tools = [
    ...allowed.map((name) => ({ type: "function", name: apiName(name) })),
    ...hosted.map(({ type, server_label }) => ({ type, server_label })),
  ];
  return tools.length > 0 ? { type: "allowed_tools", mode: "auto", tools } : "none";
}

const serialiser = messageSerialiser((message) => {
  if (message.role === "assistant") return assistantItems(message);
  if (message.role === "results") {
    return message.results.map(({ id, parts }) => ({
      type: "function_call_output",
      call_id: apiCallId(id),
      output: parts.some((part) => part.type !== "text") ? parts.map(inputOf) : textOf(parts) || "(no output)",
    }));
  }
  const content = message.parts.filter((part) => part.type !== "opaque").map(inputOf);
  const opaque = message.parts.filter((part) => part.type === "opaque").flatMap(itemsIn);
  return content.length > 0 ? [...opaque, { type: "message", role: "user", content }] : opaque;
});

function assistantItems({ parts, calls }: Message & { role: "assistant" }): JsonObject[] {
  const items: JsonObject[] = [];
  let phase: unknown;
  for (const part of parts) {
    if (part.type === "text") {
      items.push({ type: "message", role: "assistant", phase, content: [{ type: "output_text", text: part.text }] });
    }
    for (const item of part.type === "opaque" ? itemsIn(part) : []) {
      if (item.type === "phase") phase = item.phase;
      else items.push(item);
    }
  }
  for (const { id, name, input, opaque } of calls) {
    items.push(...itemsIn(opaque));
    items.push({ type: "function_call", call_id: apiCallId(id), name: apiName(name), arguments: serialise(input) });
  }
  // The server rejects a reasoning item that nothing follows.
  while (items.at(-1)?.type === "reasoning") items.pop();
  return items;
}

function inputOf(part: TextPart | ImagePart | FilePart) {
  if (part.type === "text") return { type: "input_text", text: part.text };
  const url = dataUrlOf(part);
  if (part.type === "file") return { type: "input_file", filename: fileNameOf(part), file_data: url };
  return { type: "input_image", detail: "auto", image_url: url };
}
