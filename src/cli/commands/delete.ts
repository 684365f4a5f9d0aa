import type { Command } from "commander";
import { eraseSession } from "../../store/erasure.ts";
import { type StoreFlags, withStoreFlags } from "../flags.ts";
import { describeBytes } from "../format.ts";
import { inform, printJson } from "../output.ts";
import { sizeOf, withReceiptsRemoved } from "../space.ts";
import { findSession, storeLocation, withStore } from "../with-store.ts";

export default (command: Command) =>
  withStoreFlags(command)
    .description("Delete sessions for good, and reclaim their space")
    .argument("<sessions...>")
    .action(async (given: string[], flags: StoreFlags) => {
      const names = [...new Set(given)];
      const location = storeLocation(flags);
      const storeSize = () => sizeOf(location) + sizeOf(`${location}-wal`);
      const before = storeSize();
      let freed = 0;
      await withStore(flags, async (store) => {
        // All are found first, so that a mistyped name deletes none.
        for (const row of await Promise.all(names.map((name) => findSession(store, name)))) {
          freed += await withReceiptsRemoved(store, row, () => eraseSession(store, row));
          inform(`Deleted ${row.name}.`);
        }
        await store.scrub?.();
      });
      freed += Math.max(0, before - storeSize());
      if (freed > 0) inform(`That freed ${describeBytes(freed)}.`);
      if (flags.json) await printJson({ deleted: names, freedBytes: freed });
    });
