import { existsSync, lstatSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { perdureHome } from "../settings/load.ts";
import type { SessionRow } from "../store/store.ts";

/** A command's receipt holds a second copy of its output. Gives the bytes that were freed. */
export function removeReceipts(rows: SessionRow[]): number {
  const sandboxes = join(perdureHome(), "sandboxes");
  let freed = 0;
  for (const folder of existsSync(sandboxes) ? readdirSync(sandboxes) : []) {
    if (!rows.some(({ id }) => folder.startsWith(`${id}-`))) continue;
    freed += sizeOf(join(sandboxes, folder));
    rmSync(join(sandboxes, folder), { recursive: true, force: true });
  }
  return freed;
}

/** The bytes in a file or a folder, if there is one. */
export function sizeOf(path: string): number {
  if (!existsSync(path)) return 0;
  const stats = lstatSync(path);
  return stats.isDirectory() ? readdirSync(path).reduce((sum, name) => sum + sizeOf(join(path, name)), 0) : stats.size;
}
