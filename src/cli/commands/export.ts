import type { Command } from "commander";
import type { StoreFlags } from "../flags.ts";
import { outputClosed, print } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Print a whole session as JSON Lines").action((name: string, flags: StoreFlags) =>
    withSession(name, flags, async (session) => {
      for await (const line of session.export()) {
        if (outputClosed.aborted) return;
        await print(line);
      }
    }),
  );
