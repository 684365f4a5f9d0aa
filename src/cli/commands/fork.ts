import type { Command } from "commander";
import { count, type StoreFlags } from "../flags.ts";
import { commandsFor } from "../next-commands.ts";
import { inform, printJson } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";

export default (command: Command) =>
  sessionCommand(command, "Copy a session, to continue it separately")
    .argument("<new>", "the copy's name")
    .option("--step <n>", "copy only as far as this step, from 1", count)
    .action((name: string, copyName: string, flags: StoreFlags & { step?: number }) =>
      withSession(name, flags, async (session) => {
        const copy = await session.fork(copyName, { step: flags.step });
        inform(`Forked ${name} as ${copyName}. Both work on the same files. To continue in the copy, run:`);
        inform(`  ${commandsFor(copyName, flags)("run", ["your prompt"])}`);
        if (flags.json) await printJson(await copy.status());
      }),
    );
