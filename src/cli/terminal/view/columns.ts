import { visibleWidth } from "@earendil-works/pi-tui";
import { type Block, clip, diffStyle, safe } from "./layout.ts";
import { bold, dim } from "./theme.ts";

const NARROWEST = 30;
const MAX_LINES = 60;
const RULE = " │ ";

/** Diffs under their titles, as many abreast as fit. */
export const sideBySide =
  (columns: { title?: unknown; diff?: unknown }[]): Block =>
  ({ width }) => {
    const abreast = Math.max(1, Math.min(columns.length, Math.floor(width / NARROWEST)));
    const room = Math.floor((width - 2 - RULE.length * (abreast - 1)) / abreast);
    const cells = columns.map((column) => linesOf(Object(column), room));
    const lines: string[] = [];
    for (let first = 0; first < cells.length; first += abreast) {
      const row = cells.slice(first, first + abreast);
      for (let at = 0; row.some((cell) => at < cell.length); at++) {
        const padded = row.map(({ [at]: line = "" }) => line + " ".repeat(Math.max(0, room - visibleWidth(line))));
        lines.push(`  ${padded.join(dim(RULE))}`.trimEnd());
      }
      lines.push("");
    }
    return lines;
  };

function linesOf({ title = "", diff = "" }, room: number): string[] {
  const changed = safe(String(diff))
    .trimEnd()
    .split("\n")
    .filter((line) => !/^(index |--- |\+\+\+ |new file |deleted file )/.test(line))
    .map((line) => line.replace(/^diff --git a\/.* b\//, ""));
  return [
    ...safe(String(title))
      .split(" · ")
      .map((line, at) => (at ? dim : bold)(clip(line, room))),
    "",
    ...changed.slice(0, MAX_LINES).map((line) => diffStyle(line)(clip(line, room))),
    ...(changed.length > MAX_LINES ? [dim(`and ${changed.length - MAX_LINES} more lines`)] : []),
  ];
}
