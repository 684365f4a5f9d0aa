import { readFileSync, readlinkSync } from "node:fs";
import { relative } from "node:path";
import type { SessionContext } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { addToLedger } from "../../workspace/ledger.ts";
import { rawPath, statOf } from "../../workspace/paths.ts";
import { Snapshots } from "../../workspace/snapshots.ts";
import type { Confinement } from "../confinement.ts";
import { lineage } from "../records.ts";

/**
 * Saves a file's present content, so that `perdure restore` can bring it back. Await it before you replace or remove
 * the file, whose path must be absolute. False if no file or link is there. It throws if the file can't be saved.
 */
export async function saveForRestore(
  ctx: SessionContext,
  { home, policy }: Confinement,
  path: string,
): Promise<boolean> {
  const stat = statOf(path);
  if (typeof stat === "string" || !(stat.isFile() || stat.isSymbolicLink())) return false;
  const { root, store } = new Snapshots({ workspace: policy.workspace, home }).site;
  const before = stat.isFile()
    ? { blob: await store.putQuickly(readFileSync(path), { flush: true }), mode: stat.mode & 0o777 }
    : { blob: await store.putQuickly(readlinkSync(path, "buffer"), { flush: true }), mode: "link" as const };
  const saved = [{ path: rawPath(isWithin(root, path) ? relative(root, path) : path), before }];
  addToLedger(store.directory, (lineage(ctx).at(-1) ?? ctx).session.id, { saved, by: "agent" });
  return true;
}
