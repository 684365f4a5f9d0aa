import type { Command } from "commander";
import { launchSession } from "../carry-on.ts";
import { drive, resume } from "../drive.ts";
import { type LaunchFlags, withLaunchFlags } from "../flags.ts";
import { sessionCommand, withSession } from "../sessions.ts";

export default (command: Command) =>
  withLaunchFlags(sessionCommand(command, "Carry on whatever is left, with no new prompt")).action(
    (name: string, flags: LaunchFlags) =>
      withSession(name, flags, async (attached, runtime, store) => {
        // To repeat its last result, a session needs neither its agent nor its workspace.
        const idle = (await attached.status()).state === "idle";
        const { session } = idle ? { session: attached } : await launchSession(runtime, name, flags, { store });
        await drive(runtime, session, flags, resume);
      }),
  );
