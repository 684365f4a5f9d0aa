import { createInterface } from "node:readline/promises";
import { type Command, Option } from "commander";
import { type UndoOptions, undo } from "../../coding/history/index.ts";
import { describeUndo } from "../../coding/history/report.ts";
import { PerdureError } from "../../core/errors.ts";
import type { Result } from "../../core/result.ts";
import type { Session } from "../../runtime/session.ts";
import { commandsFor } from "../advice.ts";
import { carryOn, carryOnCommand } from "../carry-on.ts";
import type { LaunchFlags } from "../flags.ts";
import { describeInput } from "../format.ts";
import { inform, print, printable } from "../output.ts";

interface Flags extends LaunchFlags {
  redo?: boolean;
  force?: boolean;
  compensate?: boolean;
  onlyCompensate?: boolean;
}

export default (command: Command) =>
  carryOnCommand(command, "Take back the last turn: its conversation and its files")
    .addOption(new Option("--redo", "take back the last undo").conflicts(["compensate", "onlyCompensate"]))
    .option("--compensate", "also run the compensations of the turn's calls")
    .option("--only-compensate", "run the compensations of the turns that are already undone")
    .option("--force", "also restore files that were changed since")
    .action((name: string, flags: Flags) =>
      carryOn(name, flags, (session, { signal, onEvent }) => {
        const { force, compensate } = flags;
        const action = flags.redo ? "redo" : flags.onlyCompensate ? "compensate" : "undo";
        return takeBack(session, flags, {
          action,
          force,
          compensate,
          signal,
          onEvent: flags.json ? onEvent : undefined,
        });
      }),
    );

async function takeBack(session: Session, flags: Flags, options: UndoOptions): Promise<Result> {
  const result = await undo(session, options);
  const { status, output: report, error } = result;
  if (status === "failed" && error) throw new PerdureError(error.code, `Nothing more was undone. ${error.message}`);
  if (status === "waiting") inform("The undo is recorded, and goes on once this is answered.");
  if (status !== "completed" || !report) return result;

  const text = describeUndo(report, describeInput).map(printable).join("\n") || "There is nothing to compensate.";
  if (!flags.json) await print(text);

  const next = (...more: string[]) => commandsFor(session.name, flags)("undo", [], more);
  if (options.action === "undo" && report.kept.some(({ reason }) => reason === "edited" || reason === "foreign")) {
    inform(`To restore those files too, run:\n  ${next("--redo")} && ${next("--force")}`);
  }
  if (options.action !== "redo" && report.effects.some(({ state }) => state === "failed")) {
    throw new PerdureError(
      "compensation-failed",
      `A compensation failed. To try again, run: ${next("--only-compensate")}`,
    );
  }
  if (report.effects.some(({ state }) => state === "compensable")) {
    if (!flags.json && (await confirmed("Run their compensations? [y/N] "))) {
      return takeBack(session, flags, { ...options, action: "compensate" });
    }
    inform(`To run their compensations, run:\n  ${next("--only-compensate")}`);
  }
  return flags.json ? { ...result, text } : { ...result, text: "", output: undefined };
}

/** Asks a person at a terminal. With nobody there, the answer is no. */
async function confirmed(question: string): Promise<boolean> {
  if (!process.stdin.isTTY || !process.stderr.isTTY) return false;
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const closed = new Promise<string>((resolve) => terminal.once("close", () => resolve("")));
  const answer = await Promise.race([terminal.question(question).catch(() => ""), closed]);
  terminal.close();
  return /^\s*y(es)?\s*$/i.test(answer);
}
