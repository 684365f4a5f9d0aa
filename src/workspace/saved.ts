import { linkSync, mkdirSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import type { SnapshotContext } from "./capture.ts";
import { addToLedger, ownersIn, readLedger } from "./ledger.ts";
import { statOf } from "./paths.ts";
import type { FileEntry, SnapshotStore } from "./store.ts";

/** Saves a file or symlink, flushed to disk. Returns undefined if there is neither at the path. */
export async function saveFile(store: SnapshotStore, path: Buffer | string): Promise<FileEntry | undefined> {
  const stat = statOf(path);
  if (typeof stat === "string" || !(stat.isFile() || stat.isSymbolicLink())) return undefined;
  const blob = await store.putLoose(stat.isFile() ? readFileSync(path) : readlinkSync(path, "buffer"), {
    flush: true,
  });
  return { blob, mode: stat.isFile() ? stat.mode & 0o777 : "link" };
}

/** If the session took this snapshot before its workspace was moved, imports the store of the old path. */
export function followSnapshot({ store, owner }: SnapshotContext, id: string): void {
  const holds = (folder: string) => readLedger(folder, owner).some(({ took }) => took === id);
  if (holds(store.directory)) return;
  const parent = dirname(store.directory);
  const old = readdirSync(parent).find((name) => /^[0-9a-f]{32}$/.test(name) && holds(join(parent, name)));
  if (old) importOldStore(store, join(parent, old));
}

/** Imports the snapshots and ledgers from a moved workspace's old store. Objects are hard-linked, not copied. */
export function importOldStore(store: SnapshotStore, oldFolder: string): void {
  const objects = join(oldFolder, "objects");
  if (statOf(objects) === "absent") return;
  const names = readdirSync(objects, { recursive: true, encoding: "utf8" });
  // Link the .idx files last, since git treats a pack as present once its index is.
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
