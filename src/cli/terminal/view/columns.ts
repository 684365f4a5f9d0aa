import { visibleWidth } from "@earendil-works/pi-tui";
import { type Block, clip, diffStyle, safe } from "./layout.ts";
import { bold, dim } from "./theme.ts";

const NARROWEST = 30;
const MAX_LINES = 60;
const RULE = " │ ";

/** Diffs under their titles, as many side by side as fit. */
export const sideBySide =
  (columns: { title?: unknown; diff?: unknown }[]): Block =>
  ({ width }) => {
    const perRow = Math.max(1, Math.min(columns.length, Math.floor(width / NARROWEST)));
    const columnWidth = Math.floor((width - 2 - RULE.length * (perRow - 1)) / perRow);
    const cells = columns.map((column) => linesOf(Object(column), columnWidth));
    const lines: string[] = [];
    for (let first = 0; first < cells.length; first += perRow) {
      const row = cells.slice(first, first + perRow);
      for (let at = 0; row.some((cell) => at < cell.length); at++) {
        const padded = row.map(
          ({ [at]: line = "" }) => line + " ".repeat(Math.max(0, columnWidth - visibleWidth(line))),
        );
        lines.push(`  ${padded.join(dim(RULE))}`.trimEnd());
      }
      lines.push("");
    }
    return lines;
  };

function linesOf({ title = "", diff = "" }, columnWidth: number): string[] {
  const changed = safe(String(diff))
    .trimEnd()
    .split("\n")
    .filter((line) => !/^(index |--- |\+\+\+ |new file |deleted file )/.test(line))
    .map((line) => line.replace(/^diff --git a\/.* b\//, ""));
  return [
    ...safe(String(title))
      .split(" · ")
      .map((line, at) => (at ? dim : bold)(clip(line, columnWidth))),
    "",
    ...changed.slice(0, MAX_LINES).map((line) => diffStyle(line)(clip(line, columnWidth))),
    ...(changed.length > MAX_LINES ? [dim(`and ${changed.length - MAX_LINES} more lines`)] : []),
  ];
}
