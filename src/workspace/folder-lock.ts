import { rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

/** The lock is held for a few synchronous writes, so one this old belongs to a process that died. */
const STALE_LOCK_MS = 10_000;

/** Runs synchronous work under a lock on the folder that is shared between processes. */
export async function withFolderLock<T>(folder: string, work: () => T): Promise<T> {
  const lock = join(folder, "lock");
  while (!tryLock(lock)) await pause(20);
  try {
    return work();
  } finally {
    rmSync(lock, { force: true });
  }
}

function tryLock(path: string): boolean {
  try {
    writeFileSync(path, "", { flag: "wx" });
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
    const made = statSync(path, { throwIfNoEntry: false })?.mtimeMs;
    if (made && Math.abs(Date.now() - made) > STALE_LOCK_MS) rmSync(path, { force: true });
    return false;
  }
}
