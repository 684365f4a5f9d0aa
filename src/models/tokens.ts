import type { Message, Prompt } from "../context/prompt.ts";
import { fullTextOf } from "../core/content.ts";
import type { Usage } from "../core/usage.ts";
import type { Endpoint } from "./endpoint.ts";
import { Fault } from "./faults.ts";
import type { RequestContext } from "./model.ts";
import { partsOf, remembered } from "./parts.ts";
import { type Counts, countOf, type WireReply } from "./wires/wire.ts";

const BYTES_PER_TOKEN = 4;
const TOKENS_PER_IMAGE = 1500;

/** The server's counts, or estimates where it gave none, so that limits and compaction work with any server. */
export function countTokens(prompt: Prompt, { counts, parts, calls }: WireReply): Usage {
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

/** Ollama cuts a prompt that is too long, and says nothing. Only its count of tokens shows that. */
export function checkWholePromptWasRead(endpoint: Endpoint, prompt: Prompt, counts: Counts, context: RequestContext) {
  const read = countOf(counts.inputTokens);
  const sent = estimatePrompt(prompt);
  if (read === 0 || sent < Math.max(read * 1.1, 2048)) return;
  const window = Math.max(2048, 2 ** Math.ceil(Math.log2(read)));
  if (window - read > 1 && read >= fewestTokens(prompt)) return;
  const words = `Ollama cut the prompt: ${endpoint.id} read only ${read} of about ${sent} tokens.`;
  const remedy = "Give it a larger context window: restart Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more (num_ctx).";
  context.onDelta({ type: "delta", kind: "reset", text: "" });
  context.onDelta({ type: "delta", kind: "notice", text: `${words} ${remedy}` });
  throw new Fault("context-overflow", words, remedy, { window });
}

const estimate = (text: string) => Math.ceil(Buffer.byteLength(text) / BYTES_PER_TOKEN);

const fixedText = ({ setup }: Prompt) => setup.instructions + JSON.stringify(setup.tools);

function messageText(message: Message): string {
  const calls = message.role === "assistant" ? message.calls : [];
  return fullTextOf(partsOf(message)) + calls.map(({ name, input }) => name + JSON.stringify(input)).join("");
}

/** Of the instructions and the tools, which every request holds. */
export const fixedTokens = (prompt: Prompt) => estimate(fixedText(prompt));

const estimateMessage = remembered((message: Message) => {
  const images = partsOf(message).reduce(
    (sum, part) => sum + (part.type === "file" ? (part.pages ?? 1) : Number(part.type === "image")),
    0,
  );
  return estimate(messageText(message)) + images * TOKENS_PER_IMAGE;
});

function estimatePrompt(prompt: Prompt): number {
  return prompt.messages.reduce((sum, message) => sum + estimateMessage(message), estimate(fixedText(prompt)));
}

/** A floor under any tokenizer's count: runs of one character count once, and a token holds at most seven. */
function fewestTokens(prompt: Prompt): number {
  const text = fixedText(prompt) + prompt.messages.map(messageText).join("");
  return text.replace(/(.)\1{1,15}/gs, "$1").length / 7;
}
