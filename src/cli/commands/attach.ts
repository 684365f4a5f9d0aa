import type { Command } from "commander";
import { commandsFor } from "../advice.ts";
import { carryOnCommand } from "../carry-on.ts";
import type { LaunchFlags } from "../flags.ts";
import { inTerminal } from "./chat.ts";

export default (command: Command) =>
  carryOnCommand(command, "Follow, steer and answer a session, whichever process runs it").action(
    (session: string, flags: LaunchFlags) =>
      inTerminal({ ...flags, session, attach: true }, commandsFor(session, flags)("log")),
  );
