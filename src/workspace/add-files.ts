import { accessSync, constants, type Stats } from "node:fs";
import { join } from "node:path";
import { setImmediate as breathe } from "node:timers/promises";
import { PerdureError } from "../core/errors.ts";
import type { Site } from "./capture.ts";
import { foldersOf, isPlainPath, joinItems, pathUnder, type RawPath, statOf } from "./paths.ts";
import { isUnsaved, type Notes, noteMode, notesFromJson, type Omission } from "./store.ts";

const PACK_FROM = 200;

/** Takes a snapshot of these files alone, ignored or not. With `base`, its other files are in the new one too. */
export function captureOnly(
  site: Site,
  paths: Set<RawPath>,
  base?: string,
  unsaved?: Notes["unsaved"],
): Promise<string> {
  const { store } = site;
  return store.withScratch(async (scratch) => {
    const index = join(scratch, "index");
    const notes = { ...(base ? await store.notes(base) : notesFromJson("{}")), omitted: new Map(), unsaved };
    if (base) {
      await store.git(["read-tree", `${base}:files`], { index });
      await store.stage(index, new Map(Array.from(paths, (path) => [path, undefined])));
    }
    const wanted = new Set([...paths].filter((path) => !unsaved || !isUnsaved(notes, path)));
    await addFiles(site, index, [...(await inspect(site, wanted, notes)).keys()]);
    return store.seal(index, notes);
  });
}

/** Finds which of these files can be taken, and notes their modes, or why they can't. */
export async function inspect(site: Site, suspects: Set<RawPath>, notes: Notes): Promise<Map<RawPath, Stats>> {
  const { root, limits } = site;
  if (suspects.size > limits.newFiles) throw tooLarge(root, `${limits.newFiles} new files`);
  const taken = new Map<RawPath, Stats>();
  const links = new Map<RawPath, boolean>();
  const isLink = (folder: RawPath) => {
    const stat = links.has(folder) ? undefined : statOf(pathUnder(root, folder));
    if (stat) links.set(folder, typeof stat !== "string" && stat.isSymbolicLink());
    return links.get(folder);
  };
  let bytes = 0;
  let seen = 0;
  for (const path of suspects) {
    // The model's reply is streaming through this same thread.
    if (++seen % 200 === 0) await breathe();
    notes.modes.delete(path);
    const found = site.hides(path) || foldersOf(path).some(isLink) ? undefined : examine(site, path);
    if (typeof found === "string") notes.omitted.set(path, found);
    if (typeof found !== "object") continue;
    taken.set(path, found);
    if (found.isFile()) noteMode(notes, path, found.mode & 0o777);
    bytes += found.size;
    if (bytes > limits.newBytes) throw tooLarge(root, `${Math.round(limits.newBytes / 2 ** 20)} MiB of new files`);
  }
  return taken;
}

function examine({ root, limits }: Site, path: RawPath): Stats | Omission | undefined {
  if (!isPlainPath(path)) return "reserved-name";
  const stat = statOf(pathUnder(root, path));
  if (typeof stat === "string") return stat === "absent" ? undefined : stat;
  if (stat.isSymbolicLink()) return /(^|\/)\.gitmodules$/i.test(path) ? "reserved-name" : stat;
  if (!stat.isFile()) return undefined;
  if (stat.size > limits.fileBytes) return "too-large";
  try {
    accessSync(pathUnder(root, path), constants.R_OK);
    return stat;
  } catch {
    return "unreadable";
  }
}

export async function addFiles({ store, root }: Site, index: string, paths: RawPath[]): Promise<void> {
  if (!paths.length) return;
  // Git streams "big" files into a pack, which beats a file for each. Before 2.38 it would make a pack for each.
  const packs = paths.length >= PACK_FROM && !/ 2\.([12]?\d|3[0-7])\./.test(String(await store.git(["version"])));
  const config: Record<string, string> = packs ? { "core.bigFileThreshold": "1" } : {};
  const args = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
  await store.git(args, { cwd: root, index, config, input: joinItems(paths.sort()) });
}

const tooLarge = (root: string, what: string) =>
  new PerdureError(
    "workspace-too-large",
    `${root} has more than ${what}. List what is generated in a .gitignore file, or work in a smaller folder.`,
  );
