import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { opaqueId } from "../../core/session-id.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { eventsOf } from "../../store/walk.ts";
import { releaseSnapshots } from "../../workspace/garbage-collection.ts";
import { ledgerPath } from "../../workspace/ledger.ts";
import { snapshotFolderOf } from "../../workspace/snapshots.ts";
import { objectIdsIn } from "../../workspace/store.ts";

const PAGE = 200;

/**
 * Frees a session's snapshots and saved files, except what other sessions still need. Call it just before the session
 * is deleted or erased, since its log says where they are.
 */
export async function freeSnapshots(store: Store, row: SessionRow, home: string): Promise<void> {
  const parent = join(home, "snapshots");
  if (!existsSync(parent)) return;
  const { owner, workspaces } = await usageOf(store, row);
  const named = [...workspaces].map((workspace) => snapshotFolderOf(workspace, home));
  const folders = readdirSync(parent)
    .map((name) => join(parent, name))
    .filter((folder) => named.includes(folder) || existsSync(ledgerPath(folder, owner)));
  if (!folders.length) return;
  // A fork uses its original's snapshots, and a session of an earlier version has no ledger.
  const needed: string[][] = [];
  // A program's session need not name its workspace.
  const isNear = ({ workspace, index }: SessionRow) =>
    workspace ? workspace === row.workspace || workspaces.has(workspace) : index.agent === row.index.agent;
  let page: SessionRow[] = [];
  do {
    page = await store.list({ parent: null, before: page.at(-1), limit: PAGE });
    for (const other of page)
      if (other.id !== row.id && isNear(other)) needed.push((await usageOf(store, other)).objects);
  } while (page.length === PAGE);
  for (const folder of folders) {
    await releaseSnapshots(folder, owner, needed.flat()).catch((error) => {
      // A worker that clears up after a dead one may have removed the whole folder.
      if (existsSync(folder)) throw error;
    });
  }
}

async function usageOf(store: Store, row: SessionRow) {
  const usage = { owner: "", workspaces: new Set<string>(), objects: [] as string[] };
  for await (const { type, data } of eventsOf(store, row)) {
    if (type === "session.created" || type === "session.forked") usage.owner = opaqueId(JSON.parse(data).key);
    // A log from a file may name any folder.
    if (type === "session.imported") Object.assign(usage, { workspaces: new Set(), objects: [] });
    if (type !== "record") continue;
    const { namespace, value } = JSON.parse(data);
    if (!/^(history|perdure_undo)\b/.test(namespace)) continue;
    const workspace = value?.workspace ?? value?.change?.workspace;
    if (workspace) usage.workspaces.add(workspace);
    for (const id of objectIdsIn(data)) usage.objects.push(id);
  }
  return usage;
}
