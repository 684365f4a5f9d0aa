import type { Dirent } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";

const FOLDERS_AT_ONCE = 64;

/** Visits all that is beneath a folder, shallowest first, following no link. `visit` says whether to enter a folder. */
export async function walk(root: string, visit: (path: string, entry: Dirent) => boolean): Promise<void> {
  const folders = [root];
  const list = async (folder: string) => {
    // A folder that has gone, or that the user cannot list, is one that a command cannot list either.
    for (const entry of await readdir(folder, { withFileTypes: true }).catch(() => [])) {
      const path = join(folder, entry.name);
      if (visit(path, entry) && entry.isDirectory()) folders.push(path);
    }
  };
  while (folders.length > 0) await Promise.all(folders.splice(0, FOLDERS_AT_ONCE).map(list));
}
