// A prompt, as the options of an AI SDK model's `doStream`.

import type {
  LanguageModelV3CallOptions,
  LanguageModelV3Message,
  LanguageModelV3ProviderTool,
  SharedV3ProviderOptions,
} from "@ai-sdk/provider";
import type { Message, Prompt, RequestOptions } from "../../context/prompt.ts";
import { textOf } from "../../core/content.ts";
import { filesReturned } from "../apis/api.ts";
import { apiCallId, apiName } from "../apis/names.ts";
import { itemsIn } from "../apis/reply-builder.ts";
import { enforceableOutput, instructionsOf, toolsOf } from "../apis/schemas.ts";
import { isObject, type JsonObject } from "../json.ts";
import { ModelError } from "../model.ts";
import { type LanguageModel, specificationOf } from "./language-model.ts";

/** Claude caches nothing unless asked, and Bedrock gives it a small output limit. Older ones refuse both changes. */
const RECENT_CLAUDE = /claude-(?!3-(haiku|sonnet|opus|5)|v2|instant)/;
const CLAUDE_OUTPUT_TOKENS = 32_000;
const CACHE_MARKER = {
  anthropic: { cacheControl: { type: "ephemeral" } },
  bedrock: { cachePoint: { type: "default" } },
};

/** For the models that take their effort as a number of tokens. */
const BUDGETS = { none: 0, minimal: 1024, low: 2048, medium: 8192, high: 16_384, xhigh: 24_576, max: 24_576 };

const WEB_SEARCH: [provider: RegExp, id: `${string}.${string}`, name: string][] = [
  [/anthropic/, "anthropic.web_search_20250305", "web_search"],
  [/^google/, "google.google_search", "google_search"],
  [/^(openai|azure)/, "openai.web_search", "web_search"],
];

export function callOptionsOf(model: LanguageModel, { setup, messages }: Prompt): LanguageModelV3CallOptions {
  const { effort, maxOutputTokens, temperature, hostedTools = [] } = setup.options;
  const claude = RECENT_CLAUDE.test(model.modelId);
  const instructions = instructionsOf(setup);
  const prompt = [
    ...(instructions ? [{ role: "system", content: instructions }] : []),
    ...messages.flatMap((message, index) => itemsOf(model, message, messages[index - 1])),
  ] as LanguageModelV3Message[];
  const isMarked = (index: number) => claude && (index === 0 || index === prompt.length - 1);
  const tools = [
    ...toolsOf(model.modelId, setup).map(({ name, description, parameters }) => ({
      type: "function" as const,
      name,
      description,
      inputSchema: parameters,
    })),
    ...hostedTools.map((tool) => hostedTool(model, tool)),
  ];
  // Many servers enforce a format in a way that leaves the model no way to call a tool.
  const output = tools.length === 0 ? enforceableOutput(setup) : undefined;
  return {
    prompt: prompt.map((message, index) => (isMarked(index) ? { ...message, providerOptions: CACHE_MARKER } : message)),
    maxOutputTokens: maxOutputTokens ?? (claude && /bedrock/.test(model.provider) ? CLAUDE_OUTPUT_TOKENS : undefined),
    temperature,
    ...(tools.length > 0 && { tools, toolChoice: { type: "auto" } }),
    ...(output && { responseFormat: { type: "json", name: "answer", schema: output.schema } }),
    // Only from v4 on does the specification have an option for effort.
    ...(effort && specificationOf(model) > 3 && { reasoning: effort }),
    providerOptions: providerOptionsOf(model, specificationOf(model) > 3 ? undefined : effort),
  };
}

/** Each provider reads only the options under its own name. */
function providerOptionsOf({ modelId }: LanguageModel, effort: RequestOptions["effort"]): SharedV3ProviderOptions {
  // The log holds the conversation, so the provider need not.
  const openai = { store: false, ...(effort && { reasoningEffort: effort, reasoningSummary: "auto" }) };
  if (!effort) return { openai, azure: openai };
  const budget = BUDGETS[effort];
  const level = budget <= BUDGETS.low ? "low" : effort === "medium" ? "medium" : "high";
  const amount = /gemini-2/.test(modelId) ? { thinkingBudget: budget } : { thinkingLevel: level };
  const google = { thinkingConfig: { includeThoughts: effort !== "none", ...amount } };
  const options = { openai, azure: openai, google, vertex: google };
  if (effort === "none") return options;
  const budgeted = /claude-(3|\w+-4(-[015]\b|-20|@|$))/.test(modelId);
  const thinking = budgeted ? { type: "enabled", budgetTokens: budget } : { type: "adaptive", display: "summarized" };
  const named = budgeted ? undefined : effort === "minimal" ? "low" : effort;
  const reasoningConfig = { ...(modelId.includes("claude") && thinking), maxReasoningEffort: named };
  return { ...options, anthropic: { thinking, effort: named }, bedrock: { reasoningConfig } };
}

function hostedTool({ provider, modelId }: LanguageModel, tool: string | JsonObject): LanguageModelV3ProviderTool {
  if (isObject(tool) && typeof tool.id === "string") {
    const name = tool.name ?? tool.id.split(".").at(-1);
    return { type: "provider", id: tool.id, name, args: tool.args ?? {} } as LanguageModelV3ProviderTool;
  }
  const [, id, name = ""] = WEB_SEARCH.find(([pattern]) => pattern.test(provider)) ?? [];
  if (tool === "web_search" && id) return { type: "provider", id, name, args: {} };
  const remedy = "Remove it from hostedTools, or give it in the AI SDK's form: { id, name, args }.";
  throw new ModelError("invalid-model", `${modelId} has no hosted tool ${JSON.stringify(tool)}. ${remedy}`);
}

function itemsOf(model: LanguageModel, message: Message, before: Message | undefined): JsonObject[] {
  if (message.role === "assistant") return [{ role: "assistant", content: replyContent(message) }];
  if (message.role === "user") return userItems(model, message.parts);
  const calls = before?.role === "assistant" ? before.calls : [];
  const content = message.results.map(({ id, error, parts }) => ({
    type: "tool-result",
    toolCallId: apiCallId(id),
    toolName: apiName(calls.find((call) => call.id === id)?.name ?? "unknown"),
    output: {
      type: error ? "error-text" : "text",
      value: textOf(parts) || (parts.length > 0 ? "(a file, which follows)" : "(no output)"),
    },
  }));
  // Several providers would send a result's file as base64 text.
  return [{ role: "tool", content }, ...userItems(model, message.results.flatMap(filesReturned))];
}

function userItems(model: LanguageModel, parts: Extract<Message, { role: "user" }>["parts"]): JsonObject[] {
  const content = parts.flatMap((part): JsonObject[] => {
    if (part.type === "opaque") return [];
    if (part.type === "text") return [{ type: "text", text: part.text }];
    const data = specificationOf(model) > 3 ? { type: "data", data: part.data } : part.data;
    return [{ type: "file", mediaType: part.mediaType, data, ...("name" in part && { filename: part.name }) }];
  });
  return content.length > 0 ? [{ role: "user", content }] : [];
}

/** The inverse of `StreamReader`, whose comment says what the opaque items are. */
function replyContent({ parts, calls }: Extract<Message, { role: "assistant" }>): JsonObject[] {
  const content: JsonObject[] = [];
  for (const part of parts) {
    if (part.type !== "opaque") content.push({ type: part.type, text: part.text });
    for (const item of part.type === "opaque" ? itemsIn(part) : []) {
      const last = content.at(-1);
      if (last && last.type === item.type && "text" in last && !last.providerOptions) Object.assign(last, item);
      else if (item.type !== "text") content.push(item);
    }
  }
  for (const { id, name, input, opaque } of calls) {
    const items = itemsIn(opaque);
    const own = items.find((item) => item.type === "tool-call" && !item.providerExecuted);
    content.push(...items.filter((item) => item !== own));
    content.push({ ...own, type: "tool-call", toolCallId: apiCallId(id), toolName: apiName(name), input });
  }
  return content;
}
