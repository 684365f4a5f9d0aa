import type { Command } from "commander";
import type { LaunchFlags } from "../flags.ts";
import { commandsFor } from "../next-commands.ts";
import { resumingCommand } from "../resume.ts";
import { openTerminal } from "./chat.ts";

export default (command: Command) =>
  resumingCommand(command, "Follow, steer and answer a session, whichever process runs it").action(
    (session: string, flags: LaunchFlags) =>
      openTerminal({ ...flags, session, attach: true }, commandsFor(session, flags)("log")),
  );
