import type { Message, Prompt } from "../context/prompt.ts";
import { fullTextOf } from "../core/content.ts";
import type { Usage } from "../core/usage.ts";
import { type ApiReply, type Counts, countOf } from "./apis/api.ts";
import type { Endpoint } from "./endpoint.ts";
import { RequestError } from "./errors.ts";
import type { RequestContext } from "./model.ts";
import { memoise, partsOf } from "./parts.ts";

const BYTES_PER_TOKEN = 4;
const TOKENS_PER_IMAGE = 1500;

/** The server's counts, or estimates where it gave none, so that limits and compaction work with any server. */
export function countTokens(prompt: Prompt, { counts, parts, calls }: ApiReply): Usage {
  const written = () => [
    ...parts.map((part) => ("text" in part ? part.text : "")),
    ...calls.map((call) => call.arguments),
  ];
  const inputTokens = countOf(counts.inputTokens) || estimatePrompt(prompt);
  return {
    inputTokens,
    cachedTokens: Math.min(countOf(counts.cachedTokens), inputTokens),
    outputTokens: countOf(counts.outputTokens) || estimate(written().join("")),
  };
}

/** Ollama silently truncates a prompt that is too long. Only its token count shows that. */
export function checkWholePromptWasRead(endpoint: Endpoint, prompt: Prompt, counts: Counts, context: RequestContext) {
  const read = countOf(counts.inputTokens);
  const sent = estimatePrompt(prompt);
  if (read === 0 || sent < Math.max(read * 1.1, 2048)) return;
  const window = Math.max(2048, 2 ** Math.ceil(Math.log2(read)));
  if (window - read > 1 && read >= fewestTokens(prompt)) return;
  const text = `Ollama cut the prompt: ${endpoint.id} read only ${read} of about ${sent} tokens.`;
  const remedy = "Give it a larger context window: restart Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more (num_ctx).";
  context.onDelta({ type: "delta", kind: "reset", text: "" });
  context.onDelta({ type: "delta", kind: "notice", text: `${text} ${remedy}` });
  throw new RequestError("context-overflow", text, remedy, { window });
}

const estimate = (text: string) => Math.ceil(Buffer.byteLength(text) / BYTES_PER_TOKEN);

const fixedText = ({ setup }: Prompt) => setup.instructions + JSON.stringify(setup.tools);

function messageText(message: Message): string {
  const calls = message.role === "assistant" ? message.calls : [];
  return fullTextOf(partsOf(message)) + calls.map(({ name, input }) => name + JSON.stringify(input)).join("");
}

/** The tokens of the instructions and the tools, which every request has. */
export const fixedTokens = (prompt: Prompt) => estimate(fixedText(prompt));

const estimateMessage = memoise((message: Message) => {
  const images = partsOf(message).reduce(
    (sum, part) => sum + (part.type === "file" ? (part.pages ?? 1) : Number(part.type === "image")),
    0,
  );
  return estimate(messageText(message)) + images * TOKENS_PER_IMAGE;
});

function estimatePrompt(prompt: Prompt): number {
  return prompt.messages.reduce((sum, message) => sum + estimateMessage(message), fixedTokens(prompt));
}

/** A lower bound for any tokenizer: a run of one character counts once, and a token holds at most seven. */
function fewestTokens(prompt: Prompt): number {
  const text = fixedText(prompt) + prompt.messages.map(messageText).join("");
  return text.replace(/(.)\1{1,15}/gs, "$1").length / 7;
}
