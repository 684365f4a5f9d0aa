// A file's text is read once, as the file is logged.

import { isUtf8 } from "node:buffer";
import { Worker } from "node:worker_threads";
import { type FilePart, type Part, PDF } from "../core/content.ts";

/** An untrusted PDF can take unbounded time and memory. At a limit, the text read so far is kept. */
const PDF_LIMITS = { characters: 2_000_000, milliseconds: 30_000, megabytes: 1024 };

/** The parts, each file with its text where it has any. */
export async function withText(parts: readonly Part[]): Promise<Part[]> {
  const read: Part[] = [];
  for (const part of parts) read.push(part.type === "file" ? await fileWithText(part) : part);
  return read;
}

async function fileWithText(file: FilePart): Promise<FilePart> {
  const bytes = Buffer.from(file.data, "base64");
  const isPdf = file.mediaType === PDF || bytes.toString("latin1", 0, 5) === "%PDF-";
  if (isPdf) return { ...file, mediaType: PDF, ...(await readPdf(bytes)) };
  const text = decode(bytes, file.mediaType)?.replaceAll("\r\n", "\n");
  return text === undefined ? file : { ...file, text };
}

/** Spreadsheets save CSV as UTF-16 or Windows-1252 as often as not. */
function decode(bytes: Buffer, mediaType: string): string | undefined {
  const marked = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)];
  const isText = /^text\/|csv|json|xml$|ms-excel/.test(mediaType);
  if (marked && isText) return new TextDecoder(marked).decode(bytes);
  if (bytes.includes(0)) return undefined;
  if (isUtf8(bytes)) return new TextDecoder().decode(bytes);
  // Without `stream`, some versions of Node take this encoding for Latin-1.
  return isText ? new TextDecoder("windows-1252").decode(bytes, { stream: true }) : undefined;
}

/** PDFs are read one at a time, which bounds the cost of a burst of uploads. */
let queue: Promise<unknown> = Promise.resolve();

/** Returns no fields for a damaged or encrypted PDF. A scan has pages but no text. */
export async function readPdf(bytes: Uint8Array): Promise<Pick<FilePart, "text" | "pages">> {
  const { default: program } = await import("#built/pdf");
  const reading = queue.then(() => pagesOf(program, bytes));
  queue = reading.catch(() => {});
  const { count, pages } = await reading;
  if (!count) return {};
  if (!pages.some(Boolean)) return { pages: count };
  const marked = count > 1 ? pages.map((page, index) => `[Page ${index + 1}]\n${page}`) : pages;
  if (pages.length < count) marked.push(`[Only ${pages.length} of its ${count} pages could be read.]`);
  return { text: marked.join("\n\n").toWellFormed(), pages: count };
}

function pagesOf(program: string, bytes: Uint8Array): Promise<{ count: number; pages: string[] }> {
  const read = { count: 0, pages: [] as string[] };
  let charactersLeft = PDF_LIMITS.characters;
  const [startedAt, initialMemory] = [performance.now(), process.memoryUsage.rss()];
  const workerData = new Uint8Array(bytes);
  const worker = new Worker(program, { eval: true, workerData, env: {}, execArgv: [], stdout: true, stderr: true });
  // A worker's resource limits do not count buffers, which is where a compressed stream expands.
  const watch = setInterval(() => {
    const grown = (process.memoryUsage.rss() - initialMemory) / 2 ** 20;
    if (grown > PDF_LIMITS.megabytes || performance.now() - startedAt > PDF_LIMITS.milliseconds)
      void worker.terminate();
  }, 100);
  worker.on("message", (message: number | string) => {
    if (typeof message === "number") read.count = message;
    else if (charactersLeft > 0) {
      read.pages.push(
        message.length > charactersLeft ? `${message.slice(0, charactersLeft)}\n[The rest was not read.]` : message,
      );
      charactersLeft -= message.length;
    } else void worker.terminate();
  });
  worker.on("error", () => {});
  return new Promise((resolve) =>
    worker.on("exit", () => {
      clearInterval(watch);
      resolve(read);
    }),
  );
}
