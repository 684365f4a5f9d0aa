// To git, a hidden file looks changed or deleted, so `git add -A` would fail or commit its removal. In the sandbox's copy
// of the index such entries have the skip-worktree flag. The format is in gitformat-index(5).

import { createHash } from "node:crypto";

const HEADER_BYTES = 12;
const STAT_BYTES = 40;
const EXTENDED = 0x4000;
const SKIP_WORKTREE = 0x4000;
/** These hold offsets of entries, and git does without them. */
const OFFSET_TABLES = ["EOIE", "IEOT"];

/** Sets or clears the flag of the entries that `chosen` picks. Gives the new index, and the names that it changed. */
export function withSkipWorktree(
  index: Buffer,
  algorithm: "sha1" | "sha256",
  skip: boolean,
  chosen: (name: string) => boolean,
): { index: Buffer; changed: string[] } {
  const hashBytes = algorithm === "sha1" ? 20 : 32;
  const version = index.readUInt32BE(4);
  const header = Buffer.from(index.subarray(0, HEADER_BYTES));
  header.writeUInt32BE(Math.max(version, 3), 4);
  const parts: Buffer[] = [header];
  const changed: string[] = [];
  let at = HEADER_BYTES;
  let name: Buffer = Buffer.alloc(0);
  // Version 4 has no padding, and gives a name as the number of bytes to drop from the last, then those to add.
  const padded = (bytes: number) => (version === 4 ? bytes + 1 : (bytes + 8) & ~7);
  for (let left = index.readUInt32BE(8); left > 0; left--) {
    const flagsAt = at + STAT_BYTES + hashBytes;
    const flags = index.readUInt16BE(flagsAt);
    const extended = flags & EXTENDED ? index.readUInt16BE(flagsAt + 2) : 0;
    const nameAt = flagsAt + (flags & EXTENDED ? 4 : 2);
    const [dropped, textAt] = version === 4 ? varint(index, nameAt) : [name.length, nameAt];
    const nameEnd = index.indexOf(0, textAt);
    if (nameEnd < 0) throw new Error("the index is damaged");
    const text = index.subarray(textAt, nameEnd);
    name = dropped === name.length ? text : Buffer.concat([name.subarray(0, name.length - dropped), text]);
    const end = at + padded(nameEnd - at);
    if (Boolean(extended & SKIP_WORKTREE) !== skip && chosen(name.toString())) {
      const wanted = extended ^ SKIP_WORKTREE;
      const words = Buffer.alloc(wanted ? 4 : 2);
      words.writeUInt16BE(wanted ? flags | EXTENDED : flags & ~EXTENDED);
      if (wanted) words.writeUInt16BE(wanted, 2);
      const entry = [index.subarray(at, flagsAt), words, index.subarray(nameAt, nameEnd)];
      parts.push(Buffer.concat(entry, padded(entry.reduce((sum, { length }) => sum + length, 0))));
      changed.push(name.toString());
    } else parts.push(index.subarray(at, end));
    at = end;
  }
  if (changed.length === 0) return { index, changed };
  while (at < index.length - hashBytes) {
    const end = at + 8 + index.readUInt32BE(at + 4);
    if (!OFFSET_TABLES.includes(index.toString("latin1", at, at + 4))) parts.push(index.subarray(at, end));
    at = end;
  }
  const body = Buffer.concat(parts);
  return { index: Buffer.concat([body, createHash(algorithm).update(body).digest()]), changed };
}

function varint(bytes: Buffer, start: number): [value: number, end: number] {
  let value = -1;
  for (let at = start; ; at++) {
    const byte = bytes.readUInt8(at);
    value = (value + 1) * 128 + (byte & 127);
    if (byte < 128) return [value, at + 1];
  }
}
