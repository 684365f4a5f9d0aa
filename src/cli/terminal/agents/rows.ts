import { visibleWidth } from "@earendil-works/pi-tui";
import type { SessionSummary } from "../../../host/overview.ts";
import { pluralise } from "../../format.ts";
import { cellsOf, type DisplayState } from "../../overview.ts";
import { clip } from "../view/layout.ts";
import { bold, cyan, dim, green, plain, red, type Style, yellow } from "../view/theme.ts";

/** Below this, the task and the folder take a line of their own. */
const WIDE = 80;

const MARKS: Record<DisplayState, [string, Style]> = {
  "needs you": ["?", yellow],
  stuck: ["!", red],
  running: ["●", green],
  paused: ["‖", yellow],
  waiting: ["◌", dim],
  failed: ["✗", red],
  idle: ["○", dim],
};

export const rowHeight = (width: number) => (width < WIDE ? 3 : 2);

/** One session: its name and state, its task and folder, and below those what it last did or now needs. */
export function rowLines(summary: SessionSummary, width: number, isSelected: boolean): string[] {
  const { name, state, task, folder, action, time, cost } = cellsOf(summary);
  const [mark, style] = MARKS[state];
  const head = `${isSelected ? cyan("❯") : " "} ${style(mark)} ${isSelected ? cyan(bold(name)) : bold(name)}`;
  const subagents = summary.subagents ? dim(`${pluralise(summary.subagents.length, "subagent")} · `) : "";
  const last = `    ${subagents}${(style === yellow || style === red ? style : plain)(action)}`;
  const location = dim(truncateStart(folder, Math.floor(width / 3)));
  if (width >= WIDE) {
    const facts = `${style(state)} ${time.padStart(4)} ${cost.padStart(8)}`;
    return [spaceBetween(`${head}  ${dim(task)}`, facts, width), spaceBetween(last, location, width)];
  }
  return [
    spaceBetween(head, `${style(state)} ${time}`, width),
    spaceBetween(`    ${dim(task)}`, `${location} ${cost}`, width),
    clip(last, width),
  ];
}

/** A line for each of a session's subagents, with theirs below them. */
export function treeLines({ subagents = [] }: SessionSummary, width: number, indent = "    "): string[] {
  return subagents.flatMap((child, at) => {
    const { name, state, action, cost } = cellsOf(child);
    const [mark, style] = MARKS[state];
    const isLast = at === subagents.length - 1;
    const line = `${dim(indent + (isLast ? "└" : "├"))} ${style(mark)} ${name}  ${dim(action)}`;
    return [spaceBetween(line, cost, width), ...treeLines(child, width, indent + (isLast ? "  " : "│ "))];
  });
}

/** One text at each end of a line. The first is cut to make room. */
function spaceBetween(left: string, right: string, width: number): string {
  const room = width - visibleWidth(right);
  const start = clip(left, room - 1);
  return clip(start + " ".repeat(Math.max(1, room - visibleWidth(start))) + right, width);
}

/** Keeps the end of a path, which is the most specific part. */
function truncateStart(path: string, length: number): string {
  const characters = [...path];
  return characters.length > length ? `…${characters.slice(1 - length).join("")}` : path;
}
