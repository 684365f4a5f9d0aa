import * as fs from "node:fs";
import { basename, dirname } from "node:path";
import type { Change, Kept } from "./changes.ts";
import { foldersOf, inFolder, type RawPath, statOf } from "./paths.ts";
import { blobId, type Entry, type SnapshotStore, sameEntry } from "./store.ts";

const { O_NOFOLLOW, O_NONBLOCK, O_RDONLY } = fs.constants;
/** Always the same, so that a second attempt clears away what a crash left. */
const DRAFT = ".perdure-restoring";

/**
 * Makes these changes on disk, each file whole or not at all, and gives those that it had to leave. A file is touched
 * only if it is still what the change starts from, so running it again after a crash is safe. A folder that is left
 * empty is removed, unless it is older than `since`.
 */
export async function applyChanges(
  root: string,
  store: SnapshotStore,
  changes: readonly Change[],
  since = 0,
): Promise<Kept[]> {
  const kept: Kept[] = [];
  const apply = ({ path, before, after }: Change, write: (at: (name: string) => Buffer) => void) => {
    try {
      inFolder(root, dirname(path), Boolean(after), (at) => {
        const found = entryAt(at(basename(path)));
        if (sameEntry(found, before)) write(at);
        else if (!sameEntry(found, after)) kept.push({ path, reason: "edited" });
      });
    } catch (error) {
      const { code = "" } = error as NodeJS.ErrnoException;
      if (!after && ["ENOENT", "ENOTDIR"].includes(code)) return;
      if (!["ENOTDIR", "ELOOP", "EISDIR", "ENOTEMPTY", "EACCES", "EPERM", "EBUSY"].includes(code)) throw error;
      kept.push({ path, reason: "obstructed" });
    }
  };

  const removals = changes.filter(({ after }) => !after);
  for (const change of removals) apply(change, (at) => fs.unlinkSync(at(basename(change.path))));
  const emptied = new Set(removals.flatMap(({ path }) => foldersOf(path)));
  for (const folder of [...emptied].sort().reverse()) removeIfEmpty(root, folder, since);

  const writes = changes.flatMap(({ after, ...change }) => (after ? [{ ...change, after }] : []));
  const pending = writes.values();
  for await (const bytes of store.read(writes.map(({ after }) => after.blob))) {
    const change = pending.next().value;
    if (change) apply(change, (at) => replace(at(basename(change.path)), at(DRAFT), change.after, bytes));
  }
  return kept;
}

function entryAt(path: Buffer): Entry | undefined {
  const stat = fs.lstatSync(path, { throwIfNoEntry: false });
  if (!stat || stat.isDirectory()) return undefined;
  if (stat.isSymbolicLink()) return { blob: blobId(fs.readlinkSync(path, "buffer")), mode: "link" };
  if (!stat.isFile() || stat.size >= 2 ** 31) return { blob: "other", mode: 0 };
  const file = fs.openSync(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  try {
    return { blob: blobId(fs.readFileSync(file)), mode: stat.mode & 0o777 };
  } finally {
    fs.closeSync(file);
  }
}

function replace(path: Buffer, draft: Buffer, { mode }: Entry, bytes: Buffer): void {
  const old = statOf(path);
  if (typeof old !== "string" && old.isDirectory()) fs.rmdirSync(path);
  if (statOf(draft) !== "absent") fs.unlinkSync(draft);
  if (mode === "link") fs.symlinkSync(bytes, draft);
  else {
    const file = fs.openSync(draft, "wx", 0o600);
    try {
      fs.writeFileSync(file, bytes);
      if (typeof old !== "string" && process.getuid?.() === 0) fs.fchownSync(file, old.uid, old.gid);
      fs.fchmodSync(file, mode & 0o777);
    } finally {
      fs.closeSync(file);
    }
  }
  fs.renameSync(draft, path);
}

function removeIfEmpty(root: string, folder: RawPath, since: number): void {
  try {
    inFolder(root, dirname(folder), false, (at) => {
      const { birthtimeMs } = fs.lstatSync(at(basename(folder)));
      if (!birthtimeMs || birthtimeMs >= since) fs.rmdirSync(at(basename(folder)));
    });
  } catch {
    // It holds something else, or is gone already.
  }
}
