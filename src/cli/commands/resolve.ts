import { type Command, Option } from "commander";
import { PerdureError } from "../../core/errors.ts";
import type { LaunchFlags } from "../flags.ts";
import { answerAndResume, resumingCommand } from "../resume.ts";

const OUTCOMES = ["done", "retry", "failed"] as const;

type Flags = LaunchFlags & { output?: string } & { [outcome in (typeof OUTCOMES)[number]]?: boolean };

export default (command: Command) =>
  resumingCommand(command, "Settle a call whose outcome is unknown after a crash")
    .argument("[id]", "which call, if more than one is open")
    .addOption(new Option("--done", "it took effect").conflicts(["retry", "failed"]))
    .addOption(new Option("--retry", "run it again").conflicts(["failed", "output"]))
    .option("--failed", "tell the model that it failed")
    .option("--output <text>", "its result, for the model")
    .action((name: string, id: string | undefined, flags: Flags) => {
      const outcome = OUTCOMES.find((one) => flags[one]);
      if (!outcome)
        throw new PerdureError("invalid-usage", "Say what became of the call: --done, --retry or --failed.");
      return answerAndResume(name, flags, (session) => session.resolve(id, { outcome, output: flags.output }));
    });
