import type { PerdureError } from "../../index.ts";
import { isBinary, OR_ENCODED } from "./listing.ts";
import { nearestMatch } from "./nearest-match.ts";
import { refusal } from "./placeholders.ts";

export interface TextEdit {
  old_string: string;
  new_string: string;
  replace_all?: boolean;
}

const MAX_LINES_NAMED = 10;

/** One character for each byte, so that string functions work on a file of any encoding and change none of it. */
const bytesOf = (text: string) => Buffer.from(text).toString("latin1");
const withLineFeeds = (text: string) => text.replaceAll("\r\n", "\n");

/** Replaces text in a file, and keeps every other byte. A line feed matches, and becomes, the file's line end. */
export function replace(file: Buffer, edit: TextEdit): { bytes: Buffer; count: number } {
  if (!edit.old_string) throw refusal("old_string is empty. To make a file or replace all of it, use write.");
  if (edit.old_string === edit.new_string) throw refusal("old_string and new_string are the same.");
  const raw = file.toString("latin1");
  // If `old_string` has carriage returns and matches exactly, line ends are not converted.
  const literal = edit.old_string.includes("\r") && raw.includes(bytesOf(edit.old_string));
  const plain = literal ? (text: string) => text : withLineFeeds;
  const [source, old, next] = [plain(raw), plain(bytesOf(edit.old_string)), plain(bytesOf(edit.new_string))];

  const starts = occurrences(source, old, edit.replace_all ? old.length : 1);
  // A lone character would match half of one in UTF-16, and the edit would garble the rest.
  if ((!starts.length || old.length === 1) && isBinary(file)) throw refusal(`the file is binary, ${OR_ENCODED}.`);
  if (!starts.length) throw refusal(`old_string was not found. ${nearestMatch(file.toString(), edit.old_string)}`);
  if (starts.length > 1 && !edit.replace_all) throw ambiguity(source, starts);

  // What both strings begin and end with is left as it is, line ends included.
  const { head, tail } = sharedEnds(old, next);
  const inserted = next.slice(head, next.length - tail);
  const offsetOf = literal ? (index: number) => index : rawOffsets(raw);
  let result = "";
  let copied = 0;
  for (const start of starts) {
    const from = offsetOf(start + head);
    const convert = !literal && inserted.includes("\n");
    result += raw.slice(copied, from) + (convert ? inserted.replaceAll("\n", lineEndAt(raw, from)) : inserted);
    copied = offsetOf(start + old.length - tail);
  }
  return { bytes: Buffer.from(result + raw.slice(copied), "latin1"), count: starts.length };
}

function occurrences(source: string, wanted: string, stride: number): number[] {
  const starts: number[] = [];
  for (let at = source.indexOf(wanted); at >= 0; at = source.indexOf(wanted, at + stride)) starts.push(at);
  return starts;
}

function sharedEnds(a: string, b: string): { head: number; tail: number } {
  const most = Math.min(a.length, b.length);
  let head = 0;
  while (head < most && a[head] === b[head]) head++;
  let tail = 0;
  while (head + tail < most && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  return { head, tail };
}

/** Maps rising offsets in the text with plain line feeds to offsets in `raw`. */
function rawOffsets(raw: string): (index: number) => number {
  let skipped = 0;
  let pair = raw.indexOf("\r\n");
  return (index) => {
    for (; pair >= 0 && pair - skipped < index; pair = raw.indexOf("\r\n", pair + 2)) skipped++;
    return index + skipped;
  };
}

/** The end of the line at `offset`, or of the one before if it has none. */
function lineEndAt(raw: string, offset: number): string {
  const following = raw.indexOf("\n", offset);
  return raw[(following >= 0 ? following : raw.lastIndexOf("\n")) - 1] === "\r" ? "\r\n" : "\n";
}

function ambiguity(source: string, starts: number[]): PerdureError {
  const lines = new Set(starts.slice(0, MAX_LINES_NAMED).map((start) => source.slice(0, start).split("\n").length));
  const where = `line ${[...lines].join(", ")}${starts.length > MAX_LINES_NAMED ? ", ..." : ""}`;
  return refusal(
    `old_string occurs ${starts.length} times (${where}). Add the lines around the one that you mean, or set replace_all.`,
  );
}
