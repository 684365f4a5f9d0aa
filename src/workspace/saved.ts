import { linkSync, mkdirSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { addToLedger, ownersIn, readLedger } from "./ledger.ts";
import { statOf } from "./paths.ts";
import type { Entry, SnapshotStore } from "./store.ts";

/** Stores what is at a path, so that it outlasts a power cut. Nothing, if no file or link is there. */
export async function saveFile(store: SnapshotStore, path: Buffer | string): Promise<Entry | undefined> {
  const stat = statOf(path);
  if (typeof stat === "string" || !(stat.isFile() || stat.isSymbolicLink())) return undefined;
  const blob = await store.putQuickly(stat.isFile() ? readFileSync(path) : readlinkSync(path, "buffer"), {
    flush: true,
  });
  return { blob, mode: stat.isFile() ? stat.mode & 0o777 : "link" };
}

/** Gives a workspace that was moved the snapshots and ledgers of its old place. The objects are linked, not copied. */
export function adopt(store: SnapshotStore, oldFolder: string): void {
  const objects = join(oldFolder, "objects");
  if (statOf(objects) === "absent") return;
  const names = readdirSync(objects, { recursive: true, encoding: "utf8" });
  // Git takes a pack to be there once its index is.
  const wanted = [/^\w\w\/\w{38}$|^pack\/pack-\w+\.(pack|mtimes)$/, /^pack\/pack-\w+\.idx$/];
  const files = wanted.flatMap((pattern) => names.filter((name) => pattern.test(name)));
  for (const name of files) {
    const path = join(store.directory, "objects", name);
    mkdirSync(dirname(path), { recursive: true });
    if (statOf(path) === "absent") linkSync(join(objects, name), path);
  }
  for (const owner of ownersIn(oldFolder)) {
    const known = new Set(readLedger(store.directory, owner).map((entry) => JSON.stringify(entry)));
    const entries = readLedger(oldFolder, owner).filter((entry) => !known.has(JSON.stringify(entry)));
    for (const entry of entries) addToLedger(store.directory, owner, entry);
  }
}
