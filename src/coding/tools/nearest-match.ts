import { numbered } from "./listing.ts";

// These bound the search, so that a failed edit of a huge file is still answered at once.
const COMPARED_LINES = 12;
const COMPARED_COLUMNS = 120;
const SEARCHED_LINES = 30_000;

const SHOWN_LINES = 40;
const MIN_SIMILARITY = 0.4;

/** A hint for when `old_string` is not found: the most similar lines, and how they differ if that is known. */
export function nearestMatch(file: string, wanted: string): string {
  if (!file.includes("\n") && file.includes("\r") && wanted.includes("\n")) {
    return "The file's lines end in a lone carriage return. Edit one line at a time, or convert it with tr.";
  }
  const lines = file.split(/\r?\n/, SEARCHED_LINES);
  const sought = wanted.replace(/^\s*\n|\n\s*$/g, "").split(/\r?\n/);
  const start = likeliestStart(lines, sought.slice(0, COMPARED_LINES).map(bigramsOf));
  if (start === undefined) return "Nothing in the file is like it. Read the file again.";
  const found = lines.slice(start, start + sought.length);
  const shown = found.slice(0, SHOWN_LINES).map((line, index) => numbered(start + index + 1, line));
  return `${difference(found.join("\n"), sought.join("\n"))}The nearest match is:\n${shown.join("\n")}`;
}

function likeliestStart(lines: string[], sought: Set<string>[]): number | undefined {
  const scores = new Float32Array(lines.length);
  for (const [index, line] of lines.entries()) {
    const bigrams = bigramsOf(line);
    for (const [offset, other] of sought.slice(0, index + 1).entries()) {
      scores[index - offset] = (scores[index - offset] ?? 0) + similarity(bigrams, other);
    }
  }
  const best = scores.reduce((most, score) => Math.max(most, score), 0);
  return best >= MIN_SIMILARITY * sought.length ? scores.indexOf(best) : undefined;
}

function bigramsOf(line: string): Set<string> {
  const text = ` ${line.trim().slice(0, COMPARED_COLUMNS).normalize().toLowerCase()} `;
  return new Set(Array.from({ length: text.length - 1 }, (_, index) => text.slice(index, index + 2)));
}

/** Between Dice's coefficient and the share of `sought` that is there, since the text may be only part of a line. */
function similarity(line: Set<string>, sought: Set<string>): number {
  let shared = 0;
  for (const pair of sought) if (line.has(pair)) shared++;
  return shared / (line.size + sought.size) + shared / sought.size / 2;
}

function difference(found: string, sought: string): string {
  const squeezed = (text: string) => text.replace(/\s+/g, "");
  if (found.includes("\uFFFD")) {
    return "The file has bytes that are not UTF-8, shown as \uFFFD, which no text matches: edit on either side of them. ";
  }
  if (/^\s*\d+\t/.test(sought)) return "Leave out the line numbers that read adds. ";
  const isFound = (form: (text: string) => string) => form(found).includes(form(sought));
  if (isFound((text) => text.normalize()))
    return "Only the Unicode form of its accents differs: edit on either side of them. ";
  if (isFound(squeezed)) return "Only white space differs. ";
  return isFound((text) => text.toLowerCase()) ? "Only letter case differs. " : "";
}
