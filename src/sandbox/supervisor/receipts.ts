import { closeSync, constants, fstatSync, openSync, readSync, rmSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { orUndefined } from "../../settings/paths.ts";
import { NO_OUTPUT, type Progress } from "../protocol/methods.ts";
import type { Ending } from "../sandbox.ts";

const HEAD_BYTES = 16_000;
const TAIL_BYTES = 32_000;
const MAX_ENDING_BYTES = 4096;
const FINAL_KINDS = ["exited", "timeout", "aborted", "limit"];

/** Each command has `NAME.sh`, its text; `NAME.log`, its output so far; and at its end `NAME.json`, how it ended. */
export class Receipts {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** Gives the command's script, and its log opened for writing. */
  begin(name: string, command: string): { script: string; log: number } {
    rmSync(this.#path(name, "json"), { recursive: true, force: true });
    this.#put(name, "sh", command);
    return { script: this.#path(name, "sh"), log: this.#create(name, "log") };
  }

  end(name: string, ending: Ending): void {
    try {
      this.#put(name, "json", JSON.stringify(ending));
    } catch {
      // The disk is full. A live owner still gets the ending, and to a later one the command reads as lost.
    }
  }

  save(name: string, text: Buffer): void {
    this.#put(name, "txt", text);
  }

  raw(name: string, from: number, length: number): { data: string; size: number } {
    const look = (file: number, size: number) => {
      return { data: slice(file, from, Math.max(Math.min(length, size - from), 0)).toString("base64"), size };
    };
    return this.#inspect(name, "log", look) ?? { data: "", size: 0 };
  }

  mask(name: string, ranges: [start: number, length: number][]): void {
    const overwrite = (file: number) => {
      for (const [start, length] of ranges) writeSync(file, "[redacted]".padEnd(length).slice(0, length), start);
    };
    this.#inspect(name, "log", overwrite, constants.O_WRONLY);
  }

  discard(name: string): void {
    rmSync(this.#path(name, "log"), { recursive: true, force: true });
  }

  /** Where a write in place keeps the file's old content. */
  copyPath(name: string): string {
    return this.#path(name, "before");
  }

  /** Without `ending`, the one on disk is given. */
  read(name: string, { from = 0, ending }: { from?: number; ending?: Ending }): Progress {
    const output = this.#inspect(name, "log", (file, size) => excerpt(file, Math.min(from, size), size));
    return { ending: ending ?? this.#ending(name), output: output ?? NO_OUTPUT };
  }

  #ending(name: string): Ending {
    try {
      const text = this.#inspect(name, "json", (file) => slice(file, 0, MAX_ENDING_BYTES).toString());
      const ending: Ending = JSON.parse(text ?? "");
      if (FINAL_KINDS.includes(ending.kind)) return ending;
    } catch {
      // It was never written, or was torn by the crash.
    }
    return { kind: "lost" };
  }

  #path(name: string, extension: string): string {
    return join(this.#folder, `${name}.${extension}`);
  }

  /** Commands can write to this folder, so whatever is already at the path is neither followed nor reused. */
  #create(name: string, extension: string): number {
    rmSync(this.#path(name, extension), { recursive: true, force: true });
    return openSync(this.#path(name, extension), "wx", 0o600);
  }

  #put(name: string, extension: string, text: string | Buffer): void {
    const file = this.#create(name, extension);
    try {
      writeFileSync(file, text);
    } finally {
      closeSync(file);
    }
  }

  #inspect<T>(
    name: string,
    extension: string,
    look: (file: number, size: number) => T,
    access = constants.O_RDONLY,
  ): T | undefined {
    const flags = access | constants.O_NOFOLLOW | constants.O_NONBLOCK;
    const file = orUndefined(() => openSync(this.#path(name, extension), flags));
    if (file === undefined) return undefined;
    try {
      const stats = fstatSync(file);
      return stats.isFile() ? look(file, stats.size) : undefined;
    } finally {
      closeSync(file);
    }
  }
}

function slice(file: number, position: number, length: number): Buffer {
  const buffer = Buffer.allocUnsafe(length);
  return buffer.subarray(0, readSync(file, buffer, 0, length, position));
}

/** The text from `from` to `bytes`, or its head and tail, cut between characters. */
function excerpt(file: number, from: number, bytes: number): Progress["output"] {
  if (bytes - from <= HEAD_BYTES + TAIL_BYTES) {
    return { head: slice(file, from, bytes - from).toString(), tail: "", omittedBytes: 0, bytes };
  }
  const head = slice(file, from, HEAD_BYTES + 1);
  const tail = slice(file, bytes - TAIL_BYTES, TAIL_BYTES);
  const continues = (byte = 0) => (byte & 0xc0) === 0x80;
  let headEnd = HEAD_BYTES;
  while (headEnd > HEAD_BYTES - 3 && continues(head[headEnd])) headEnd--;
  let tailStart = 0;
  while (tailStart < 3 && continues(tail[tailStart])) tailStart++;
  return {
    head: head.toString("utf8", 0, headEnd),
    tail: tail.toString("utf8", tailStart),
    omittedBytes: bytes - from - headEnd - (TAIL_BYTES - tailStart),
    bytes,
  };
}
