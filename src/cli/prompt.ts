import { isUtf8 } from "node:buffer";
import { fstatSync, readFileSync, statSync } from "node:fs";
import { setTimeout as delay, setImmediate as nextTurn } from "node:timers/promises";
import { type ImagePart, type Part, text } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { warn } from "./output.ts";

const FIRST_BYTE_MS = 3000;
const MAX_BYTES = 32 * 1024 * 1024;

/** The prompt as given, or for `-` the text on standard input. */
export async function readPrompt(given: string): Promise<string> {
  const prompt = given === "-" ? await readInput() : given;
  if (prompt.trim()) return prompt;
  throw new PerdureError("invalid-prompt", "The prompt is empty. Give it in quotes, or give - and pipe it in.");
}

/** Any text piped in beside a prompt. A parent program may leave a socket open and never write to it. */
export async function pipedText(): Promise<string> {
  const input = fstatSync(0);
  if (input.isFile()) return readInput();
  if (!input.isFIFO() && !input.isSocket()) return "";
  const begun = new Promise<boolean>((resolve) => {
    process.stdin.once("readable", () => resolve(true)).once("error", () => resolve(false));
  });
  // Two turns of the event loop have a poll between them, which finds whatever has been written already.
  const timeout = input.isFIFO() ? delay(FIRST_BYTE_MS, false, { ref: false }) : nextTurn().then(() => nextTurn(false));
  if (await Promise.race([begun, timeout])) return readInput();
  process.stdin.destroy();
  if (input.isFIFO()) {
    warn("Nothing came on standard input in 3 seconds, so it is left out. To wait for it, give - as the prompt.");
  }
  return "";
}

async function readInput(): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of process.stdin) {
    size += chunk.length;
    if (size > MAX_BYTES) throw tooLarge("Standard input", "Put it in a file in the workspace, and name that.");
    chunks.push(chunk);
  }
  const bytes = Buffer.concat(chunks);
  // UTF-16 with no byte order mark can be valid UTF-8, but it is full of NULs.
  if (isUtf8(bytes) && !bytes.includes(0)) return new TextDecoder().decode(bytes);
  throw new PerdureError(
    "invalid-prompt",
    "Standard input is not UTF-8 text. It may be UTF-16, Windows-1252 or binary. Save it as UTF-8, or convert it, as in: iconv -f UTF-16 -t UTF-8",
  );
}

export const readImages = (paths: string[] = []) => Promise.all(paths.map(readImage));

/** A message of text and images. */
export const withImages = (prompt: string, images: ImagePart[]): string | Part[] =>
  images.length === 0 ? prompt : [text(prompt), ...images];

async function readImage(path: string): Promise<ImagePart> {
  if (statSync(path).size > MAX_BYTES) throw tooLarge(path, "Scale it down.");
  return imageOf(readFileSync(path), path);
}

export async function imageOf(bytes: Buffer, name: string): Promise<ImagePart> {
  const { imageMeta } = await import("image-meta");
  let type: string | undefined;
  try {
    type = imageMeta(bytes).type?.replace("jpg", "jpeg");
  } catch {
    // Refused below, as an unsupported image is.
  }
  if (type && ["png", "jpeg", "gif", "webp"].includes(type)) {
    return { type: "image", mediaType: `image/${type}`, data: bytes.toString("base64") };
  }
  throw new PerdureError("invalid-image", `${name} is not a PNG, JPEG, GIF or WebP image. Convert it to one.`);
}

const tooLarge = (what: string, remedy: string) =>
  new PerdureError("invalid-prompt", `${what} holds more than 32 MB. ${remedy}`);

/** Parses JSON, or else returns the text as it is. A schema validates it later. */
export function jsonOrText(prompt: string): unknown {
  try {
    return JSON.parse(prompt);
  } catch {
    return prompt;
  }
}
