import type { Command } from "commander";
import { answerAndCarryOn, carryOnCommand } from "../carry-on.ts";
import { jsonValue, type LaunchFlags } from "../flags.ts";

export default (command: Command) =>
  carryOnCommand(command, "Deliver what a workflow waits for")
    .argument("<name>", "the signal")
    .argument("[json]", "its value", jsonValue)
    .action((name: string, signal: string, value: unknown, flags: LaunchFlags) =>
      answerAndCarryOn(name, flags, (session) => session.signal(signal, value)),
    );
