import { messageOf, PerdureError } from "../../core/errors.ts";

/** SQLite's primary result codes and system error codes, grouped by remedy. */
const KINDS: Record<number | string, keyof typeof MESSAGES> = {
  3: "read-only",
  5: "busy",
  6: "busy",
  8: "read-only",
  10: "io",
  11: "damaged",
  13: "full",
  14: "read-only",
  26: "invalid",
  EACCES: "read-only",
  EPERM: "read-only",
  EROFS: "read-only",
  ENOSPC: "full",
  EDQUOT: "full",
  EEXIST: "misplaced",
  ENOTDIR: "misplaced",
};

const MESSAGES = {
  busy: "another process has kept it locked. Let that process go on, or end it, then try again",
  damaged: "the file is damaged. Restore it from a backup",
  full: "the disk is full. Free some space, then try again: all that was recorded is safe",
  invalid: "the file is not a Perdure store. Choose another path, or move the file away",
  io: "the disk refused a read or write. Check for a full disk, a quota or a limit on file size, then try again",
  misplaced: "part of its path is a file, not a folder. Choose another path",
  "read-only": "it or its folder is read-only, or belongs to someone else. Fix the permissions, or choose another path",
};

function kindOf(error: unknown) {
  const { errcode, code } = Object(error) as { errcode?: number; code?: string };
  return KINDS[errcode === undefined ? String(code) : errcode & 0xff];
}

export const isBusy = (error: unknown) =>
  error instanceof PerdureError ? error.code === "store-busy" : kindOf(error) === "busy";

export const storeError = (path: string, kind: keyof typeof MESSAGES, cause?: unknown) =>
  new PerdureError(`store-${kind}`, `Cannot use the store at ${path}: ${MESSAGES[kind]}.`, { cause });

/** Turns an error from SQLite or the file system into one with a cause and a remedy. */
export function explain(path: string, error: unknown): PerdureError {
  if (error instanceof PerdureError) return error;
  const kind = kindOf(error);
  if (kind) return storeError(path, kind, error);
  return new PerdureError("store-failed", `Cannot use the store at ${path}: ${messageOf(error)}.`, { cause: error });
}
