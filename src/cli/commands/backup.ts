import { resolve } from "node:path";
import type { Command } from "commander";
import { PerdureError } from "../../core/errors.ts";
import type { StoreFlags } from "../flags.ts";
import { inform, printable, printJson } from "../output.ts";
import { adminCommand, withStore } from "../with-store.ts";

export default (command: Command) =>
  adminCommand(command, "Copy the store to a new file, without stopping sessions")
    .argument("<file>")
    .action((file: string, flags: StoreFlags) =>
      withStore(flags, async (store) => {
        if (!store.backup) {
          const remedy = "Use the server's own backups, or: pg_dump --schema perdure";
          throw new PerdureError("invalid-backup", `This command copies only a store that is a file. ${remedy}`);
        }
        const backup = resolve(file);
        await store.backup(backup);
        inform(`Backed up to ${printable(backup)}. It is a store of its own: open it with --store.`);
        if (flags.json) await printJson({ backup });
      }),
    );
