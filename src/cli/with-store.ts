import { existsSync } from "node:fs";
import { join } from "node:path";
import { type Command, Option } from "commander";
import { PerdureError } from "../core/errors.ts";
import { loadSettings, perdureHome } from "../settings/load.ts";
import { openStore } from "../store/index.ts";
import type { SessionRow, Store } from "../store/store.ts";

export interface UpkeepFlags {
  store?: string;
  tenant?: string;
  json?: boolean;
}

export const upkeepCommand = (command: Command, description: string) =>
  command
    .description(description)
    .addOption(new Option("--store <path|url>", "the store, if not the one in PERDURE_HOME").env("PERDURE_STORE"))
    .option("--json", "print JSON");

/** Opens a store that exists. Making an empty one would let a mistyped path pass a check, or be backed up. */
export async function withStore<T>(flags: UpkeepFlags, use: (store: Store) => Promise<T>): Promise<T> {
  const location = flags.store ?? loadSettings().settings.store ?? join(perdureHome(), "store.db");
  if (!location.includes("://") && !existsSync(location)) {
    throw new PerdureError("invalid-store", `There is no store at ${location}. Name one with --store.`);
  }
  const store = await openStore(location);
  return use(store).finally(() => store.close());
}

export async function findSession(store: Store, name: string, tenant = "default"): Promise<SessionRow> {
  const row = await store.find(tenant, { name });
  if (!row) throw new PerdureError("no-session", `There is no session "${name}". To list them, run: perdure sessions`);
  return row;
}
