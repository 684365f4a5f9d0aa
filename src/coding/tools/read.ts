import { basename, relative } from "node:path";
import { PDF } from "../../core/content.ts";
import { content, PerdureError, type ToolContext, tool } from "../../index.ts";
import { MAX_FILE_BYTES, type Sandbox } from "../../sandbox/sandbox.ts";
import type { Content } from "../../tools/context.ts";
import type { CodingContext } from "../coding-context.ts";
import { permitRead, sandboxForRead } from "../outside-reads.ts";
import { inputOf } from "./input.ts";
import { isBinary, MAX_COLUMNS, numbered, OR_ENCODED } from "./listing.ts";
import { hashOf, markSeen } from "./seen.ts";

const DEFAULT_LINES = 2000;
const MAX_CHARACTERS = 40_000;
const CHUNK_BYTES = 256 * 1024;

// The strictest provider takes 5 MB of base64. One image past its limits would fail every later request.
const MAX_IMAGE_BYTES = 3_750_000;
const MAX_IMAGE_SIDE = 8000;
const IMAGE_SIGNATURES = {
  "image/png": /^\x89PNG\r\n/,
  "image/jpeg": /^\xFF\xD8\xFF/,
  "image/gif": /^GIF8[79]a/,
  "image/webp": /^RIFF.{4}WEBP/s,
};

// A longer PDF is read as lines of text, since each page costs as much as a picture.
const MAX_PDF_PAGES = 20;
const MAX_PDF_BYTES = 32 * 1024 * 1024;

interface ReadInput {
  path: string;
  offset?: number;
  limit?: number;
}

export const readTool = (coding: CodingContext) =>
  tool({
    name: "read",
    description: "Read a text file, with line numbers, a PDF or an image, or list a folder.",
    input: inputOf<ReadInput>(["path"], {
      path: { type: "string" },
      offset: { type: "integer", minimum: 0, description: "First line, from 1" },
      limit: { type: "integer", minimum: 1, description: `Lines, ${DEFAULT_LINES} by default` },
    }),
    readOnly: true,
    traits: coding.traits,
    subjects: ({ path }, ctx) => coding.pathSubjects(path, "read", ctx),
    permit: (page, ctx) => permitRead(coding, page, page.path, ctx),
    async run(page, ctx) {
      const [sandbox, path] = await sandboxForRead(coding, page, page.path, ctx);
      return read(sandbox, { ...page, path }, ctx);
    },
  });

async function read(sandbox: Sandbox, page: ReadInput, ctx: ToolContext): Promise<string | Content> {
  const { path } = page;
  const info = await sandbox.stat(path);
  if (info.kind === "directory") return listFolder(sandbox, page, ctx);
  const { data, size } = await sandbox.read(path, { length: CHUNK_BYTES });
  const start = data.toString("latin1", 0, 12);
  const [mediaType] = Object.entries(IMAGE_SIGNATURES).find(([, signature]) => signature.test(start)) ?? [];
  if (mediaType) return readImage(sandbox, path, size, mediaType);
  if (start.startsWith("%PDF-")) return readDocument(sandbox, page, size);
  // A file that is too large to replace needs no hash.
  const whole = size > data.length && size <= MAX_FILE_BYTES ? (await sandbox.read(path)).data : data;
  const { text, next } = isBinary(data)
    ? { text: `${path} is a binary file of ${size} bytes, ${OR_ENCODED}.`, next: undefined }
    : await listPage(linesOf(sandbox, path, data, ctx.signal), page);
  markSeen(ctx, info.realPath, hashOf(whole), { from: page.offset, next });
  return size || data.length ? text : `${path} is empty.`;
}

/** Ripgrep lists it, so that what the user's rules hide stays hidden. */
async function listFolder(sandbox: Sandbox, page: ReadInput, { signal }: ToolContext): Promise<string> {
  const list = (...options: string[]) =>
    sandbox.ripgrep(["--no-config", "--files", "--null", "--hidden", ...options, "--", page.path], { signal });
  const near = await list("--no-ignore", "--follow", "--max-depth=2");
  const deep = await list("--glob=!.git");
  const names = [near, deep].flatMap(({ stdout }) =>
    stdout
      .split("\0")
      .slice(0, -1)
      .map((file) => relative(page.path, file).replace(/\/.*/s, "/")),
  );
  if (!names.length) return `${page.path} is a folder with no files.`;
  const { text } = await listPage([[...new Set(names)].sort()], page);
  return near.truncated ? `${text}\n[The listing was stopped early. Use glob.]` : text;
}

/** Holds one chunk and the start of one line, so that a file of any size can be paged through. */
async function* linesOf(sandbox: Sandbox, path: string, first: Buffer, signal: AbortSignal): AsyncGenerator<string[]> {
  const decoder = new TextDecoder();
  let open = "";
  let offset = 0;
  for (let chunk = first; ; chunk = (await sandbox.read(path, { offset, length: CHUNK_BYTES * 4 })).data) {
    signal.throwIfAborted();
    const more = chunk.length >= CHUNK_BYTES;
    const lines = (open + decoder.decode(chunk, { stream: more })).split(/\r?\n/);
    open = lines.pop()?.slice(0, MAX_COLUMNS + 2) ?? "";
    yield more || !open ? lines : [...lines, open];
    if (!more) return;
    offset += chunk.length;
  }
}

/** `next` is the first line after the page, if there is one. */
async function listPage(
  chunks: AsyncIterable<string[]> | string[][],
  page: ReadInput,
): Promise<{ text: string; next?: number }> {
  const { path, offset = 1, limit = DEFAULT_LINES } = page;
  const shown: string[] = [];
  let characters = 0;
  let number = 0;
  let clipped = false;
  const listing = (...remarks: string[]) => {
    const garbled = shown.some((row) => row.includes("\uFFFD"));
    return [...shown, ...(garbled ? ["[\uFFFD may stand for bytes that are not UTF-8.]"] : []), ...remarks].join("\n");
  };
  for await (const lines of chunks) {
    for (const line of lines) {
      if (++number < offset) continue;
      if (shown.length >= limit || characters >= MAX_CHARACTERS) {
        return { text: listing(`[More is in ${path} from offset ${number}.]`), next: number };
      }
      const row = numbered(number, line);
      shown.push(row);
      clipped ||= line.length > MAX_COLUMNS;
      characters += row.length + 1;
    }
  }
  if (!shown.length) return { text: `${path} has only ${number} lines.` };
  return { text: clipped ? listing(`[The whole lines are in ${path} ]`) : listing() };
}

async function readDocument(sandbox: Sandbox, page: ReadInput, size: number): Promise<string | Content> {
  const { path } = page;
  const refuse = (reason: string) => new PerdureError("file-refused", `The PDF ${path} ${reason}.`);
  if (size > MAX_PDF_BYTES) throw refuse(`has ${size} bytes, and at most ${MAX_PDF_BYTES} are read. Split it`);
  const { data } = await sandbox.read(path, { length: MAX_PDF_BYTES });
  const { text, pages = 0 } = await (await import("../../files/text.ts")).readPdf(data);
  const isLong = pages > MAX_PDF_PAGES || size > MAX_IMAGE_BYTES || (text?.length ?? 0) > MAX_CHARACTERS;
  if (text && (isLong || (page.offset ?? 1) > 1)) {
    return (await listPage([text.split("\n")], page)).text;
  }
  if (isLong) throw refuse("has no text that can be read, and is too large to look at. Split it");
  return content(
    { type: "text", text: pages ? `${path}, ${pages} page${pages === 1 ? "" : "s"}` : path },
    { type: "file", mediaType: PDF, name: basename(path), data },
  );
}

async function readImage(sandbox: Sandbox, path: string, size: number, mediaType: string): Promise<Content> {
  const refuse = (reason: string) => new PerdureError("image-refused", `The image ${path} ${reason}.`);
  const remedy = "Make a smaller copy, and read that";
  if (size > MAX_IMAGE_BYTES) throw refuse(`has ${size} bytes, and a model takes ${MAX_IMAGE_BYTES}. ${remedy}`);
  const { data } = await sandbox.read(path, { length: MAX_IMAGE_BYTES });
  const { width, height } = await import("image-meta")
    .then(({ imageMeta }) => imageMeta(data))
    .catch(() => ({ width: 0, height: 0 }));
  if (!width || !height) throw refuse("is damaged: its size cannot be read");
  if (Math.max(width, height) > MAX_IMAGE_SIDE) {
    throw refuse(`is ${width}x${height}, and a model takes ${MAX_IMAGE_SIDE} pixels a side. ${remedy}`);
  }
  return content(
    { type: "text", text: `${path}, ${width}x${height}` },
    { type: "image", mediaType, data: data.toString("base64") },
  );
}
