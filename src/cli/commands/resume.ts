import type { Command } from "commander";
import { carryOn } from "../carry-on.ts";
import { resume } from "../drive.ts";
import { type LaunchFlags, withLaunchFlags } from "../flags.ts";
import { sessionCommand } from "../sessions.ts";

export default (command: Command) =>
  withLaunchFlags(sessionCommand(command, "Carry on whatever is left, with no new prompt")).action(
    (name: string, flags: LaunchFlags) => carryOn(name, flags, resume),
  );
