import { relative } from "node:path";
import type { SessionContext } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { addToLedger } from "../../workspace/ledger.ts";
import { rawPath, statOf } from "../../workspace/paths.ts";
import { saveFile } from "../../workspace/saved.ts";
import { Snapshots } from "../../workspace/snapshots.ts";
import { blobId } from "../../workspace/store.ts";
import type { Confinement } from "../confinement.ts";
import { rootOf } from "../records.ts";
import { copyOf } from "../writers/copies.ts";
import { recorderOf } from "./recorder.ts";

function snapshotContextOf(ctx: SessionContext, confinement: Confinement) {
  const { workspace } = recorderOf(ctx, confinement).location;
  return new Snapshots({ workspace, home: confinement.home, owner: rootOf(ctx).session.id }).context;
}

/**
 * Saves a file's present content, so that `perdure restore` can bring it back. Await it before you replace or remove
 * the file, whose path must be absolute. False if no file or link is there. It throws if the file can't be saved.
 */
export async function saveForRestore(ctx: SessionContext, confinement: Confinement, path: string): Promise<boolean> {
  const { root, store, owner } = snapshotContextOf(ctx, confinement);
  const before = await saveFile(store, path);
  const saved = [{ path: rawPath(isWithin(root, path) ? relative(root, path) : path), before }];
  if (before) addToLedger(store.directory, owner, { saved, by: "agent" });
  return before !== undefined;
}

/**
 * Saves and records what a tool is about to do to the file at this real path, so that undo knows it line by line.
 * `before` is undefined for a new file. It throws if the old content can't be saved.
 */
export async function recordFileChange(
  ctx: SessionContext,
  confinement: Confinement,
  { path, before, after }: { path: string; before?: Buffer; after: Buffer },
): Promise<void> {
  const { mode: sandbox, tier, workspace, addedDirectories = [] } = confinement.policy;
  // Any other place that a sandbox can write, such as its /tmp, is not this machine's.
  const isHere = sandbox === "off" || [workspace, ...addedDirectories].some((folder) => isWithin(folder, path));
  // What a subagent does in a copy is recorded when it is merged.
  if (tier?.kind === "ssh" || !isHere || copyOf(ctx)) return;
  const { root, store, owner } = snapshotContextOf(ctx, confinement);
  if (!isWithin(root, path)) return void (await saveForRestore(ctx, confinement, path));
  const stat = statOf(path);
  const mode = typeof stat === "object" ? stat.mode & 0o777 : undefined;
  await Promise.all([before, after].map((bytes) => bytes && store.putLoose(bytes, { flush: true })));
  const change = {
    path: rawPath(relative(root, path)),
    before: before && { blob: blobId(before), mode: mode ?? 0o644 },
    after: { blob: blobId(after), mode: mode ?? 0o644 },
  };
  await recorderOf(ctx, confinement).beforeChange(rootOf(ctx), [change]);
  addToLedger(store.directory, owner, { changes: [change], by: "agent" });
}
