import { rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

/** The lock is held for a few synchronous writes, so one this old belongs to a process that died. */
const ABANDONED_LOCK = 10_000;

/** Does synchronous work while no other process does so for this folder. */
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
    if (made && Math.abs(Date.now() - made) > ABANDONED_LOCK) rmSync(path, { force: true });
    return false;
  }
}
