import type { Command } from "commander";
import type { StoreFlags } from "../flags.ts";
import { commandsFor } from "../next-commands.ts";
import { inform, printJson } from "../output.ts";
import { readPrompt } from "../prompt.ts";
import { sessionCommand, withSession } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Send a message to a running turn, for its next step")
    .argument("<text>", "what to say, or - to read that from standard input")
    .action(async (name: string, text: string, flags: StoreFlags) => {
      const message = await readPrompt(text);
      await withSession(name, flags, async (session) => {
        await session.steer(message);
        const { state } = await session.status();
        if (state === "running") inform("Sent. The model will see it at its next step.");
        else inform(`Recorded, but no process is running the session. Run: ${commandsFor(name, flags)("resume")}`);
        if (flags.json) await printJson({ type: "recorded", session: name });
      });
    });
