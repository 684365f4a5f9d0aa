// Reshapes a history for strict chat templates. Unchanged messages keep their identity.

import { hash } from "node:crypto";
import type { Message, Prompt, Setup } from "../context/prompt.ts";
import { text } from "../core/content.ts";
import { memoise } from "./parts.ts";

type UserMessage = Extract<Message, { role: "user" }>;

/** Inserted between results and a user message, where a template requires an assistant message. */
const BRIDGE: Message = { role: "assistant", parts: [text("I have read the results.")], calls: [] };

/** Joins messages of one role, and lets no user's message follow a result. */
export function alternate(prompt: Prompt): Prompt {
  const messages: Message[] = [];
  for (const message of prompt.messages.flatMap(splitOutImages)) {
    const last = messages.at(-1);
    if (last && last.role === message.role && last.role !== "results") {
      messages[messages.length - 1] = joinedTo(last)(message);
      continue;
    }
    if (last?.role === "results" && message.role === "user") messages.push(BRIDGE);
    if (!last && message.role === "assistant") messages.push({ role: "user", parts: [text("Go on.")] });
    messages.push(message);
  }
  return { ...prompt, messages };
}

const joinedTo = memoise((first: Message) =>
  memoise((second: Message): Message => {
    if (first.role === "user" && second.role === "user") return { ...second, parts: [...first.parts, ...second.parts] };
    if (first.role !== "assistant" || second.role !== "assistant") return second;
    return { ...second, parts: [...first.parts, ...second.parts] };
  }),
);

/** Chat Completions would put a result's images in a user's message straight after it. */
const splitOutImages = memoise((message: Message): Message[] => {
  if (message.role !== "results") return [message];
  const images = message.results.flatMap(({ parts }) => parts.filter((part) => part.type !== "text"));
  if (images.length === 0) return [message];
  const results = message.results.map((result) => ({
    ...result,
    parts: result.parts.map((part) =>
      part.type === "text" ? part : text(`(${part.type === "image" ? "an image" : "a file"}, which follows)`),
    ),
  }));
  return [
    { role: "results", results },
    { role: "user", parts: [text("The images that the calls returned:"), ...images] },
  ];
});

/** For a template that has no role for results. */
export const callsAsText = (prompt: Prompt): Prompt =>
  prompt.messages.some(({ role }) => role === "results")
    ? alternate({ ...prompt, messages: prompt.messages.map(asText) })
    : prompt;

const asText = memoise((message: Message): Message => {
  if (message.role === "results") {
    const parts = message.results.flatMap(({ parts }) => [text("<tool_response>"), ...parts, text("</tool_response>")]);
    return { role: "user", parts };
  }
  if (message.role === "user" || message.calls.length === 0) return message;
  const calls = message.calls.map(({ name, input }) =>
    text(`<tool_call>\n${JSON.stringify({ name, arguments: input })}\n</tool_call>`),
  );
  return { role: "assistant", parts: [...message.parts, ...calls], calls: [] };
});

/** For a template with no system role. The output schema is part of the instructions, so it moves with them. */
export function instructionsAsUser(prompt: Prompt): Prompt {
  if (!prompt.setup.instructions && !prompt.setup.options.output) return prompt;
  const { setup, opening } = withoutInstructions(prompt.setup);
  const [first, ...rest] = prompt.messages;
  const messages = first?.role === "user" ? [joinedTo(opening)(first), ...rest] : [opening, ...prompt.messages];
  return { ...prompt, setup, messages };
}

const withoutInstructions = memoise((given: Setup): { setup: Setup; opening: UserMessage } => {
  const setup = withSchemaInInstructions(given);
  return { setup: { ...setup, instructions: "" }, opening: { role: "user", parts: [text(setup.instructions)] } };
});

/** Moves the output schema from the request's options into the instructions. */
export function withSchemaInInstructions(setup: Setup): Setup {
  const { output, ...options } = setup.options;
  const schema = output && `Give your final answer as JSON alone, fitting this schema: ${JSON.stringify(output)}`;
  return { ...setup, instructions: [setup.instructions, schema].filter(Boolean).join("\n\n"), options };
}

/** Mistral's models take only ids of nine letters and digits. */
export const shortIds = (prompt: Prompt): Prompt => ({ ...prompt, messages: prompt.messages.map(withShortIds) });

const isShort = ({ id }: { id: string }) => /^[a-z\d]{9}$/i.test(id);

const shortened = <T extends { id: string }>(item: T): T =>
  isShort(item) ? item : { ...item, id: hash("sha256", item.id, "base64").replace(/\W/g, "").slice(0, 9) };

const withShortIds = memoise((message: Message): Message => {
  if (message.role === "user") return message;
  if (message.role === "results")
    return message.results.every(isShort) ? message : { ...message, results: message.results.map(shortened) };
  return message.calls.every(isShort) ? message : { ...message, calls: message.calls.map(shortened) };
});
