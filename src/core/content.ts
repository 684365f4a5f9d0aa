/** A piece of what was said. Events keep these apart from their data, so `fold` never reads them. */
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
  /** Its text, if it has any. It is read as the file is logged, so that the prompt depends on no parser's version. */
  text?: string;
  /** Of a PDF that could be read. */
  pages?: number;
}

/** A part as a program gives it, where `data` may be bytes. */
export type GivenPart =
  Part | { type: "image" | "file"; mediaType: string; name?: string; data: string | Uint8Array | ArrayBuffer };

/** A call's input, or a result that is not text. */
export interface JsonPart {
  type: "json";
  value: unknown;
}

/** A model's reasoning, as people may read it. */
export interface ReasoningPart {
  type: "reasoning";
  text: string;
  /** Where a Chat Completions server put it, unless in `reasoning_content`. It is sent back in the same place. */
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

/** An item that only its provider can read, such as signed reasoning. It goes back unchanged or not at all. */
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

/** What an app sent beside a message, for its instructions and tools. Neither the model nor a transcript shows it. */
export const contextPart = (value: unknown): DetailPart => ({ type: "detail", kind: "context", value });
export const isContextPart = (part: Part): boolean => part.type === "detail" && part.kind === "context";

/** What an AI SDK tool returned for the page, where the model got something else. */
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

/** What stands for a file where only text will do. */
export function fileAsText({ name = "", mediaType, text: words, pages }: FilePart): TextPart {
  if (words !== undefined) return text(`<file name=${JSON.stringify(name.toWellFormed())}>\n${words}\n</file>`);
  const ofPdf = pages
    ? "it has no text, as in a scan, and its pages cannot be shown"
    : "it is damaged or needs a password";
  const reason = mediaType === PDF ? ofPdf : `this model cannot read ${mediaType}`;
  return text(`[The file ${JSON.stringify(name.toWellFormed())} was left out: ${reason}.]`);
}

/** As `textOf`, with the text of their files. */
export const fullTextOf = (parts: readonly Part[] = []): string =>
  textOf(parts.map((part) => (part.type === "file" && part.text !== undefined ? fileAsText(part) : part)));

/** The value that the parts stand for: their JSON, or else their text. */
export function dataOf(parts: readonly Part[] = []): unknown {
  const found = parts.find((part) => part.type === "json");
  if (found) return found.value;
  return parts.some((part) => part.type === "text") ? textOf(parts) : undefined;
}

/** The pages that the parts cite, each once, in order. A model chose them, so any other kind of URL is left out. */
export function sourcesOf(parts: readonly Part[] = []): Source[] {
  const found = new Map<string, Source>();
  for (const part of parts) {
    if (part.type !== "source" || !/^https?:\/\/[^\p{Cc}]+$/iu.test(part.url) || found.get(part.url)?.title) continue;
    found.set(part.url, part.title ? { url: part.url, title: part.title } : { url: part.url });
  }
  return [...found.values()];
}
