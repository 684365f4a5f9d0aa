import {
  type FilePart,
  fileAsText,
  type ImagePart,
  type Part,
  PDF,
  type TextPart,
  text,
  textOf,
} from "../core/content.ts";
import type { CallStatus } from "../core/events.ts";
import { type Entry, hasFailed, idOf, type StepCall, type StepEntry, type TextEntry } from "./entries.ts";
import type { Message, PromptCall, PromptResult } from "./prompt.ts";
import { IMAGE_SIZE, sizeOf, sizeOfParts, sum } from "./size.ts";

/** The most characters of one result that a model is ever shown. */
export const MAX_RESULT = 50_000;
const STUB = { stripped: 200, dropped: 0, error: 600, text: 200 };

const STATUS_TEXT: Record<CallStatus, string> = {
  ok: "",
  error: "The call failed.",
  denied: "The call was denied, and did not run.",
  cancelled: "The call was cancelled.",
  unknown: "The call was cut short, and its outcome is unknown. Check what happened before you repeat it.",
};
const LEFT_OPEN =
  "The conversation branched while this call was open. It belongs to the original, and is not run here.";

/** Turns entries into messages that every provider accepts. One is used for as long as the prefix holds. */
export class Renderer {
  readonly opaqueFrom: number;
  readonly reasoningFrom: number;
  #ids = new Set<string>();

  constructor(opaqueFrom = 0, reasoningFrom = 0) {
    this.opaqueFrom = opaqueFrom;
    this.reasoningFrom = reasoningFrom;
  }

  render(entry: Entry): Message[] {
    if (entry.kind === "step") return this.#step(entry);
    if (entry.kind !== "order") return [this.#textMessage(entry)];
    const { name, input } = entry.call;
    const heading = text(cut(`The user called ${name} with ${textOf(input)}. Its result:`, entry.cap ?? MAX_RESULT));
    return [{ role: "user", parts: [heading, ...resultOf(entry.call, entry).parts] }];
  }

  #textMessage(entry: TextEntry): Message {
    const { kind, first, parts, cap } = entry;
    // A provider's own summary comes first in the prompt, so only a change of model invalidates it.
    const opaque =
      kind === "summary" && first >= this.reasoningFrom ? parts.filter((part) => part.type === "opaque") : [];
    // Its last text is an outline that says the same, for a model that cannot read it.
    const message = opaque.length ? parts.filter(({ type }) => type === "text").slice(0, -1) : parts;
    const shown = visible(message, cap, cap, `${kind} ${idOf(entry)}`);
    if (kind === "note") return { role: "user", parts: [text(`<runtime-note>\n${textOf(shown)}\n</runtime-note>`)] };
    return { role: "user", parts: [...opaque, ...(shown.length ? shown : [text("(empty)")])] };
  }

  #step(step: StepEntry): Message[] {
    const limit = step.cleared === "dropped" ? Math.min(STUB.text, step.cap ?? STUB.text) : step.cap;
    const parts = step.parts.flatMap((part): Extract<Message, { role: "assistant" }>["parts"] => {
      if (part.type === "opaque") return step.seq > this.opaqueFrom ? [part] : [];
      if (part.type !== "text" && part.type !== "reasoning") return [];
      if (!part.text.trim() || (part.type === "reasoning" && (step.cleared || step.seq < this.reasoningFrom)))
        return [];
      return [{ ...part, text: cut(part.text, limit, `reply ${idOf(step)}`) }];
    });
    if (!step.calls.length) {
      const spoke = parts.some((part) => part.type === "text");
      return [{ role: "assistant", parts: spoke ? parts : [...parts, text("(no reply)")], calls: [] }];
    }
    const calls: PromptCall[] = [];
    const results: PromptResult[] = [];
    for (const call of step.calls) {
      const id = this.#callId(call);
      const opaque = step.seq > this.opaqueFrom ? call.input.find((part) => part.type === "opaque") : undefined;
      calls.push({ id, name: call.name, input: inputOf(call, limit), opaque });
      results.push({ id, ...resultOf(call, step) });
    }
    return [
      { role: "assistant", parts, calls },
      { role: "results", results },
    ];
  }

  /**
   * The model's own id, unless it is missing, invalid or a duplicate. Ours has nine characters, as some servers
   * require.
   */
  #callId({ id, wireId = "" }: StepCall): string {
    let chosen = /^[\w-]{1,40}$/.test(wireId) && !this.#ids.has(wireId) ? wireId : id.padStart(9, "x");
    while (this.#ids.has(chosen)) chosen += "x";
    this.#ids.add(chosen);
    return chosen;
  }
}

/** Always an object, since providers refuse a history with anything else. */
function inputOf({ id, input }: StepCall, limit?: number): Record<string, unknown> {
  const value = input.find((part) => part.type === "json")?.value;
  if (typeof value !== "object" || value === null || Array.isArray(value)) return {};
  const serialised = JSON.stringify(value);
  if (limit === undefined && !serialised.includes("\\ud")) return value as Record<string, unknown>;
  const shortened = JSON.parse(serialised, (_, item) =>
    typeof item === "string" ? cut(item, limit, `call ${id}`) : item,
  );
  if (limit === undefined || JSON.stringify(shortened).length <= limit * 8) return shortened;
  return { input: cut(serialised, limit, `call ${id}`) };
}

function resultOf(call: StepCall, { cleared, cap }: Entry): Omit<PromptResult, "id"> {
  const { id, result } = call;
  if (!result) return { error: true, parts: [text(LEFT_OPEN)] };
  const error = result.status !== "ok";
  const limit = Math.min(
    cap ?? MAX_RESULT,
    result.cap ?? MAX_RESULT,
    cleared ? STUB[hasFailed(call) ? "error" : cleared] : MAX_RESULT,
  );
  const parts = visible(result.parts, limit, cleared ? 0 : cap, `call ${id}`);
  if (error) return { error, parts: visible([text(STATUS_TEXT[result.status]), ...parts.map(withoutFile)]) };
  return { error, parts: parts.length ? parts : [text("(no output)")] };
}

/** Providers take only text in a result that is an error. */
const withoutFile = (part: Part) => (part.type === "file" ? fileAsText(part) : part);

/** The parts' text as one, followed by their files, and as many of their images as fit in `imageRoom`. */
function visible(
  parts: Part[],
  limit?: number,
  imageRoom?: number,
  source?: string,
): (TextPart | ImagePart | FilePart)[] {
  const images = parts.filter((part) => part.type === "image");
  const removed = imageRoom === undefined ? [] : images.splice(Math.floor(imageRoom / IMAGE_SIZE));
  let message = cut(textOf(parts), limit, source);
  if (removed.length) message += `\n[${removed.length} image(s) removed from ${source}]`;
  const files = parts.filter((part) => part.type === "file");
  const each = (room?: number) => (room === undefined ? undefined : Math.floor(Math.max(0, room) / files.length));
  const shown = files.map((file) => visibleFile(file, each(limit && limit - message.length), each(imageRoom), source));
  return [...(message.trim() ? [text(message)] : []), ...shown, ...images];
}

/** A file that is only text, or does not fit in `room`, is shown as text. */
function visibleFile(whole: FilePart, limit?: number, room?: number, source?: string): TextPart | FilePart {
  const file = whole.text === undefined ? whole : { ...whole, text: cut(whole.text, limit, source) };
  const fits = room === undefined || sizeOfParts([whole]) <= room;
  if (file.text !== undefined) return fits && file.mediaType === PDF ? file : fileAsText(file);
  return fits ? file : text(`[A file was removed from ${source}]`);
}

/** Keeps the head and the tail of a text, well formed, with a marker that says how much was cut. */
export function cut(whole: string, limit = Number.POSITIVE_INFINITY, source?: string): string {
  // Cutting less than the marker's length would save nothing.
  if (whole.length <= limit + 60) return whole.toWellFormed();
  const head = whole.slice(0, Math.ceil(limit / 2)).replace(/[\ud800-\udbff]$/, "");
  const tail = whole.slice(whole.length - Math.floor(limit / 2)).replace(/^[\udc00-\udfff]/, "");
  const marker = `[${whole.length - head.length - tail.length} characters cut${source ? ` from ${source}` : ""}]`;
  return [head, marker, tail].filter(Boolean).join("\n").toWellFormed();
}

/** How many bytes an entry takes in the prompt, or would once the prefix has broken. */
export function sizeOfEntry(entry: Entry): number {
  entry.size ??= sum(new Renderer(Number.POSITIVE_INFINITY).render(entry), sizeOf);
  return entry.size;
}
