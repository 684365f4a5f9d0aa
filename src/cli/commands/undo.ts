import { createInterface } from "node:readline/promises";
import { type Command, Option } from "commander";
import { previewUndo, type UndoOptions, undo } from "../../coding/history/index.ts";
import { describeKeptFile, describePlanned, describeUndo, PRESUMED_HEADING } from "../../coding/history/report.ts";
import { PerdureError } from "../../core/errors.ts";
import type { Result } from "../../core/result.ts";
import { pathIn, workspaceOf } from "../../host/session-workspace.ts";
import type { DrivenSession } from "../drive.ts";
import type { LaunchFlags } from "../flags.ts";
import { describeInput } from "../format.ts";
import { commandsFor } from "../next-commands.ts";
import { inform, print, printable, printJson } from "../output.ts";
import { resumeSession, resumingCommand } from "../resume.ts";
import { withSession } from "../sessions.ts";

interface Flags extends LaunchFlags {
  redo?: boolean;
  force?: boolean;
  compensate?: boolean;
  onlyCompensate?: boolean;
  keep?: string[];
  only?: string[];
  dryRun?: boolean;
  yes?: boolean;
}

export default (command: Command) =>
  resumingCommand(command, "Undo the last turn: its conversation and its file changes")
    .addOption(new Option("--redo", "reverse the last undo").conflicts(["compensate", "onlyCompensate"]))
    .option("--compensate", "also run the compensations of the turn's calls")
    .option("--only-compensate", "run the compensations of the turns that are already undone")
    .option("--force", "also restore files that were changed since")
    .option("--keep <paths...>", "leave these files or folders as they are")
    .option("--only <paths...>", "undo only these files or folders, and keep the conversation")
    .option("--dry-run", "list what would happen to the files, and change nothing")
    .option("-y, --yes", "do not ask which files to keep")
    .action((name: string, flags: Flags) => {
      const { force, compensate } = flags;
      const action = flags.redo ? "redo" : flags.onlyCompensate ? "compensate" : "undo";
      const here = process.cwd();
      const optionsIn = (workspace = here): UndoOptions => {
        const [keep, only] = [flags.keep, flags.only].map((paths) =>
          paths?.map((path) => pathIn(workspace, path, here)),
        );
        return { action, force, compensate, keep, only, workspace };
      };
      if (flags.dryRun) {
        return withSession(name, flags, async (session, { store }) =>
          showPlan(session, flags, optionsIn((await workspaceOf(store, name, flags)).workspace)),
        );
      }
      return resumeSession(name, flags, async (session, { signal, onEvent }) => {
        // The process has moved to the session's workspace.
        const options = optionsIn(process.cwd());
        const keep = flags.json || flags.yes || !isTerminal() ? options.keep : await askWhatToKeep(session, options);
        return runUndo(session, flags, { ...options, keep, signal, onEvent: flags.json ? onEvent : undefined });
      });
    });

async function showPlan(session: DrivenSession, flags: Flags, options: UndoOptions): Promise<void> {
  const plan = await previewUndo(session, options);
  if (flags.json) return printJson({ session: session.name, ...plan });
  const lines = [
    ...plan.files.map(
      (file) => describePlanned(file, describeInput) + (file.presumed ? " (changed during a command)" : ""),
    ),
    ...plan.kept.map((file) => `leave      ${describeKeptFile(file, describeInput)}`),
    ...plan.warnings,
  ];
  await print(lines.map(printable).join("\n") || "No file would change.");
}

async function askWhatToKeep(session: DrivenSession, options: UndoOptions): Promise<string[] | undefined> {
  const isBusy = (await session.status()).state === "running";
  const presumed = isBusy ? [] : (await previewUndo(session, options)).files.filter((file) => file.presumed);
  if (!presumed.length) return options.keep;
  const lines = presumed.map(
    (file, position) => `${String(position + 1).padStart(4)}. ${describePlanned(file, describeInput)}`,
  );
  inform([PRESUMED_HEADING, ...lines].map(printable).join("\n"));
  for (;;) {
    const answer = await ask(
      "Type the numbers of any to keep as they are, or just Enter to undo them all. Ctrl+C cancels: ",
    );
    if (answer === undefined) throw new PerdureError("cancelled", "Nothing was undone.");
    const chosen = answer
      .split(/[\s,]+/)
      .filter(Boolean)
      .map((word) => presumed[Number(word) - 1]);
    if (chosen.every((file) => file !== undefined)) return [...(options.keep ?? []), ...chosen.map(({ path }) => path)];
    inform(`Give numbers from 1 to ${presumed.length}, with spaces between them.`);
  }
}

async function runUndo(session: DrivenSession, flags: Flags, options: UndoOptions): Promise<Result> {
  const result = await undo(session, options);
  const { status, output: report, error } = result;
  if (status === "failed" && error) throw new PerdureError(error.code, `Nothing more was undone. ${error.message}`);
  if (status === "waiting") inform("The undo is recorded, and continues once this is answered.");
  if (status !== "completed" || !report) return result;

  const nothing = options.only ? "The last turn left no change in those files." : "There is nothing to compensate.";
  const text = describeUndo(report, describeInput).map(printable).join("\n") || nothing;
  if (!flags.json) await print(text);

  const next = (...more: string[]) => commandsFor(session.name, flags)("undo", [], more);
  if (report.files.some(({ change }) => change === "changed" || change === "deleted")) {
    inform(`What this replaced is saved. To list it, run:\n  ${commandsFor(session.name, flags)("restore")}`);
  }
  if (report.action === "undo" && report.kept.some(({ reason }) => reason === "edited" || reason === "foreign")) {
    inform(`To undo those files too, whoever changed them, run:\n  ${next("--redo")} && ${next("--force")}`);
  }
  if (options.action !== "redo" && report.effects.some(({ state }) => state === "failed")) {
    throw new PerdureError(
      "compensation-failed",
      `A compensation failed. To try again, run: ${next("--only-compensate")}`,
    );
  }
  if (report.effects.some(({ state }) => state === "compensable")) {
    if (!flags.json && isTerminal() && /^\s*y(es)?\s*$/i.test((await ask("Run their compensations? [y/N] ")) ?? "")) {
      return runUndo(session, flags, { ...options, keep: undefined, action: "compensate" });
    }
    inform(`To run their compensations, run:\n  ${next("--only-compensate")}`);
  }
  return flags.json ? { ...result, text } : { ...result, text: "", output: undefined };
}

const isTerminal = () => process.stdin.isTTY && process.stderr.isTTY;

/** Returns undefined if the user cancels. */
async function ask(question: string): Promise<string | undefined> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const closed = new Promise<undefined>((resolve) => terminal.once("close", () => resolve(undefined)));
  const answer = await Promise.race([terminal.question(question).catch(() => undefined), closed]);
  terminal.close();
  return answer;
}
