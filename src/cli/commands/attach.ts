import type { Command } from "commander";
import { commandsFor } from "../advice.ts";
import { type LaunchFlags, withLaunchFlags } from "../flags.ts";
import { sessionCommand } from "../sessions.ts";
import { inTerminal } from "./chat.ts";

export default (command: Command) =>
  withLaunchFlags(sessionCommand(command, "Follow, steer and answer a session, whichever process runs it"), {
    hidden: true,
  }).action((session: string, flags: LaunchFlags) =>
    inTerminal({ ...flags, session, attach: true }, commandsFor(session, flags)("log")),
  );
