import type { Command } from "commander";
import { jsonValue, type LaunchFlags } from "../flags.ts";
import { answerAndResume, resumingCommand } from "../resume.ts";

export default (command: Command) =>
  resumingCommand(command, "Send a signal to a waiting workflow")
    .argument("<name>", "the signal")
    .argument("[json]", "its value", jsonValue)
    .action((name: string, signal: string, value: unknown, flags: LaunchFlags) =>
      answerAndResume(name, flags, (session) => session.signal(signal, value)),
    );
