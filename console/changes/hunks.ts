// From the text of a diff to the lines and rows that are drawn. It is pure.

export interface Line {
  kind: "same" | "added" | "removed";
  text: string;
  /** Its numbers before and after the change. A line that came or went has only one. */
  before?: number;
  after?: number;
  /** It ends the file, with no line break. */
  unended?: true;
  /** Where it differs from the line that it replaces, or that replaces it. */
  differs?: [start: number, end: number];
}

export interface Hunk {
  heading: string;
  lines: Line[];
}

/** A longer line is minified code or data, and gets no colours. */
export const LONG_LINE = 1000;

const KINDS: Record<string, Line["kind"]> = { " ": "same", "+": "added", "-": "removed" };

/** Reads at most `limit` lines, and says how many are `left`. The text may be cut short anywhere. */
export function parseHunks(text: string, limit: number): { hunks: Hunk[]; left: number } {
  const hunks: Hunk[] = [];
  const rows = text.replace(/\n$/, "").split("\n");
  let [before, after] = [0, 0];
  for (const row of rows.slice(0, limit)) {
    const start = /^@@ -(\d+)\S* \+(\d+)/.exec(row);
    const kind = KINDS[row[0] ?? ""];
    const lines = hunks.at(-1)?.lines ?? [];
    if (start) {
      [before, after] = [Number(start[1]), Number(start[2])];
      hunks.push({ heading: row, lines: [] });
    } else if (kind) {
      const numbers = {
        before: kind === "added" ? undefined : before++,
        after: kind === "removed" ? undefined : after++,
      };
      lines.push({ kind, text: row.slice(1), ...numbers });
    } else if (row.startsWith("\\")) Object.assign(lines.at(-1) ?? {}, { unended: true });
  }
  for (const { lines } of hunks) for (const [old, current] of sideBySide(lines)) markDifference(old, current);
  return { hunks, left: Math.max(0, rows.length - limit) };
}

/** Each run of removed lines stands beside the added lines that follow it. */
export function sideBySide(lines: Line[]): [before?: Line, after?: Line][] {
  const rows: [Line?, Line?][] = [];
  let unpaired = 0;
  for (const line of lines) {
    if (line.kind === "removed") rows.push([line]);
    else if (line.kind === "same") unpaired = rows.push([line, line]);
    else rows[unpaired] = [rows[unpaired++]?.[0], line];
  }
  return rows;
}

/** Marks the words between what two lines begin and end with alike, unless that is nearly all of them. */
function markDifference(old?: Line, current?: Line): void {
  if (!old || !current || old === current || old.text.length + current.text.length > LONG_LINE) return;
  const [one = [], other = []] = [old, current].map(({ text }): string[] => text.match(/\w+|./gsu) ?? []);
  let [start, end] = [0, 0];
  for (; one.length && one.at(-1) === other.at(-1); other.pop()) end += one.pop()?.length ?? 0;
  for (const [at, word] of one.entries()) {
    if (word !== other[at]) break;
    start += word.length;
  }
  if (start + end < old.text.length / 4) return;
  for (const line of [old, current]) line.differs = [start, line.text.length - end];
}

/** The files of a whole patch, as git writes one. */
export function splitPatch(patch: string): { path: string; text: string }[] {
  return patch
    .split(/^diff --git /m)
    .slice(1)
    .map((part) => ({ path: / "?b\/(.*?)"?\n/.exec(part)?.[1] ?? "", text: /^@@ .*/ms.exec(part)?.[0] ?? "" }));
}
