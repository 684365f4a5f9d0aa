import type { Command } from "commander";
import { inheritRights } from "../../host/rights.ts";
import { count, type StoreFlags } from "../flags.ts";
import { commandsFor } from "../next-commands.ts";
import { inform, printJson } from "../output.ts";
import { sessionCommand, withSession } from "../sessions.ts";
import { findSession } from "../with-store.ts";

export default (command: Command) =>
  sessionCommand(command, "Copy a session, to continue it separately")
    .argument("<new>", "the copy's name")
    .option("--step <n>", "copy only as far as this step, from 1", count)
    .action((name: string, copyName: string, flags: StoreFlags & { step?: number }) =>
      withSession(name, flags, async (session, { store }) => {
        const copy = await session.fork(copyName, { step: flags.step });
        const rowOf = (one: string) => findSession(store, one, flags.tenant);
        await inheritRights(store.documents, await rowOf(name), await rowOf(copyName));
        inform(`Forked ${name} as ${copyName}. Both work on the same files. To continue in the copy, run:`);
        inform(`  ${commandsFor(copyName, flags)("run", ["your prompt"])}`);
        if (flags.json) await printJson(await copy.status());
      }),
    );
