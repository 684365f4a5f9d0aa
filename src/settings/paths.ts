import { realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";

/** Returns undefined instead of throwing, for a file that may be missing or unreadable. */
export function orUndefined<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** With links resolved, if the path exists. */
export const realPath = (path: string) => orUndefined(() => realpathSync.native(path)) ?? resolve(path);

export const isFile = (path: string) => orUndefined(() => statSync(path).isFile()) ?? false;

/** Changes whenever the file or folder does, or appears or goes. */
export function stampAt(path: string): string {
  const stats = orUndefined(() => statSync(path, { throwIfNoEntry: false }));
  return `${stats?.ino} ${stats?.size} ${stats?.ctimeMs}`;
}

export const expandHome = (path: string) => path.replace(/^~(?=\/|$)/, homedir);
