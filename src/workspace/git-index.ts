// Reads and writes git's index file, versions 2 and 3. No git command accepts entries with their stat data, and without
// that git rereads every file.

import { hash } from "node:crypto";
import type { Stats } from "node:fs";
import type { RawPath } from "./paths.ts";

/** A path, and where its entry starts in the index. */
export interface IndexEntry {
  path: RawPath;
  at: number;
}

const [HEADER, CTIME, MTIME, INODE, MODE, SIZE, BLOB, FLAGS, NAME] = [12, 0, 8, 20, 24, 36, 40, 60, 62];
const [EXTENDED, STAGE, MAX_NAME] = [0x4000, 0x3000, 0xfff];

const padded = (length: number) => (length + 8) & ~7;

export function parseIndex(index: Buffer): IndexEntry[] {
  const entries: IndexEntry[] = [];
  for (let left = index.readUInt32BE(8), at = HEADER; left > 0; left--) {
    const flags = index.readUInt16BE(at + FLAGS);
    const start = at + NAME + (flags & EXTENDED ? 2 : 0);
    const end = index.indexOf(0, start);
    if (end < 0) throw new RangeError("The index is cut short.");
    entries.push({ path: index.toString("latin1", start, end), at });
    at += padded(end - at);
  }
  return entries;
}

/** Version 4 compresses its paths. */
export const isSupportedIndex = (index: Buffer) => index.readUInt32BE(4) <= 3;

/** Not a link, a submodule or a conflict, nor a file that is yet to be added or is not checked out. */
export const isPlainFile = (index: Buffer, { at }: IndexEntry) =>
  index.readUInt32BE(at + MODE) >> 12 === 0o10 && !(index.readUInt16BE(at + FLAGS) & (EXTENDED | STAGE));

export const blobOf = (index: Buffer, { at }: IndexEntry) => index.toString("hex", at + BLOB, at + FLAGS);

export const sizeOf = (index: Buffer, { at }: IndexEntry) => index.readUInt32BE(at + SIZE);

/** Whether the file is untouched since git read it. Git itself would compare only whole seconds. */
export function isUntouched(index: Buffer, entry: IndexEntry, stat: Stats): boolean {
  const field = (offset: number) => index.readUInt32BE(entry.at + offset);
  const isAt = (time: number, offset: number) =>
    Math.abs(field(offset) * 1000 + field(offset + 4) / 1e6 - time) < 0.001;
  const isSame = stat.isFile() && field(INODE) === stat.ino % 2 ** 32 && field(SIZE) === stat.size;
  const sameMode = (field(MODE) & 0o100) === (stat.mode & 0o100);
  return isSame && sameMode && isAt(stat.ctimeMs, CTIME) && isAt(stat.mtimeMs, MTIME);
}

/** A new index of these entries, which must be in order. Their paths may have lost a common prefix. */
export function buildIndex(source: Buffer, entries: readonly IndexEntry[]): Buffer {
  const index = Buffer.alloc(entries.reduce((sum, { path }) => sum + padded(NAME + path.length), HEADER));
  index.write("DIRC");
  index.writeUInt32BE(2, 4);
  let next = index.writeUInt32BE(entries.length, 8);
  for (const { path, at } of entries) {
    source.copy(index, next, at, at + FLAGS);
    index.writeUInt16BE(Math.min(path.length, MAX_NAME), next + FLAGS);
    index.write(path, next + NAME, "latin1");
    next += padded(NAME + path.length);
  }
  return Buffer.concat([index, hash("sha1", index, "buffer")]);
}
