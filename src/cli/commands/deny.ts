import type { Command } from "commander";
import { answerAndCarryOn, carryOnCommand } from "../carry-on.ts";
import type { LaunchFlags } from "../flags.ts";

export default (command: Command) =>
  carryOnCommand(command, "Refuse a call")
    .argument("[id]", "which approval, if more than one is open")
    .option("--reason <text>", "why, for the model")
    .action((name: string, id: string | undefined, flags: LaunchFlags & { reason?: string }) =>
      answerAndCarryOn(name, flags, (session) => session.deny(id, { reason: flags.reason })),
    );
