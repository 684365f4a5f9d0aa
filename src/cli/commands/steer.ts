import type { Command } from "commander";
import { routeFromRoot } from "../../host/subagents.ts";
import type { StoreFlags } from "../flags.ts";
import { commandsFor } from "../next-commands.ts";
import { inform, printJson } from "../output.ts";
import { readPrompt } from "../prompt.ts";
import { sessionCommand, withHost } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Send a message to a running turn, for its next step")
    .argument("<text>", "what to say, or - to read that from standard input")
    .action(async (name: string, text: string, flags: StoreFlags) => {
      const message = await readPrompt(text);
      await withHost(flags, async (host) => {
        const { store } = host.runtime;
        const row = await store.find(host.caller.tenant, { name });
        // A subagent runs only as a part of its root, and one that has ended would never read the message.
        const root = row ? (await routeFromRoot(store, row)).root : name;
        const session = host.attach(name);
        await session.steer(message);
        const { state } = await session.status();
        if (state === "running") inform("Sent. The model will see it at its next step.");
        else inform(`Recorded, but no process is running the session. Run: ${commandsFor(root, flags)("resume")}`);
        if (flags.json) await printJson({ type: "recorded", session: name });
      });
    });
