import * as fs from "node:fs";
import { basename, dirname } from "node:path";
import type { Change, Move, SkippedFile } from "./changes.ts";
import { inFolderNoFollow, isAtOrBelow, parentFolders, pathUnder, type RawPath, statOf } from "./paths.ts";
import { blobId, type FileEntry, type SnapshotStore, sameEntry } from "./store.ts";

const { O_NOFOLLOW, O_NONBLOCK, O_RDONLY, O_TRUNC, O_WRONLY } = fs.constants;
const OBSTRUCTED_CODES = ["ENOTDIR", "ELOOP", "EISDIR", "ENOTEMPTY", "EACCES", "EPERM", "EBUSY", "EINVAL", "EXDEV"];
/** A fixed name, so that a retry cleans up after a crash. */
const TEMPORARY_NAME = ".perdure-restoring";

export interface ApplyOptions {
  /** A folder that is left empty is removed, unless it is older than this. */
  since?: number;
  /** Folders that got their names by a rename. They are removed when empty, however old. */
  renamed?: RawPath[];
  /** Files that keep their hard links, since they are known to have had them all along. */
  inPlace?: RawPath[];
}

/**
 * Applies the changes, each file atomically, and returns the files that it skipped. A file is touched only if it still
 * matches `before`, so it is safe to run again after a crash.
 */
export async function applyChanges(
  root: string,
  store: SnapshotStore,
  changes: readonly Change[],
  options: ApplyOptions = {},
): Promise<SkippedFile[]> {
  const skipped: SkippedFile[] = [];
  const apply = ({ path, before, after }: Change, write: (at: (name: string) => Buffer) => void) => {
    try {
      inFolderNoFollow(root, dirname(path), Boolean(after), (at) => {
        const found = entryAt(at(basename(path)));
        if (sameEntry(found, before)) write(at);
        else if (!sameEntry(found, after)) skipped.push({ path, reason: "edited" });
      });
    } catch (error) {
      const { code = "" } = error as NodeJS.ErrnoException;
      if (!after && ["ENOENT", "ENOTDIR"].includes(code)) return;
      if (!OBSTRUCTED_CODES.includes(code)) throw error;
      skipped.push({ path, reason: "obstructed" });
    }
  };

  const removals = changes.filter(({ after }) => !after);
  for (const change of removals) apply(change, (at) => fs.unlinkSync(at(basename(change.path))));
  removeEmptied(
    root,
    removals.map(({ path }) => path),
    options,
  );

  const writes = changes.flatMap(({ after, ...change }) => (after ? [{ ...change, after }] : []));
  const pending = writes.values();
  for await (const bytes of store.read(writes.map(({ after }) => after.blob))) {
    const change = pending.next().value;
    if (!change) break;
    const write = options.inPlace?.includes(change.path) ? overwrite : replace;
    apply(change, (at) => write(at(basename(change.path)), change.after, bytes, at(TEMPORARY_NAME)));
  }
  return skipped;
}

/** Applies the renames without overwriting anything, and returns those that it skipped. It is idempotent. */
export function applyMoves(root: string, moves: readonly Move[], options: ApplyOptions = {}): SkippedFile[] {
  const skipped: SkippedFile[] = [];
  for (const { from, to } of moves) {
    if (statOf(pathUnder(root, from)) === "absent") continue;
    try {
      inFolderNoFollow(root, dirname(from), false, (source) =>
        inFolderNoFollow(root, dirname(to), true, (target) => {
          if (statOf(target(basename(to))) === "absent") fs.renameSync(source(basename(from)), target(basename(to)));
          else skipped.push({ path: from, reason: "obstructed" });
        }),
      );
    } catch (error) {
      if (!OBSTRUCTED_CODES.includes(Object(error).code)) throw error;
      skipped.push({ path: from, reason: "obstructed" });
    }
    removeEmptied(root, [from], options);
  }
  return skipped;
}

function overwrite(path: Buffer, { mode }: FileEntry, bytes: Buffer): void {
  const file = fs.openSync(path, O_WRONLY | O_TRUNC | O_NOFOLLOW | O_NONBLOCK);
  try {
    fs.writeFileSync(file, bytes);
    if (mode !== "link") fs.fchmodSync(file, mode & 0o777);
  } finally {
    fs.closeSync(file);
  }
}

function removeEmptied(root: string, paths: RawPath[], { since = 0, renamed = [] }: ApplyOptions): void {
  for (const folder of [...new Set(paths.flatMap(parentFolders))].sort().reverse()) {
    removeIfEmpty(root, folder, renamed.some((top) => isAtOrBelow(top, folder)) ? 0 : since);
  }
}

function entryAt(path: Buffer): FileEntry | undefined {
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

function replace(path: Buffer, { mode }: FileEntry, bytes: Buffer, temporary: Buffer): void {
  const old = statOf(path);
  if (typeof old !== "string" && old.isDirectory()) fs.rmdirSync(path);
  if (statOf(temporary) !== "absent") fs.unlinkSync(temporary);
  if (mode === "link") fs.symlinkSync(bytes, temporary);
  else {
    const file = fs.openSync(temporary, "wx", 0o600);
    try {
      fs.writeFileSync(file, bytes);
      if (typeof old !== "string" && process.getuid?.() === 0) fs.fchownSync(file, old.uid, old.gid);
      fs.fchmodSync(file, mode & 0o777);
    } finally {
      fs.closeSync(file);
    }
  }
  fs.renameSync(temporary, path);
}

function removeIfEmpty(root: string, folder: RawPath, since: number): void {
  try {
    inFolderNoFollow(root, dirname(folder), false, (at) => {
      const { birthtimeMs } = fs.lstatSync(at(basename(folder)));
      if (!birthtimeMs || birthtimeMs >= since) fs.rmdirSync(at(basename(folder)));
    });
  } catch {
    // It is not empty, or is already gone.
  }
}
