import { readdirSync, writeFileSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { statOf } from "./paths.ts";
import type { SnapshotStore } from "./store.ts";

const KEPT_DAYS = 90;
const WEEK = 7;

function daysSince(path: string): number | undefined {
  const stat = statOf(path);
  return typeof stat === "string" ? undefined : (Date.now() - stat.mtimeMs) / (24 * 60 * 60_000);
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
    writeFileSync(stamp, "");
  }
  const parent = dirname(store.directory);
  if ((daysSince(join(parent, "expired")) ?? WEEK) < WEEK) return;
  for (const name of readdirSync(parent).filter((name) => /^[0-9a-f]{32}/.test(name))) {
    const [path, doomed] = [join(parent, name), join(parent, `${name.slice(0, 32)}.expired`)];
    if (path !== doomed && (daysSince(path) ?? 0) < KEPT_DAYS) continue;
    // It is moved aside first, since half a store would never work again.
    await rename(path, doomed).catch(() => {});
    await rm(doomed, { recursive: true, force: true });
  }
  writeFileSync(join(parent, "expired"), "");
}
