import type { Command } from "commander";
import type { Work } from "../drive.ts";
import type { LaunchFlags } from "../flags.ts";
import { resumeSession, resumingCommand } from "../resume.ts";

export default (command: Command) =>
  resumingCommand(command, "Summarise the older conversation to free up context").action(
    (name: string, flags: LaunchFlags) => resumeSession(name, flags, compact),
  );

const compact: Work = async (session, options) => {
  const { state } = await session.status();
  const result = await session.compact(options);
  if (state !== "idle" || result.status === "failed") return result;
  // The previous turn's status must not decide the exit code.
  const status = options.signal?.aborted ? "interrupted" : "completed";
  return { session: result.session, status, text: "", waiting: [], usage: result.usage };
};
