import type { Command } from "commander";
import type { StoreFlags } from "../flags.ts";
import { inform, printJson } from "../output.ts";
import { sessionCommand, withHost } from "../sessions.ts";
import { findSession } from "../with-store.ts";

export default (command: Command) =>
  sessionCommand(command, "Rename a session")
    .argument("<new>")
    .action((name: string, given: string, flags: StoreFlags) =>
      withHost(flags, async (host) => {
        const renamed = host.attach(given);
        await findSession(host.runtime.store, name, flags.tenant);
        await host.session(name).rename(given);
        inform(`Renamed ${name} to ${renamed.name}.`);
        if (flags.json) await printJson(await renamed.status());
      }),
    );
