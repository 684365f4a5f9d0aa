import { truncateToWidth, visibleWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";
import { messageOf } from "../../../core/errors.ts";
import { pluralise } from "../../format.ts";
import { excerpt, printable } from "../../output.ts";
import { cyan, dim, green, plain, red, type Style } from "./theme.ts";

export interface Page {
  width: number;
  /** Whether long output and reasoning are shown whole. */
  unfolded: boolean;
}

/** Something on the screen. It is asked for its lines again whenever the page changes. */
export type Block = (page: Page) => readonly string[];

/** Below this width, lines are simply wrapped. */
const MIN_WIDTH = 16;

/** A block's lines, none wider than the page. A log that cannot be drawn must never keep its session from opening. */
export function fitted(block: Block, page: Page): string[] {
  const fit = (line: string) =>
    visibleWidth(line) > page.width ? wrapTextWithAnsi(line, Math.max(2, page.width)) : line;
  try {
    return block({ ...page, width: Math.max(MIN_WIDTH, page.width) }).flatMap(fit);
  } catch (error) {
    return ["", `! This cannot be shown here: ${excerpt(messageOf(error))}. To read it, run: perdure log`].flatMap(fit);
  }
}

/** Escapes untrusted text for the terminal. */
export const safe = (text: string) => printable(text).replaceAll("\t", "    ");

/** One line, cut to fit. */
export function clip(line: string, width: number): string {
  return truncateToWidth(line.slice(0, width * 8), Math.max(1, width), "…");
}

/** Puts a mark before the first line, and as much space before the others. */
export function hangingIndent(mark: string, lines: readonly string[]): string[] {
  const space = " ".repeat(visibleWidth(mark));
  return lines.map((line, index) => (index === 0 ? mark : space) + line);
}

/** Wraps safe text at its spaces, under a mark. */
export function paragraph(text: string, width: number, mark = "", style: Style = plain): string[] {
  return hangingIndent(mark, wrapTextWithAnsi(text, Math.max(2, width - visibleWidth(mark))).map(style));
}

/** Wraps a safe line at the edge, and so keeps every space. */
export function breakAt(line: string, width: number): string[] {
  const rows: string[] = [];
  let row = "";
  let used = 0;
  for (const [character] of line.matchAll(/\P{M}\p{M}*|\p{M}+/gu)) {
    const size = visibleWidth(character);
    if (row && used + size > width) {
      rows.push(row);
      row = "";
      used = 0;
    }
    row += character;
    used += size;
  }
  return [...rows, row];
}

/** Escapes invisible characters and false spaces, and collapses padding that could push text out of sight. */
export function showInvisibles(text: string): string {
  const escaped = (character: string) => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  return safe(text.replaceAll("\r", "\\r"))
    .replace(/[\p{Cf}\p{Default_Ignorable_Code_Point}\u2800]|[^\P{Zs} ]/gu, escaped)
    .replace(/ {41,}/g, (spaces) => `⟨${spaces.length} spaces⟩`)
    .replace(/\n(?: *\n){3,}/g, (blank) => `\n⟨${blank.split("\n").length - 2} blank lines⟩\n`);
}

export const diffStyle = (line: string): Style => ({ "+": green, "-": red, "@": cyan })[line[0] ?? ""] ?? plain;

interface Folding {
  /** How many lines are shown while folded. */
  keep: number;
  from?: "start" | "end";
  style?(line: string): Style;
}

/** Lines of untrusted text: a few of them cut to fit, or when unfolded, all of them whole. */
export function folded(text: string, page: Page, { keep, from = "start", style = () => dim }: Folding): string[] {
  const lines = text.trimEnd().split(/\r?\n/);
  if (page.unfolded) return lines.flatMap((line) => breakAt(safe(line), page.width).map(style(line)));
  const hidden = lines.length > keep + 1 ? lines.length - keep : 0;
  const kept = from === "end" ? lines.slice(hidden) : lines.slice(0, lines.length - hidden);
  const shown = kept.map((line) => style(line)(clip(safe(line.slice(0, page.width * 8)), page.width)));
  const more = hidden ? [dim(clip(`… ${pluralise(hidden, "more line")} (ctrl+o)`, page.width))] : [];
  return from === "end" ? [...more, ...shown] : [...shown, ...more];
}
