import type { Command } from "commander";
import { type LaunchFlags, withLaunchFlags } from "../flags.ts";
import { resumeSession } from "../resume.ts";
import { sessionCommand } from "../sessions.ts";

export default (command: Command) =>
  withLaunchFlags(sessionCommand(command, "Retry a failed workflow from the call that failed")).action(
    (name: string, flags: LaunchFlags) => resumeSession(name, flags, (session, options) => session.retry(options)),
  );
