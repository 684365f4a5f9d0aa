import { type Part, PDF, text } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";

const IMAGE = /^image\/(png|jpeg|gif|webp)$/i;

/** A file that came with a message, under its name. */
export const attachedText = (name: string, content: string) =>
  text(`<file name=${JSON.stringify(name)}>\n${content}\n</file>`);

/** A model reads pictures, PDFs and text, so any other file is refused. */
export function attachedFile(name: string, mediaType: string, bytes: Buffer): Part {
  if (IMAGE.test(mediaType)) {
    return { type: "image", mediaType: mediaType.toLowerCase(), data: bytes.toString("base64") };
  }
  if (mediaType.toLowerCase() === PDF) return { type: "file", mediaType: PDF, name, data: bytes.toString("base64") };
  try {
    return attachedText(name, new TextDecoder("utf-8", { fatal: true }).decode(bytes));
  } catch {
    const cause = `${name || "The file"} (${mediaType || "no media type"}) is neither UTF-8 text nor a picture`;
    throw new PerdureError("unsupported-content", `${cause}. Send text, a PDF, or a PNG, JPEG, GIF or WebP image.`);
  }
}
