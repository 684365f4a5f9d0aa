import type { Command } from "commander";
import type { LaunchFlags } from "../flags.ts";
import { answerAndResume, resumingCommand } from "../resume.ts";

export default (command: Command) =>
  resumingCommand(command, "Deny a tool call, and resume the session")
    .argument("[id]", "which approval, if more than one is open")
    .option("--reason <text>", "why, for the model")
    .action((name: string, id: string | undefined, flags: LaunchFlags & { reason?: string }) =>
      answerAndResume(name, flags, (session) => session.deny(id, { reason: flags.reason })),
    );
