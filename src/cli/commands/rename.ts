import type { Command } from "commander";
import type { StoreFlags } from "../flags.ts";
import { inform, printJson } from "../output.ts";
import { sessionCommand, withRuntime } from "../sessions.ts";
import { findSession } from "../with-store.ts";

export default (command: Command) =>
  sessionCommand(command, "Rename a session")
    .argument("<new>")
    .action((name: string, given: string, flags: StoreFlags) =>
      withRuntime(flags, async (runtime) => {
        const renamed = runtime.attach(given, { tenant: flags.tenant });
        await runtime.store.update(await findSession(runtime.store, name, flags.tenant), { name: renamed.name });
        inform(`Renamed ${name} to ${renamed.name}.`);
        if (flags.json) await printJson(await renamed.status());
      }),
    );
