import { existsSync, lstatSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { opaqueId } from "../runtime/run.ts";
import { perdureHome } from "../settings/load.ts";
import type { SessionRow, Store } from "../store/store.ts";
import { eventsOf } from "../store/walk.ts";

/** A command's receipt holds a second copy of its output, so it goes if `erase` succeeds. Gives the bytes freed. */
export async function withReceiptsRemoved(
  store: Store,
  row: SessionRow,
  erase: () => Promise<unknown>,
): Promise<number> {
  // A tree's receipts are filed under its root's key, which only the log holds.
  let root = row;
  while (root.parent) root = (await store.find(root.tenant, { id: root.parent })) ?? { ...root, parent: undefined };
  let key = "";
  for await (const { type, data } of eventsOf(store, root)) {
    if (type === "session.created" || type === "session.forked") key = JSON.parse(data).key;
  }
  await erase();

  const sandboxes = join(perdureHome(), "sandboxes");
  let freed = 0;
  for (const folder of existsSync(sandboxes) ? readdirSync(sandboxes) : []) {
    if (!folder.startsWith(`${opaqueId(key)}-`)) continue;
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
