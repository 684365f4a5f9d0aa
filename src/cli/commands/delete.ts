import { existsSync, statSync } from "node:fs";
import type { Command } from "commander";
import { deleteSessions } from "../../runtime/deletion/delete.ts";
import { perdureHome } from "../../settings/home.ts";
import { reportKept, withStoreToDelete } from "../deleting.ts";
import type { StoreFlags } from "../flags.ts";
import { describeBytes } from "../format.ts";
import { inform, printJson } from "../output.ts";
import { adminCommand, findSession, storeLocation } from "../with-store.ts";

const sizeOf = (path: string) => (existsSync(path) ? statSync(path).size : 0);

export default (command: Command) =>
  adminCommand(command, "Permanently delete sessions and their data")
    .argument("<sessions...>")
    .option("--tenant <name>", "the sessions' tenant")
    .action(async (given: string[], flags: StoreFlags) => {
      const location = storeLocation(flags);
      const storeSize = () => sizeOf(location) + sizeOf(`${location}-wal`);
      const before = storeSize();
      const { deleted, kept } = await withStoreToDelete(flags, async (store) => {
        // All are found first, so that a mistyped name deletes none.
        const rows = await Promise.all([...new Set(given)].map((name) => findSession(store, name, flags.tenant)));
        return deleteSessions(store, rows, { home: perdureHome() });
      });
      const freed = Math.max(0, before - storeSize());
      for (const name of deleted) inform(`Deleted ${name}.`);
      if (freed > 0) inform(`The store is ${describeBytes(freed)} smaller.`);
      reportKept(kept);
      if (flags.json) await printJson({ deleted, kept, freedBytes: freed });
    });
