// The input history, one JSON string a line. It is a convenience, so file errors are ignored.

import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { perdureHome } from "../../settings/home.ts";

const KEPT = 1000;
const MAX_LENGTH = 4000;

const file = () => join(perdureHome(), "history.jsonl");

/** Oldest first. */
export function readHistory(): string[] {
  try {
    const lines = readFileSync(file(), "utf8").split("\n").slice(0, -1);
    if (lines.length > 2 * KEPT) writeFileSync(file(), `${lines.slice(-KEPT).join("\n")}\n`);
    return lines.slice(-KEPT).flatMap(entryOf);
  } catch {
    return [];
  }
}

export function addHistory(text: string): void {
  try {
    mkdirSync(perdureHome(), { recursive: true, mode: 0o700 });
    if (text.length <= MAX_LENGTH) appendFileSync(file(), `${JSON.stringify(text)}\n`, { mode: 0o600 });
  } catch {
    // It is still in the editor's own history.
  }
}

function entryOf(line: string): string[] {
  try {
    return [String(JSON.parse(line))];
  } catch {
    return [];
  }
}
