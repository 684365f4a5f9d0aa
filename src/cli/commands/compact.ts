import type { Command } from "commander";
import { carryOn, carryOnCommand } from "../carry-on.ts";
import type { Work } from "../drive.ts";
import type { LaunchFlags } from "../flags.ts";

export default (command: Command) =>
  carryOnCommand(command, "Replace the older conversation with a summary").action((name: string, flags: LaunchFlags) =>
    carryOn(name, flags, compact),
  );

const compact: Work = async (session, watching) => {
  const { state } = await session.status();
  const result = await session.compact(watching);
  if (state !== "idle" || result.status === "failed") return result;
  // How the last turn ended is old news, and must not decide the exit code.
  const status = watching.signal?.aborted ? "interrupted" : "completed";
  return { session: result.session, status, text: "", waiting: [], usage: result.usage };
};
