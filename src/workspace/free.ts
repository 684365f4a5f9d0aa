import { readdirSync, readFileSync, renameSync, rmSync, statSync, utimesSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { linesOf } from "./git.ts";
import { ledgerPath, ownersIn, readLedger } from "./ledger.ts";
import { statOf } from "./paths.ts";
import { SnapshotStore } from "./store.ts";

/** Every object that a record names, in whatever field. */
export const objectIdsIn = (text: string): string[] => text.match(/\b[0-9a-f]{40}\b/g) ?? [];

/** It is moved aside first, since half a store would never work again. */
export async function removeStore(folder: string): Promise<void> {
  const doomed = `${folder}.expired`;
  await rm(doomed, { recursive: true, force: true });
  if (statOf(folder) !== "absent") renameSync(folder, doomed);
  await rm(doomed, { recursive: true, force: true });
}

/** Deletes whatever in a snapshot folder no other session's ledger leads to, nor any of the objects in `needed`. */
export async function release(folder: string, owner: string, needed: readonly string[]): Promise<void> {
  const others = () => ownersIn(folder).filter((other) => other !== owner);
  if (!others().length && !needed.length) return removeStore(folder);
  const store = new SnapshotStore(folder);
  const objects = join(folder, "objects");
  // Only these can go. What another session adds from now on is safe.
  const files = readdirSync(objects, { recursive: true, encoding: "utf8" });
  // The caches name objects that are about to go.
  for (const name of readdirSync(folder)) if (/^index-|\.json$/.test(name)) rmSync(join(folder, name), { force: true });
  const claimed = others().flatMap((other) => objectIdsIn(JSON.stringify(readLedger(folder, other))));
  const input = [...new Set([...needed, ...claimed])].map((id) => `${id}\n`).join("");
  const walk = ["rev-list", "--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any", "--stdin"];
  const kept = new Set(linesOf(await store.git(walk, { input })));

  for (const file of files) {
    if (/^\w\w\/\w{38}$/.test(file) && !kept.has(file.replace("/", ""))) rmSync(join(objects, file), { force: true });
    if (/^pack\/pack-\w+\.idx$/.test(file)) await prunePack(store, join(objects, file.replace(/\.idx$/, "")), kept);
  }
  rmSync(ledgerPath(folder, owner), { force: true });
}

async function prunePack(store: SnapshotStore, pack: string, kept: Set<string>): Promise<void> {
  const held = objectIdsIn(String(await store.git(["show-index"], { input: readFileSync(`${pack}.idx`) })));
  const staying = held.filter((id) => kept.has(id));
  if (staying.length === held.length) return;
  if (staying.length) {
    const made = await store.packInto(staying);
    // A pack's age decides when it expires.
    const { mtime } = statSync(`${pack}.pack`);
    utimesSync(made, mtime, mtime);
  }
  for (const end of ["idx", "pack", "rev", "mtimes"]) rmSync(`${pack}.${end}`, { force: true });
}
