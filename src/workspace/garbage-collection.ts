import { readdirSync, renameSync, rmSync, statSync, utimesSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { linesOf } from "./git.ts";
import { ledgerPath, ownersIn, readLedger } from "./ledger.ts";
import { statOf } from "./paths.ts";
import { objectIdsIn, SnapshotStore } from "./store.ts";

/** Where a store is while it is being deleted. */
export const trashOf = (folder: string) => `${folder}.expired`;

/** Renames the store before deleting it, since a half-deleted store would be corrupt. */
export async function removeStore(folder: string): Promise<void> {
  const trash = trashOf(folder);
  await rm(trash, { recursive: true, force: true });
  if (statOf(folder) !== "absent") renameSync(folder, trash);
  await rm(trash, { recursive: true, force: true });
}

/**
 * Deletes a session's ledger, and every object that is reachable from neither another session's ledger nor `needed`.
 */
export async function releaseSnapshots(folder: string, owner: string, needed: readonly string[]): Promise<void> {
  // Another process may be removing it still, or have died doing so.
  if (folder.endsWith(".expired")) return rm(folder, { recursive: true, force: true });
  try {
    await prune(folder, owner, needed);
  } catch (error) {
    // A worker that starts removes a dead one's stores whole, and may have taken this one meanwhile.
    if (statOf(folder) !== "absent") throw error;
    await rm(trashOf(folder), { recursive: true, force: true });
  }
}

async function prune(folder: string, owner: string, needed: readonly string[]): Promise<void> {
  const others = () => ownersIn(folder).filter((other) => other !== owner);
  if (!others().length && !needed.length) return removeStore(folder);
  if (statOf(folder) === "absent") return;
  const store = new SnapshotStore(folder);
  const objects = join(folder, "objects");
  // List the files first, so that objects which another session adds meanwhile are never deleted.
  const files = readdirSync(objects, { recursive: true, encoding: "utf8" });
  // The caches reference objects that are about to be deleted.
  for (const name of readdirSync(folder)) if (/^index-|\.json$/.test(name)) rmSync(join(folder, name), { force: true });
  const claimed = others().flatMap((other) => objectIdsIn(JSON.stringify(readLedger(folder, other))));
  const input = [...new Set([...needed, ...claimed])].map((id) => `${id}\n`).join("");
  const walk = ["rev-list", "--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any", "--stdin"];
  const reachable = new Set(linesOf(await store.git(walk, { input })));

  for (const file of files) {
    if (/^\w\w\/\w{38}$/.test(file) && !reachable.has(file.replace("/", "")))
      rmSync(join(objects, file), { force: true });
    if (/^pack\/pack-\w+\.idx$/.test(file))
      await prunePack(store, join(objects, file.replace(/\.idx$/, "")), reachable);
  }
  rmSync(ledgerPath(folder, owner), { force: true });
}

async function prunePack(store: SnapshotStore, pack: string, reachable: Set<string>): Promise<void> {
  const held = await store.objectsInPack(pack);
  const keep = held.filter((id) => reachable.has(id));
  if (keep.length === held.length) return;
  if (keep.length) {
    const made = await store.packInto(keep);
    // A pack's age decides when it expires.
    const { mtime } = statSync(`${pack}.pack`);
    utimesSync(made, mtime, mtime);
  }
  for (const end of ["idx", "pack", "rev", "mtimes"]) rmSync(`${pack}.${end}`, { force: true });
}
