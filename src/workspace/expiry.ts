import { readdirSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { removeStore } from "./garbage-collection.ts";
import { ledgerPath, ownersIn } from "./ledger.ts";
import { statOf } from "./paths.ts";
import type { SnapshotStore } from "./store.ts";

const RETENTION_DAYS = 90;
const SWEEP_EVERY_DAYS = 7;
const DAY_MS = 24 * 60 * 60_000;

function daysSince(path: string): number | undefined {
  const stat = statOf(path);
  return typeof stat === "string" ? undefined : (Date.now() - stat.mtimeMs) / DAY_MS;
}

/**
 * Once a week, deletes this store's old snapshots and any sibling store that has long been unused. A snapshot's age is
 * the mtime of its tree object, which git refreshes when the same snapshot is taken again. Git keeps everything that a
 * recent object references.
 */
export async function expireSnapshots(store: SnapshotStore): Promise<void> {
  const stamp = join(store.directory, "expired");
  if ((daysSince(stamp) ?? daysSince(join(store.directory, "HEAD")) ?? 0) >= SWEEP_EVERY_DAYS) {
    const before = `${RETENTION_DAYS}.days.ago`;
    // Git before 2.37 has no cruft packs, so only loose objects expire there.
    await store.git(["repack", "-d", "-q", "-n", "--cruft", `--cruft-expiration=${before}`], { accept: [129] });
    await store.git(["prune", `--expire=${before}`]);
    for (const ledger of ownersIn(store.directory).map((owner) => ledgerPath(store.directory, owner))) {
      if ((daysSince(ledger) ?? 0) >= RETENTION_DAYS) await rm(ledger, { force: true });
    }
    writeFileSync(stamp, "");
  }
  const parent = dirname(store.directory);
  if ((daysSince(join(parent, "expired")) ?? SWEEP_EVERY_DAYS) < SWEEP_EVERY_DAYS) return;
  for (const name of readdirSync(parent).filter((name) => /^[0-9a-f]{32}/.test(name))) {
    const path = join(parent, name);
    // A session that only uses file tools adds to its ledger, and may leave the folder's own time as it was.
    const isUsed =
      (daysSince(path) ?? 0) < RETENTION_DAYS || ownersIn(path, Date.now() - RETENTION_DAYS * DAY_MS).length > 0;
    if (name.endsWith(".expired")) await rm(path, { recursive: true, force: true });
    else if (!isUsed) await removeStore(path);
  }
  writeFileSync(join(parent, "expired"), "");
}
