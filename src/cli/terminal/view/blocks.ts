// The blocks of the transcript, apart from calls. Each takes raw text, and escapes it.

import type { Markdown } from "@earendil-works/pi-tui";
import { pluralise } from "../../format.ts";
import { excerpt } from "../../output.ts";
import { type Block, breakAt, clip, diffStyle, folded, hangingIndent, paragraph, safe } from "./layout.ts";
import { bold, cyan, dim, italic, plain, red, type Style, yellow } from "./theme.ts";

const MESSAGE_LINES = 20;

export const userMessage =
  (text: string): Block =>
  ({ width, unfolded }) => {
    const lines = text.split("\n");
    const shown = unfolded ? text : lines.slice(0, MESSAGE_LINES).join("\n").slice(0, 4000);
    const more = shown === text ? [] : [dim(clip(`  … ${pluralise(lines.length, "line")} in all (ctrl+o)`, width))];
    return ["", ...paragraph(safe(shown), width, cyan("❯ "), bold), ...more];
  };

/** A reply that is still arriving passes the same `view` each time, which keeps the layout of its earlier parts. */
export const reply =
  (text: string, view: Markdown): Block =>
  ({ width }) => {
    if (!text.trim()) return [];
    view.setText(safe(text.trim()));
    return ["", ...hangingIndent("• ", view.render(width - 2)).map((line) => line.trimEnd())];
  };

export const reasoning =
  (text: string): Block =>
  ({ width, unfolded }) => {
    if (!text.trim()) return [];
    if (unfolded) return ["", ...paragraph(safe(text.trim()), width, dim("∴ "), (line) => dim(italic(line)))];
    return ["", dim(`${clip(`∴ ${excerpt(text, 200)}`, width - 9)} (ctrl+o)`)];
  };

const noticeBlock =
  (mark: string, style: Style) =>
  (text: string): Block =>
  ({ width }) => ["", ...paragraph(safe(text), width, style(mark), style)];

export const note = noticeBlock("  ", dim);
export const warning = noticeBlock("! ", yellow);
export const errorBlock = noticeBlock("✗ ", red);

/** Text whose columns matter, such as a table. */
export const listing =
  (text: string, style: (line: string) => Style = () => plain): Block =>
  ({ width }) => {
    const lines = safe(text).trimEnd().split("\n");
    return ["", ...lines.flatMap((line) => hangingIndent("  ", breakAt(line, width - 2).map(style(line))))];
  };

export const patch =
  (text: string): Block =>
  ({ width }) => [
    "",
    ...hangingIndent("  ", folded(text, { width: width - 2, unfolded: true }, { keep: 0, style: diffStyle })),
  ];

/** Names beside their meanings, or above them where the screen is narrow. */
export const definitionList =
  (rows: (readonly [string, string])[]): Block =>
  ({ width }) => {
    const column = Math.max(...rows.map(([name]) => name.length)) + 2;
    const linesOf = ([name, meaning]: readonly [string, string]) =>
      column > width / 2
        ? [...paragraph(safe(name), width, "  ", cyan), ...paragraph(safe(meaning), width, "    ")]
        : paragraph(safe(meaning), width, `  ${cyan(safe(name).padEnd(column))}`);
    return ["", ...rows.flatMap(linesOf)];
  };

export const banner =
  (title: string, facts: string): Block =>
  ({ width }) => ["", ...paragraph(`${bold(safe(title))} ${dim(safe(facts))}`, width, cyan("◆ "))];
