import { hash } from "node:crypto";
import type { Stats } from "node:fs";
import { type FileHandle, open, readFile, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { PerdureError } from "../../core/errors.ts";

export interface Replacement {
  /** A real path. */
  path: string;
  data: Buffer;
  old?: Stats;
  /** The same in every attempt, so that one removes what a killed one left. */
  name: string;
  /** Where a file that is written in place is saved first. */
  copy: string;
  /** The hash that the file must still have, or null if it must still be missing. */
  replaces?: string | null;
}

/** A rename is atomic, but it would break the file's hard links. */
export async function replaceFile(replacement: Replacement): Promise<void> {
  const { path, data, old, name } = replacement;
  if (old && old.nlink > 1) return writeInPlace(replacement);
  const temporary = join(dirname(path), `.perdure-${name}.tmp`);
  try {
    await create(temporary, data, old ? 0o600 : 0o666, old);
    await checkUnchanged(replacement);
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true });
    throw error;
  }
  await syncFolderOf(path);
}

async function writeInPlace(replacement: Replacement): Promise<void> {
  const { path, data, copy } = replacement;
  const before = await readFile(path);
  await create(copy, before, 0o600);
  await syncFolderOf(copy);
  await checkUnchanged(replacement);
  const file = await open(path, "r+");
  try {
    await overwrite(file, data).catch(async (error) => {
      // The old content's space is still the file's, so this works on a full disk.
      await overwrite(file, before);
      throw error;
    });
  } finally {
    await file.close();
  }
  await rm(copy, { force: true });
}

/** It truncates last, so at any moment each byte is the old one or the new one. */
async function overwrite(file: FileHandle, data: Buffer): Promise<void> {
  for (let at = 0; at < data.length; ) at += (await file.write(data, at, data.length - at, at)).bytesWritten;
  await file.truncate(data.length);
  await file.sync();
}

/** Whatever is already at the path is neither followed nor reused. */
async function create(path: string, data: Buffer, mode: number, like?: Stats): Promise<void> {
  await rm(path, { force: true });
  const file = await open(path, "wx", mode);
  try {
    await file.writeFile(data);
    if (like) {
      // Only root may change a file's owner.
      await file.chown(like.uid, like.gid).catch(() => {});
      await file.chmod(like.mode & 0o7777);
    }
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Checked last, since a sync can take long enough for an editor to save. */
async function checkUnchanged({ path, replaces }: Replacement): Promise<void> {
  if (replaces === undefined) return;
  const now = await readFile(path).then(
    (bytes) => hash("sha256", bytes, "base64url"),
    () => null,
  );
  if (now !== replaces) {
    throw new PerdureError(
      "file-changed",
      `Nothing was changed: something else has just written ${path}. Read it again.`,
    );
  }
}

async function syncFolderOf(path: string): Promise<void> {
  const folder = await open(dirname(path), "r");
  await folder.sync().finally(() => folder.close());
}
