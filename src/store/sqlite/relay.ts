// Relays deltas to a viewer in another process. The viewer creates a file beside the owner's lock, and the owner appends
// to it. So nothing is written while nobody watches, and nothing outlasts the step.

import { appendFileSync, closeSync, constants, fstatSync, openSync, readFileSync, rmSync, statSync } from "node:fs";
import type { LiveOutput } from "../live-output.ts";
import type { Hint } from "../store.ts";

/** A larger file is removed, since its viewer may be dead. A live viewer creates it again. */
const MAX_BYTES = 4_000_000;

/** The owner's side. */
export class RelayWriter {
  readonly #path: string;
  /** How much of each stream the file has. */
  readonly #sent = new Map<string, number>();

  constructor(path: string) {
    this.#path = path;
  }

  write(live: LiveOutput): void {
    const size = statSync(this.#path, { throwIfNoEntry: false })?.size;
    if (size === undefined) return;
    if (size > MAX_BYTES) return this.close();
    if (size === 0) this.#sent.clear();
    let lines = "";
    for (const delta of live.soFar()) {
      const sent = this.#sent.get(delta.stream);
      const [at, end] = [Math.max(delta.at, sent ?? 0), delta.at + delta.text.length];
      if (sent !== end) lines += `${JSON.stringify({ ...delta, at, text: delta.text.slice(at - delta.at) })}\n`;
      this.#sent.set(delta.stream, end);
    }
    if (lines) appendFileSync(this.#path, lines, { flag: constants.O_WRONLY | constants.O_APPEND } as object);
  }

  close(): void {
    try {
      rmSync(this.#path, { force: true });
    } catch {
      // It is removed along with its owner's lock.
    }
  }
}

/** A viewer's side. */
export class RelayReader {
  readonly #listener: (hint: Hint) => void;
  #open?: { path: string; file: number; rest: Buffer };

  constructor(listener: (hint: Hint) => void) {
    this.#listener = listener;
  }

  /** `path` is absent while no other process has the session. */
  read(path: string | undefined): void {
    if (this.#open && (this.#open.path !== path || fstatSync(this.#open.file).nlink === 0)) this.close();
    if (!path) return;
    this.#open ??= { path, file: openSync(path, "a+", 0o600), rest: Buffer.alloc(0) };
    const bytes = Buffer.concat([this.#open.rest, readFileSync(this.#open.file)]);
    const end = bytes.lastIndexOf("\n") + 1;
    this.#open.rest = bytes.subarray(end);
    for (const line of bytes.toString("utf8", 0, end).split("\n")) if (line) this.#listener(JSON.parse(line));
  }

  close(): void {
    if (!this.#open) return;
    const { file, path } = this.#open;
    this.#open = undefined;
    const { nlink } = fstatSync(file);
    closeSync(file);
    if (nlink > 0) rmSync(path, { force: true });
  }
}
