import { readdirSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { removeStore } from "./free.ts";
import { ledgerPath, ownersIn } from "./ledger.ts";
import { statOf } from "./paths.ts";
import type { SnapshotStore } from "./store.ts";

const KEPT_DAYS = 90;
const WEEK = 7;
const DAY = 24 * 60 * 60_000;

function daysSince(path: string): number | undefined {
  const stat = statOf(path);
  return typeof stat === "string" ? undefined : (Date.now() - stat.mtimeMs) / DAY;
}

/**
 * Once a week, deletes the store's old snapshots, and the stores beside it that have long been unused. A snapshot's
 * age is that of its tree's file, which git renews when it is taken again. Git keeps all that a young object names.
 */
export async function expire(store: SnapshotStore): Promise<void> {
  const stamp = join(store.directory, "expired");
  if ((daysSince(stamp) ?? daysSince(join(store.directory, "HEAD")) ?? 0) >= WEEK) {
    const before = `${KEPT_DAYS}.days.ago`;
    // Before 2.37 git has no such packs, and only loose objects go.
    await store.git(["repack", "-d", "-q", "-n", "--cruft", `--cruft-expiration=${before}`], { accept: [129] });
    await store.git(["prune", `--expire=${before}`]);
    for (const ledger of ownersIn(store.directory).map((owner) => ledgerPath(store.directory, owner))) {
      if ((daysSince(ledger) ?? 0) >= KEPT_DAYS) await rm(ledger, { force: true });
    }
    writeFileSync(stamp, "");
  }
  const parent = dirname(store.directory);
  if ((daysSince(join(parent, "expired")) ?? WEEK) < WEEK) return;
  for (const name of readdirSync(parent).filter((name) => /^[0-9a-f]{32}/.test(name))) {
    const path = join(parent, name);
    // A session that only uses file tools adds to its ledger, and may leave the folder's own time as it was.
    const isUsed = (daysSince(path) ?? 0) < KEPT_DAYS || ownersIn(path, Date.now() - KEPT_DAYS * DAY).length > 0;
    if (name.endsWith(".expired")) await rm(path, { recursive: true, force: true });
    else if (!isUsed) await removeStore(path);
  }
  writeFileSync(join(parent, "expired"), "");
}
