import type { OutsideEffect } from "./effects.ts";
import type { ChangedFile, KeptFile } from "./files.ts";
import type { UndoReport } from "./undo.ts";

const NO_MESSAGE = "a turn with no message, such as the reply to a job's end";

const MAX_LISTED = 30;

const WHY_KEPT: Record<KeptFile["reason"], string> = {
  chosen: "kept, as you asked",
  edited: "edited since",
  foreign: "changed while no call was running",
  "other-session": "another session changed it",
  unsaved: "changed or deleted, and no snapshot holds it",
  ignored: "was ignored when the turn began",
  obstructed: "something else is in its place, or it can't be written",
  "too-large": "too large for a snapshot",
  unreadable: "could not be read",
  "reserved-name": "git reserves its name",
};

const DONE_LABELS = { added: "restored", changed: "restored", deleted: "removed ", moved: "moved   " };
const PLANNED_LABELS = { added: "bring back", changed: "revert    ", deleted: "delete    ", moved: "move      " };

type OneLine = (value: unknown) => string;

const nameOf = ({ path, from }: ChangedFile, format: OneLine) =>
  from ? `${format(from)} back to ${format(path)}` : format(path);

/** What an undo is about to do to a file. */
export const describePlanned = (file: ChangedFile, format: OneLine) =>
  `${PLANNED_LABELS[file.change]} ${nameOf(file, format)}`;

export const describeKeptFile = ({ path, reason }: KeptFile, format: OneLine) =>
  `${format(path)} (${WHY_KEPT[reason]})`;

export const PRESUMED_HEADING =
  "These files changed while the agent ran a command. Undo takes that to be the agent's work:";

/** An undo's report as lines. `format` makes a path, a prompt or a call's input safe to print on one line. */
export function describeUndo(report: UndoReport, format: OneLine): string[] {
  const { action, turns, files, merged, kept, effects, warnings } = report;
  const effectsThat = (...states: OutsideEffect["state"][]) =>
    effects
      .filter(({ state }) => states.includes(state))
      .map(({ tool, input, note }) =>
        [format(tool), format(input), note && `(${format(note)})`].filter(Boolean).join(" "),
      );
  const fileLines = files.map((file) => {
    return `${DONE_LABELS[file.change]} ${nameOf(file, format)}${merged.includes(file.path) ? " (with your later edits kept)" : ""}`;
  });
  const verb = { undo: "Undid", redo: "Redid", revert: undefined, compensate: undefined }[action];
  return [
    ...(verb ? turns.toReversed().map(({ prompt }) => `${verb}: ${format(prompt) || NO_MESSAGE}`) : []),
    ...listed(fileLines),
    ...section(
      "Left as they are:",
      kept.map((file) => describeKeptFile(file, format)),
    ),
    ...section(action === "redo" ? "Compensated, and not done again:" : "Compensated:", effectsThat("compensated")),
    ...section("Compensation failed:", effectsThat("failed")),
    ...section("Outside effects that cannot be undone:", effectsThat("lasting")),
    ...section("Outside effects that can be compensated:", effectsThat("compensable")),
    ...warnings,
  ];
}

const section = (heading: string, lines: string[]) => (lines.length ? [heading, ...listed(lines)] : []);

function listed(lines: string[]): string[] {
  const more = lines.length > MAX_LISTED ? [`and ${lines.length - MAX_LISTED} more`] : [];
  return [...lines.slice(0, MAX_LISTED), ...more].map((line) => `  ${line}`);
}
