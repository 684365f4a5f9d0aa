import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import type { Change } from "./changes.ts";
import type { FileEntry, SnapshotStore } from "./store.ts";

/** Reverts one change with a three-way merge, keeping later edits. Returns undefined on a conflict. */
export async function revertByMerge(
  store: SnapshotStore,
  { before, after }: Change,
  current?: FileEntry,
): Promise<FileEntry | undefined> {
  if (!before || !after || !current || [before, after, current].some(({ mode }) => mode === "link")) return undefined;
  const mode = current.mode === after.mode ? before.mode : current.mode;
  if (current.blob === after.blob) return { blob: before.blob, mode };
  if (before.blob === after.blob) return { blob: current.blob, mode };
  return store.withScratch(async (folder) => {
    const versions: string[] = [];
    for await (const bytes of store.read([current.blob, after.blob, before.blob])) {
      const path = join(folder, String(versions.length));
      writeFileSync(path, bytes);
      versions.push(path);
    }
    const bytes = await store.git(["merge-file", "--stdout", ...versions]).catch((error) => {
      // It fails on a conflict, and on a binary file.
      if (!(error instanceof PerdureError && error.code === "git-failed")) throw error;
    });
    return bytes ? { blob: await store.put(bytes), mode } : undefined;
  });
}
