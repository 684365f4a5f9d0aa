import type { Command } from "commander";
import type { StoreFlags } from "../flags.ts";
import { commandsFor } from "../next-commands.ts";
import { inform, printJson } from "../output.ts";
import { sessionCommand, withRuntime } from "../sessions.ts";
import { findSession } from "../with-store.ts";

export default (command: Command) =>
  sessionCommand(command, "Hide a session from the list, without deleting it")
    .option("--restore", "unarchive it")
    .action((name: string, flags: StoreFlags & { restore?: boolean }) =>
      withRuntime(flags, async (runtime) => {
        await runtime.store.update(await findSession(runtime.store, name, flags.tenant), { archived: !flags.restore });
        const restoreCommand = commandsFor(name, flags)("archive", [], ["--restore"]);
        inform(flags.restore ? `Restored ${name}.` : `Archived ${name}. To bring it back, run: ${restoreCommand}`);
        if (flags.json) await printJson(await runtime.attach(name, { tenant: flags.tenant }).status());
      }),
    );
