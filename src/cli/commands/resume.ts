import type { Command } from "commander";
import { resume } from "../drive.ts";
import { type LaunchFlags, withLaunchFlags } from "../flags.ts";
import { resumeSession } from "../resume.ts";
import { sessionCommand } from "../sessions.ts";

export default (command: Command) =>
  withLaunchFlags(sessionCommand(command, "Continue a session's unfinished work, with no new prompt")).action(
    (name: string, flags: LaunchFlags) => resumeSession(name, flags, resume),
  );
