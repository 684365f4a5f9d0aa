// Anthropic's Messages API.

import type { Message, Prompt } from "../../context/prompt.ts";
import { type JsonObject, serialise } from "../json.ts";
import { ModelError } from "../model.ts";
import { type PromptPart, partsOf, rewrite } from "../parts.ts";
import { assemble, type ModelApi, messageSerialiser } from "./api.ts";
import { MessagesReader } from "./messages-reader.ts";
import { apiName } from "./names.ts";
import { itemsIn } from "./reply-builder.ts";
import { enforceableOutput, instructionsOf, toolsOf } from "./schemas.ts";

const MARKER = { cache_control: { type: "ephemeral" } };

const HOSTED: Record<string, JsonObject> = {
  web_search: { type: "web_search_20250305", name: "web_search" },
  web_fetch: { type: "web_fetch_20250910", name: "web_fetch" },
};

/** Up to 4.5, a model is given a budget for thinking. Later ones refuse that, and take an effort. */
const USES_THINKING_BUDGET = /claude-(3-7|[a-z]+-4(-[015])?(-\d{8})?$)/;
/**
 * From version 5, a model thinks by default, and writes its notes between calls as thinking, which is hidden unless
 * requested.
 */
const THINKS_BY_DEFAULT = /claude-[a-z]+-([5-9]|\d\d)(?!\d)/;
const NEVER_THINKS = /claude-3-(?!7)/;
const WITHOUT_FORMATS = /claude-(3|[a-z]+-4(-[01])?(-\d{8})?$)/;
const SUMMARISED = { type: "adaptive", display: "summarized" };
const BUDGETS = { minimal: 1024, low: 2048, medium: 8192, high: 16_000, xhigh: 24_000, max: 28_000 };

export const messages: ModelApi = {
  path: "messages",
  headers: (apiKey) => ({ "anthropic-version": "2023-06-01", ...(apiKey && { "x-api-key": apiKey }) }),
  reader: (emit) => new MessagesReader(emit),
  body({ name }, prompt) {
    const history = prompt.setup.options.hostedTools?.length ? withoutAbandonedUses(prompt.messages) : prompt.messages;
    // One marker writes this prompt to the cache. The other is where the last request ended, because the server looks
    // back only 20 blocks from a marker, and a step with many calls adds more.
    const marked = [history.length - 1, history.findLastIndex(({ role }) => role === "assistant") - 1];
    const items = history.map((message, index) => (marked.includes(index) ? withMarker(message) : serialiser(message)));
    return assemble(fieldsOf(name, prompt), "messages", items);
  },
};

function fieldsOf(model: string, prompt: Prompt): JsonObject {
  const { setup } = prompt;
  const { temperature, hostedTools = [], maxOutputTokens = defaultMaxTokens(model, prompt) } = setup.options;
  const { thinking, effort } = thinkingOf(model, prompt, maxOutputTokens);
  const output = WITHOUT_FORMATS.test(model) ? undefined : enforceableOutput(setup);
  const format = output && { type: "json_schema", schema: output.schema };
  const instructions = instructionsOf(setup);
  const tools = [
    ...toolsOf(model, setup).map(({ name, description, parameters }) => ({
      name,
      description,
      input_schema: parameters,
    })),
    ...hostedTools.map(hostedTool),
  ];
  return {
    model,
    stream: true,
    max_tokens: maxOutputTokens,
    temperature: thinking ? undefined : temperature,
    thinking,
    output_config: effort || format ? { effort, format } : undefined,
    tools: tools.length > 0 ? tools : undefined,
    // This marker keeps the fixed start cached across compactions, and for other sessions.
    system: instructions ? [{ type: "text", text: instructions, ...MARKER }] : undefined,
  };
}

/** Thinking counts towards the output limit, so the limit grows with the effort. */
function defaultMaxTokens(model: string, { setup, projection }: Prompt): number {
  if (/claude-3-[a-z]/.test(model)) return 4096;
  if (!model.includes("claude") || NEVER_THINKS.test(model)) return 8192;
  if (projection === 1 || USES_THINKING_BUDGET.test(model)) return 32_000;
  const newest = THINKS_BY_DEFAULT.test(model);
  const { effort = newest ? "high" : "none" } = setup.options;
  if (effort === "xhigh" || effort === "max") return newest || model.includes("opus") ? 128_000 : 64_000;
  return effort === "high" ? 64_000 : 32_000;
}

function thinkingOf(model: string, { setup, messages, projection }: Prompt, maxTokens: number) {
  const { effort } = setup.options;
  if (projection !== 1 && THINKS_BY_DEFAULT.test(model) && (!effort || effort === "none")) {
    return { thinking: SUMMARISED, effort: effort && "low" };
  }
  if (!effort || NEVER_THINKS.test(model)) return {};
  if (!USES_THINKING_BUDGET.test(model)) {
    // Not every later model lets thinking be turned off, but all take the lowest effort.
    if (effort === "none") return { effort: "low" };
    return { thinking: SUMMARISED, effort: effort === "minimal" ? "low" : effort };
  }
  const budget = effort === "none" ? 0 : Math.min(BUDGETS[effort], maxTokens - 1024);
  // These models cannot think in a run of calls whose first thinking is gone, as it is after a prefix break.
  const answered = messages.findLastIndex((message) => message.role === "assistant" && message.calls.length === 0);
  const opening = messages.slice(answered + 1).find(({ role }) => role === "assistant");
  if (budget < BUDGETS.minimal || (opening && !partsOf(opening).flatMap(blocksOf).some(isThinking))) return {};
  return { thinking: { type: "enabled", budget_tokens: budget } };
}

function hostedTool(tool: string | JsonObject): JsonObject {
  if (typeof tool !== "string") return tool;
  const known = Object.hasOwn(HOSTED, tool) && HOSTED[tool];
  if (known) return known;
  const remedy = `Use ${Object.keys(HOSTED).join(" or ")}, or give its definition in Anthropic's own form.`;
  throw new ModelError("invalid-model", `Anthropic has no hosted tool named "${tool}". ${remedy}`);
}

/** A paused hosted tool can only continue if no user message comes first. Otherwise the server rejects it. */
function withoutAbandonedUses(history: readonly Message[]): Message[] {
  return history.map((message, index) => {
    const next = history[history[index + 1]?.role === "results" ? index + 2 : index + 1];
    if (message.role !== "assistant" || next?.role !== "user") return message;
    const answered = new Set(
      partsOf(message)
        .flatMap(blocksOf)
        .map((block) => block.tool_use_id),
    );
    const abandoned = (block: JsonObject) => block.type === "server_tool_use" && !answered.has(block.id);
    return rewrite(message, { keep: (part) => !blocksOf(part).some(abandoned) });
  });
}

const serialiser = messageSerialiser((message) => {
  const item = itemOf(message);
  return item.content.length > 0 ? [item] : [];
});

function withMarker(message: Message): string {
  const { role, content } = itemOf(message);
  const last = content.findLastIndex((block) => !isThinking(block));
  return last < 0
    ? serialiser(message)
    : serialise({ role, content: content.with(last, { ...content[last], ...MARKER }) });
}

function itemOf(message: Message): { role: string; content: JsonObject[] } {
  if (message.role === "user") return { role: "user", content: message.parts.flatMap(blocksOf) };
  if (message.role === "results") {
    const content = message.results.map(({ id, error, parts }) => ({
      type: "tool_result",
      tool_use_id: id,
      is_error: error || undefined,
      content: parts.length > 0 ? parts.flatMap(error ? textBlocksOf : blocksOf) : "(no output)",
    }));
    return { role: "user", content };
  }
  const calls = message.calls.flatMap(({ id, name, input, opaque }) => [
    ...itemsIn(opaque),
    { type: "tool_use", id, name: apiName(name), input },
  ]);
  const content = [...message.parts.flatMap(blocksOf), ...calls];
  // The server only continues a paused tool if the message ends with it.
  if (calls.length === 0 && content.at(-1)?.type === "text" && content.at(-2)?.type === "server_tool_use")
    content.pop();
  // A message may not end in thinking.
  return { role: "assistant", content: content.slice(0, content.findLastIndex((block) => !isThinking(block)) + 1) };
}

function blocksOf(part: PromptPart): JsonObject[] {
  switch (part.type) {
    case "text":
      return [{ type: "text", text: part.text }];
    case "image":
      return [{ type: "image", source: { type: "base64", media_type: part.mediaType, data: part.data } }];
    case "file":
      return [
        { type: "document", source: { type: "base64", media_type: part.mediaType, data: part.data }, title: part.name },
      ];
    case "opaque":
      return itemsIn(part);
    case "reasoning":
      return [];
  }
}

/** A result that is an error may hold only text. */
const textBlocksOf = (part: PromptPart) =>
  part.type === "image" ? [{ type: "text", text: "(an image)" }] : blocksOf(part);

const isThinking = ({ type }: JsonObject) => type === "thinking" || type === "redacted_thinking";
