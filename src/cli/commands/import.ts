import { createReadStream } from "node:fs";
import { createInterface } from "node:readline";
import type { Command } from "commander";
import { existing, type StoreFlags, withStoreFlags, withTenantFlag } from "../flags.ts";
import { commandsFor } from "../next-commands.ts";
import { inform, printJson } from "../output.ts";
import { withRuntime } from "../sessions.ts";

export default (command: Command) =>
  withTenantFlag(withStoreFlags(command))
    .description("Import an exported session")
    .argument("<file>", "the export, or - for standard input", (path) => (path === "-" ? path : existing("file")(path)))
    .option("-s, --session <name>", "store it under this name")
    .action((file: string, flags: StoreFlags & { session?: string }) =>
      withRuntime(flags, async (runtime) => {
        const session = await runtime.import(linesOf(file), { name: flags.session, tenant: flags.tenant });
        inform(`Imported ${session.name}. Its agent module, URL and grants apply only when you give them again.`);
        inform(`To look at it, run: ${commandsFor(session.name, flags)("status")}`);
        if (flags.json) await printJson(await session.status());
      }),
    );

async function* linesOf(file: string): AsyncIterable<string> {
  yield* createInterface({ input: file === "-" ? process.stdin : createReadStream(file), crlfDelay: Infinity });
}
