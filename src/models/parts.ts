import type { Message } from "../context/prompt.ts";
import type { FilePart, ImagePart, OpaquePart, ReasoningPart, TextPart } from "../core/content.ts";

export type PromptPart = TextPart | ImagePart | FilePart | ReasoningPart | OpaquePart;

export function partsOf(message: Message): PromptPart[] {
  if (message.role === "results") return message.results.flatMap((result) => result.parts);
  if (message.role === "user") return message.parts;
  return [...message.parts, ...message.calls.flatMap((call) => call.opaque ?? [])];
}

interface PartChanges {
  image?(part: ImagePart): ImagePart | TextPart;
  file?(part: FilePart): FilePart | TextPart;
  /** Filters the parts that the model made. */
  keep?(part: PromptPart): boolean;
}

/** The message with these changes. If nothing changes it is the same object, so its cached serialisation is reused. */
export function rewrite(
  message: Message,
  { image = (part) => part, file = (part) => part, keep = () => true }: PartChanges,
): Message {
  if (message.role === "assistant") {
    if (partsOf(message).every(keep)) return message;
    const calls = message.calls.map((call) =>
      call.opaque && !keep(call.opaque) ? { ...call, opaque: undefined } : call,
    );
    return { ...message, parts: message.parts.filter(keep), calls };
  }
  const changed = <P extends PromptPart>(part: P) => {
    if (part.type === "image") return image(part);
    return part.type === "file" ? file(part) : part;
  };
  if (partsOf(message).every((part) => changed(part) === part)) return message;
  if (message.role === "user") return { ...message, parts: message.parts.map(changed) };
  const results = message.results.map((result) => ({ ...result, parts: result.parts.map(changed) }));
  return { ...message, results };
}

/** Caches one result for each object, for as long as that object lives. */
export function memoise<K extends object, V>(compute: (key: K) => V): (key: K) => V {
  const values = new WeakMap<K, V>();
  return (key) => {
    const value = values.get(key) ?? compute(key);
    values.set(key, value);
    return value;
  };
}
