// Conversions to and from the AI SDK's message and result formats.

import { Conversation } from "../context/conversation.ts";
import { json, type Part, type PartInput, text, textOf } from "../core/content.ts";
import type { CallStatus, Event } from "../core/events.ts";
import { checkedParts } from "./parts.ts";

/** The conversation before the step that is under way, as `ModelMessage`s. */
export function modelMessagesOf(events: readonly Event[]): unknown[] {
  const { messages } = Conversation.of(events);
  const contentOf = (parts: Part[]) =>
    parts.flatMap((part): object[] => {
      if (part.type === "image") return [{ type: "image", image: part.data, mediaType: part.mediaType }];
      if (part.type === "file")
        return [{ type: "file", data: part.data, mediaType: part.mediaType, filename: part.name }];
      return "text" in part ? [{ type: part.type, text: part.text }] : [];
    });
  return messages.map((message, index) => {
    if (message.role === "user") return { role: "user", content: contentOf(message.parts) };
    if (message.role === "assistant") {
      const calls = message.calls.map(({ id, name, input }) => ({
        type: "tool-call",
        toolCallId: id,
        toolName: name,
        input: structuredClone(input),
      }));
      return { role: "assistant", content: [...contentOf(message.parts), ...calls] };
    }
    const before = messages[index - 1];
    const content = message.results.map(({ id, error, parts }, at) => ({
      type: "tool-result",
      toolCallId: id,
      toolName: before?.role === "assistant" ? before.calls[at]?.name : undefined,
      output: { type: error ? "error-text" : "text", value: textOf(parts) },
    }));
    return { role: "tool", content };
  });
}

/** Converts a text, image or file part in any of the AI SDK's forms. A remote file is named, not fetched. */
export function partOf(given: unknown): Part {
  const { type = "", text: message, data, image, url, filename: name, fileId, ...rest } = Object(given);
  if (type === "text") return checkedParts([text(message)], "message")[0] as Part;
  const held = data ?? image ?? url;
  const source = held instanceof URL ? held.href : held;
  const [, inUrl] = /^data:([^;,]+)[^,]*;base64,/.exec(typeof source === "string" ? source.slice(0, 300) : "") ?? [];
  if (source === undefined || (typeof source === "string" && !inUrl && source.includes(":"))) {
    return text(
      `[A file that is not here: ${[name, source ?? JSON.stringify(fileId)].filter(Boolean).join(" ").slice(0, 2000)}]`,
    );
  }
  const mediaType = [rest.mediaType, inUrl, type.startsWith("image") && "image/png"].find(
    (one) => one && !one.includes("*"),
  );
  return checkedParts([{ type: "file", mediaType, name, data: source } satisfies PartInput], "message")[0] as Part;
}

/** A `ToolResultOutput`. */
export function resultOf(output: unknown): { status: CallStatus; parts: Part[]; message?: string } {
  const { type, value, reason = "The call was denied." } = Object(output);
  if (type === "content") return { status: "ok", parts: value.map(partOf) };
  if (!["text", "json", "error-text", "error-json", "execution-denied"].includes(type)) {
    throw new Error(`a result has the unknown type ${JSON.stringify(type)}`);
  }
  const parts = [type.endsWith("json") ? json(value ?? null) : text(String(value ?? reason))];
  const status = type === "execution-denied" ? "denied" : type.startsWith("error") ? "error" : "ok";
  return { status, parts, message: textOf(parts) };
}
