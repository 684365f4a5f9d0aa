// One model request, laid out for a person to read.

import { analyseContext, type ContextAnalysis } from "../context/analysis.ts";
import type { Message, Prompt } from "../context/prompt.ts";
import { bytesOf, IMAGE_SIZE, sum } from "../context/size.ts";
import { type ImagePart, type Part, textOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import type { Event } from "../core/events.ts";
import type { Usage } from "../core/usage.ts";
import { requestBody } from "../models/index.ts";
import { pastPrompt } from "../runtime/history.ts";
import { type Span, timeline } from "../transcript/timeline.ts";
import { isBuiltIn } from "./models.ts";

interface PromptBlock {
  label: string;
  text: string;
  image?: ImagePart;
}

export interface InspectedRequest {
  model: string;
  step?: number;
  usage?: Usage;
  /** No event has ended it yet. */
  open: boolean;
  /** Why it has no complete reply. */
  problem?: string;
  reply: string;
  analysis: ContextAnalysis;
  /** In the order of the prefix. `cached` is from 0 to 1: servers count cached tokens, and do not say where they end. */
  blocks: (PromptBlock & { cached: number })[];
  /** The exact bytes that were sent, or for a custom model, the prompt that it was given. */
  body: string;
}

/** `seq` is that of the request's event. */
export async function inspectRequest(events: Event[], seq: number): Promise<InspectedRequest> {
  const span = timeline(events).find((span) => span.seq === seq);
  if (span?.kind !== "model") {
    throw new PerdureError("not-found", `Event ${seq} is not a model request. Choose one from the timeline.`);
  }
  const { request, step, usage } = span;
  const { model, prompt } = pastPrompt(events, request);
  if (typeof prompt.setup !== "object") {
    throw new PerdureError("erased", "The instructions and tools of this request were erased, so it cannot be shown.");
  }
  const body = isBuiltIn(model) ? await requestBody(model, prompt) : JSON.stringify(prompt);
  const blocks = markCached(blocksOf(prompt), usage?.inputTokens ? usage.cachedTokens / usage.inputTokens : 0);
  const ending = events.find((event) => event.seq === span.endSeq);
  const reply = ending?.type === "model.replied" ? textOf(ending.content ?? []) : "";
  const outcome = { open: !ending, problem: ending && problemOf(span, ending), reply };
  return { model, step, usage, ...outcome, analysis: analyseContext(events, request), blocks, body };
}

function problemOf(span: Span & { kind: "model" }, ending: Event): string | undefined {
  const error = span.error ?? (ending.type === "turn.ended" ? ending.data.error : undefined);
  if (error) return error.message;
  if (ending.type === "config.changed") return `The model did not answer, so ${ending.data.model} took over.`;
  if (ending.type === "interrupt.received" && ending.data.limit) return ending.data.limit.message;
  if (span.status === "cancelled" || span.interrupted) return "The turn was interrupted before the reply ended.";
  if (span.status === "lost") return "The process stopped before the reply was stored.";
  if (span.status === "forked") return "The session was forked before the reply came.";
  if (span.refused) return "The reply was refused or incomplete, so it was not used.";
  return span.cut && "The reply was cut off at the output limit.";
}

function blocksOf({ setup, messages }: Prompt): PromptBlock[] {
  const tools = setup.tools.map(({ name, description, input }) => ({
    label: `Tool ${name}`,
    text: `${description}\n${JSON.stringify(input)}`,
  }));
  const instructions = setup.instructions ? [{ label: "Instructions", text: setup.instructions }] : [];
  return [...tools, ...instructions, ...messages.flatMap(blocksOfMessage)];
}

function blocksOfMessage(message: Message): PromptBlock[] {
  const of = (label: string, parts: readonly Part[]) =>
    parts.map((part): PromptBlock => {
      if (part.type === "text") return { label, text: part.text };
      if (part.type === "reasoning") return { label: "Reasoning", text: part.text };
      if (part.type === "image") return { label, text: "", image: part };
      if (part.type === "file")
        return { label, text: `File ${part.name ?? ""} (${part.mediaType})\n${part.text ?? ""}` };
      return { label: "The provider's own item", text: JSON.stringify(part) };
    });
  if (message.role === "user") return of("User", message.parts);
  if (message.role === "results")
    return message.results.flatMap(({ error, parts }) => of(error ? "Error" : "Result", parts));
  const calls = message.calls.map(({ name, input }) => ({ label: `Call to ${name}`, text: JSON.stringify(input) }));
  return [...of("Assistant", message.parts), ...calls];
}

function markCached(blocks: PromptBlock[], share: number) {
  const sizeOf = ({ text, image }: PromptBlock) => (image ? IMAGE_SIZE : bytesOf(text) || 1);
  let left = Math.round(share * sum(blocks, sizeOf));
  return blocks.map((block) => {
    const taken = Math.min(left, sizeOf(block));
    left -= taken;
    return { ...block, cached: taken / sizeOf(block) };
  });
}
