import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Command } from "commander";
import { PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { perdureHome } from "../settings/home.ts";
import { loadSettings } from "../settings/load.ts";
import { openStore } from "../store/index.ts";
import type { SessionRow, Store } from "../store/store.ts";
import { commandLine } from "./command-line.ts";
import { type StoreFlags, withStoreFlags } from "./flags.ts";

export const adminCommand = (command: Command, description: string) => withStoreFlags(command.description(description));

/** Where the store is: an absolute path, a URL or ":memory:". */
export function storeLocation(flags: StoreFlags): string {
  const location = flags.store ?? loadSettings().settings.store ?? join(perdureHome(), "store.db");
  return /^(:memory:$|\w[\w+.-]+:\/\/|$)/.test(location) ? location : resolve(location);
}

/** Opens a store that exists. Making an empty one would let a mistyped path pass a check, or be backed up. */
export async function withStore<T>(flags: StoreFlags, use: (store: Store) => Promise<T>): Promise<T> {
  const location = storeLocation(flags);
  if (!location.includes("://") && !existsSync(location)) {
    throw new PerdureError("invalid-store", `There is no store at ${location}. Name one with --store.`);
  }
  const store = await openStore(location);
  return use(store).finally(() => store.close());
}

export async function findSession(store: Store, name: string, tenant = DEFAULT_TENANT): Promise<SessionRow> {
  const row = await store.find(tenant, { name: name.normalize() });
  if (!row)
    throw new PerdureError(
      "no-session",
      `There is no session "${name}". To list them, run: ${commandLine(["sessions"])}`,
    );
  return row;
}
