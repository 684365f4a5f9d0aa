import type { Command } from "commander";
import type { StoreFlags } from "../flags.ts";
import { commandsFor } from "../next-commands.ts";
import { inform, printJson } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Stop a session's turn, whichever process runs it").action(
    (name: string, flags: StoreFlags) =>
      withSession(name, flags, async (session) => {
        const { state } = await session.status();
        await session.interrupt();
        if (state === "running") inform("Sent. The turn will end at once.");
        else if (state === "idle") inform("The session has no turn to interrupt.");
        else
          inform(`Recorded. The turn ends when the session next runs, as with: ${commandsFor(name, flags)("resume")}`);
        if (flags.json) await printJson({ type: "recorded", session: name });
      }),
  );
