import type { Command } from "commander";
import { describeEvent } from "../event-line.ts";
import type { StoreFlags } from "../flags.ts";
import { outputClosed, print, printJson } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Print a session's events")
    .option("-f, --follow", "keep printing them as they come")
    .action((name: string, flags: StoreFlags & { follow?: boolean }) =>
      withSession(name, flags, async (session) => {
        for await (const event of session.events({ follow: flags.follow, signal: outputClosed })) {
          await (flags.json ? printJson(event) : print(describeEvent(event)));
        }
      }),
    );
