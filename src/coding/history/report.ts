import type { OutsideEffect } from "./effects.ts";
import type { KeptFile } from "./files.ts";
import type { UndoReport } from "./undo.ts";

const MAX_LISTED = 30;

const WHY_KEPT: Record<KeptFile["reason"], string> = {
  edited: "edited since",
  foreign: "last changed while no call was running",
  ignored: "was ignored when the turn began",
  obstructed: "something else is in its place, or it can't be written",
  "too-large": "too large for a snapshot",
  unreadable: "could not be read",
  "reserved-name": "git reserves its name",
};

const DONE_TO = { added: "restored", changed: "restored", deleted: "removed " };

/** An undo's report as lines for a person. `show` makes a path, a prompt or a call's input fit on one, safely. */
export function describeUndo(report: UndoReport, show: (value: unknown) => string): string[] {
  const { action, turns, files, merged, kept, effects, warnings, change } = report;
  const effectsThat = (...states: OutsideEffect["state"][]) =>
    effects
      .filter(({ state }) => states.includes(state))
      .map(({ tool, input, note }) => [show(tool), show(input), note && `(${show(note)})`].filter(Boolean).join(" "));
  const fileLines = files.map(({ path, change }) => {
    return `${DONE_TO[change]} ${show(path)}${merged.includes(path) ? " (with your later edits kept)" : ""}`;
  });
  const verb = action === "undo" ? "Undid" : "Redid";
  return [
    ...(action === "compensate" ? [] : turns.toReversed().map(({ prompt }) => `${verb}: ${show(prompt)}`)),
    ...listed(fileLines),
    ...section(
      "Left as they are:",
      kept.map(({ path, reason }) => `${show(path)} (${WHY_KEPT[reason]})`),
    ),
    ...(change ? ["Ignored files are not in snapshots, and were left as they are."] : []),
    ...section(action === "redo" ? "Compensated, and not done again:" : "Compensated:", effectsThat("compensated")),
    ...section("Compensation failed:", effectsThat("failed")),
    ...section("Outside effects that cannot be taken back:", effectsThat("lasting")),
    ...section("Outside effects that can be compensated:", effectsThat("compensable")),
    ...warnings,
  ];
}

const section = (heading: string, lines: string[]) => (lines.length ? [heading, ...listed(lines)] : []);

function listed(lines: string[]): string[] {
  const more = lines.length > MAX_LISTED ? [`and ${lines.length - MAX_LISTED} more`] : [];
  return [...lines.slice(0, MAX_LISTED), ...more].map((line) => `  ${line}`);
}
