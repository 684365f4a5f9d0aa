import type { Command } from "commander";
import { commandsFor } from "../advice.ts";
import { resumingCommand } from "../carry-on.ts";
import type { LaunchFlags } from "../flags.ts";
import { openTerminal } from "./chat.ts";

export default (command: Command) =>
  resumingCommand(command, "Follow, steer and answer a session, whichever process runs it").action(
    (session: string, flags: LaunchFlags) =>
      openTerminal({ ...flags, session, attach: true }, commandsFor(session, flags)("log")),
  );
