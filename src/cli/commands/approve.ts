import type { Command } from "commander";
import { jsonValue, type LaunchFlags } from "../flags.ts";
import { answerAndResume, resumingCommand } from "../resume.ts";

export default (command: Command) =>
  resumingCommand(command, "Approve a tool call, and resume the session")
    .argument("[id]", "which approval, if more than one is open")
    .option("--for-session", "allow calls like it for the rest of the session")
    .option("--input <json>", "run the call with this input instead", jsonValue)
    .action((name: string, id: string | undefined, flags: LaunchFlags & { forSession?: boolean; input?: unknown }) =>
      answerAndResume(name, flags, (session) =>
        session.approve(id, { scope: flags.forSession ? "session" : "once", input: flags.input }),
      ),
    );
