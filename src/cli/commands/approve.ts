import type { Command } from "commander";
import { answerAndCarryOn, carryOnCommand } from "../carry-on.ts";
import { jsonValue, type LaunchFlags } from "../flags.ts";

export default (command: Command) =>
  carryOnCommand(command, "Let a call run")
    .argument("[id]", "which approval, if more than one is open")
    .option("--for-session", "allow calls like it for the rest of the session")
    .option("--input <json>", "run the call with this input instead", jsonValue)
    .action((name: string, id: string | undefined, flags: LaunchFlags & { forSession?: boolean; input?: unknown }) =>
      answerAndCarryOn(name, flags, (session) =>
        session.approve(id, { scope: flags.forSession ? "session" : "once", input: flags.input }),
      ),
    );
