import type { Command } from "commander";
import { carryOn } from "../carry-on.ts";
import { type LaunchFlags, withLaunchFlags } from "../flags.ts";
import { sessionCommand } from "../sessions.ts";

export default (command: Command) =>
  withLaunchFlags(sessionCommand(command, "Carry a failed workflow on from the call that failed")).action(
    (name: string, flags: LaunchFlags) => carryOn(name, flags, (session, watching) => session.retry(watching)),
  );
