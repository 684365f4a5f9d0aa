/** A piece of an event's content. Content is stored apart from the event's data, and `fold` never reads it. */
export type Part = TextPart | ImagePart | FilePart | JsonPart | ReasoningPart | SourcePart | OpaquePart | DetailPart;

export interface TextPart {
  type: "text";
  text: string;
}

export interface ImagePart {
  type: "image";
  mediaType: string;
  /** Base64. */
  data: string;
}

/** A document, such as a PDF. */
export interface FilePart {
  type: "file";
  mediaType: string;
  name?: string;
  /** Base64. */
  data: string;
  /** Extracted when the file is logged, so that the prompt does not depend on a parser's version. */
  text?: string;
  /** The page count, for a readable PDF. */
  pages?: number;
}

/** A part as a caller passes it, where `data` may be bytes. */
export type PartInput =
  Part | { type: "image" | "file"; mediaType: string; name?: string; data: string | Uint8Array | ArrayBuffer };

/** A call's input, or a result that is not text. */
export interface JsonPart {
  type: "json";
  value: unknown;
}

/** A model's reasoning, in readable form. */
export interface ReasoningPart {
  type: "reasoning";
  text: string;
  /** The Chat Completions field that it came in, if not `reasoning_content`. It is sent back in the same field. */
  field?: "reasoning" | "content";
}

/** A web page that a reply cites. */
export interface Source {
  /** Always `http` or `https`. */
  url: string;
  title?: string;
}

export interface SourcePart extends Source {
  type: "source";
}

/** A provider-specific item, such as signed reasoning. It is sent back unchanged or not at all. */
export interface OpaquePart {
  type: "opaque";
  item: unknown;
}

/** For people and interfaces, such as an edit's diff. The model never sees it. */
export interface DetailPart {
  type: "detail";
  kind: string;
  value: unknown;
}

export const text = (text: string): TextPart => ({ type: "text", text });
export const json = (value: unknown): JsonPart => ({ type: "json", value });

/** The app context sent with a message, for instructions and tools. Hidden from the model and the transcript. */
export const contextPart = (value: unknown): DetailPart => ({ type: "detail", kind: "context", value });
export const isContextPart = (part: Part): boolean => part.type === "detail" && part.kind === "context";

/** The raw output of an AI SDK tool, kept for the web page when `toModelOutput` gave the model something else. */
export const isPageOutput = (part: Part): boolean => part.type === "detail" && part.kind === "output";
export const contextOf = (parts: readonly Part[] = []) => (parts.find(isContextPart) as DetailPart | undefined)?.value;

/** The parts' text and JSON, as the model would read them. */
export function textOf(parts: readonly Part[] = []): string {
  const pieces: string[] = [];
  for (const part of parts) {
    if (part.type === "text") pieces.push(part.text);
    if (part.type === "json") pieces.push(JSON.stringify(part.value) ?? "");
  }
  return pieces.join("\n");
}

export const PDF = "application/pdf";

/** The text that replaces a file for a model that cannot take it. */
export function fileAsText({ name = "", mediaType, text: content, pages }: FilePart): TextPart {
  if (content !== undefined) return text(`<file name=${JSON.stringify(name.toWellFormed())}>\n${content}\n</file>`);
  const ofPdf = pages
    ? "it has no text, as in a scan, and its pages cannot be shown"
    : "it is damaged or needs a password";
  const reason = mediaType === PDF ? ofPdf : `this model cannot read ${mediaType}`;
  return text(`[The file ${JSON.stringify(name.toWellFormed())} was left out: ${reason}.]`);
}

/** Like `textOf`, but includes the text of files. */
export const fullTextOf = (parts: readonly Part[] = []): string =>
  textOf(parts.map((part) => (part.type === "file" && part.text !== undefined ? fileAsText(part) : part)));

/** The parts as a value: their JSON, or else their text. */
export function dataOf(parts: readonly Part[] = []): unknown {
  const found = parts.find((part) => part.type === "json");
  if (found) return found.value;
  return parts.some((part) => part.type === "text") ? textOf(parts) : undefined;
}

/** The cited pages, deduplicated and in order. The URLs come from a model, so only HTTP and HTTPS are kept. */
export function sourcesOf(parts: readonly Part[] = []): Source[] {
  const found = new Map<string, Source>();
  for (const part of parts) {
    if (part.type !== "source" || !/^https?:\/\/[^\p{Cc}]+$/iu.test(part.url) || found.get(part.url)?.title) continue;
    found.set(part.url, part.title ? { url: part.url, title: part.title } : { url: part.url });
  }
  return [...found.values()];
}

export const dataUrlOf = ({ mediaType, data }: ImagePart | FilePart) => `data:${mediaType};base64,${data}`;
