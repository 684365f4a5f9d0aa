import { text, textOf } from "../core/content.ts";
import type { Event } from "../core/events.ts";
import type { Conversation } from "./conversation.ts";
import type { Message, Prompt, Setup } from "./prompt.ts";

/** The prompt of a logged request, given the conversation up to it. */
export function promptOf(
  conversation: Conversation,
  logged: Setup,
  { data: { purpose, allowed, maxOutputTokens }, content }: Event<"model.requested">,
  session: string,
  projection?: number,
): Prompt {
  const isLowered = maxOutputTokens !== undefined && maxOutputTokens !== logged.options.maxOutputTokens;
  const setup = isLowered ? { ...logged, options: { ...logged.options, maxOutputTokens } } : logged;
  const message: Message[] = content ? [{ role: "user", parts: [text(textOf(content))] }] : [];
  const prompt = { setup, messages: conversation.messages.concat(message), allowed, projection, session };
  if (purpose === "step") return prompt;
  if (!content) return { ...prompt, compact: true };
  // A summary must not be forced into the answer's schema, even if removing the schema costs a cache miss.
  const { output, ...options } = setup.options;
  return output ? { ...prompt, setup: { ...setup, options } } : prompt;
}
