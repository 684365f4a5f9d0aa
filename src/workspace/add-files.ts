import type { Stats } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { PerdureError } from "../core/errors.ts";
import type { SnapshotContext } from "./capture.ts";
import { isReadable, isSafePath, joinNul, parentFolders, pathUnder, type RawPath, statOf } from "./paths.ts";
import { isUnsaved, noteMode, notesFromJson, type Omission, type SnapshotNotes } from "./store.ts";

const MIN_FILES_TO_PACK = 200;

/** Takes a snapshot of these files alone, ignored or not, less those `dropped`. With `base`, its other files are kept. */
export function captureFiles(
  context: SnapshotContext,
  paths: Set<RawPath>,
  { base, unsaved, dropped }: { base?: string; unsaved?: SnapshotNotes["unsaved"]; dropped?: RawPath[] } = {},
): Promise<string> {
  const { store } = context;
  return store.withScratch(async (scratch) => {
    const index = join(scratch, "index");
    const notes = { ...(base ? await store.notes(base) : notesFromJson("{}")), omitted: new Map(), unsaved };
    if (base) {
      await store.git(["read-tree", `${base}:files`], { index });
      await store.stage(index, new Map(Array.from(paths, (path) => [path, undefined])));
    }
    const wanted = new Set([...paths].filter((path) => !unsaved || !isUnsaved(notes, path)));
    for (const path of dropped ?? []) {
      wanted.delete(path);
      notes.modes.delete(path);
    }
    await addFiles(context, index, [...(await selectFiles(context, wanted, notes)).keys()]);
    return store.writeSnapshot(index, notes);
  });
}

/** Returns the candidates that a snapshot can hold. Records in `notes` their modes, and why any other is omitted. */
export async function selectFiles(
  context: SnapshotContext,
  candidates: Set<RawPath>,
  notes: SnapshotNotes,
): Promise<Map<RawPath, Stats>> {
  const { root, limits } = context;
  if (candidates.size > limits.newFiles) throw tooLarge(root, `${limits.newFiles} new files`);
  const selected = new Map<RawPath, Stats>();
  const links = new Map<RawPath, boolean>();
  const isLink = (folder: RawPath) => {
    const stat = links.has(folder) ? undefined : statOf(pathUnder(root, folder));
    if (stat) links.set(folder, typeof stat !== "string" && stat.isSymbolicLink());
    return links.get(folder);
  };
  let bytes = 0;
  let seen = 0;
  for (const path of candidates) {
    // Yields to the event loop, which is also streaming the model's reply.
    if (++seen % 200 === 0) await setImmediate();
    notes.modes.delete(path);
    const found = context.hides(path) || parentFolders(path).some(isLink) ? undefined : statOrOmission(context, path);
    if (typeof found === "string") notes.omitted.set(path, found);
    if (typeof found !== "object") continue;
    selected.set(path, found);
    if (found.isFile()) noteMode(notes, path, found.mode & 0o777);
    bytes += found.size;
    if (bytes > limits.newBytes) throw tooLarge(root, `${Math.round(limits.newBytes / 2 ** 20)} MiB of new files`);
  }
  return selected;
}

function statOrOmission({ root, limits }: SnapshotContext, path: RawPath): Stats | Omission | undefined {
  if (!isSafePath(path)) return "reserved-name";
  const stat = statOf(pathUnder(root, path));
  if (typeof stat === "string") return stat === "absent" ? undefined : stat;
  if (stat.isSymbolicLink()) return /(^|\/)\.gitmodules$/i.test(path) ? "reserved-name" : stat;
  if (!stat.isFile()) return undefined;
  if (stat.size > limits.fileBytes) return "too-large";
  return isReadable(pathUnder(root, path)) ? stat : "unreadable";
}

export async function addFiles({ store, root }: SnapshotContext, index: string, paths: RawPath[]): Promise<void> {
  if (!paths.length) return;
  // Git streams "big" files into a pack, which beats a file for each. Before 2.38 it would make a pack for each.
  const packs =
    paths.length >= MIN_FILES_TO_PACK && !/ 2\.([12]?\d|3[0-7])\./.test(String(await store.git(["version"])));
  const config: Record<string, string> = packs ? { "core.bigFileThreshold": "1" } : {};
  const args = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
  await store.git(args, { cwd: root, index, config, input: joinNul(paths.sort()) });
}

const tooLarge = (root: string, what: string) =>
  new PerdureError(
    "workspace-too-large",
    `${root} has more than ${what}. List what is generated in a .gitignore file, or work in a smaller folder.`,
  );
