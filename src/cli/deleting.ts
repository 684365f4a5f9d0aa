import type { Kept } from "../runtime/deletion/footprint.ts";
import { releaseReserve } from "../store/sqlite/reserve.ts";
import type { Store } from "../store/store.ts";
import { EXIT } from "./exit.ts";
import type { StoreFlags } from "./flags.ts";
import { inform, printable } from "./output.ts";
import { storeLocation, withStore } from "./with-store.ts";

/** Frees the store's reserved space first, since on a full disk even opening the store needs it. */
export function withStoreToDelete<T>(flags: StoreFlags, use: (store: Store) => Promise<T>): Promise<T> {
  const location = storeLocation(flags);
  if (!location.includes("://")) releaseReserve(location);
  return withStore(flags, use);
}

export function reportKept(kept: Kept[]): void {
  for (const { message } of kept) inform(`Kept: ${printable(message)}`);
  if (kept.length) process.exitCode = EXIT.kept;
}
