// What belongs to one test file. A process runs many files and loads this module once, so set-up.ts renews it for each.

import { mkdirSync, mkdtempSync, realpathSync, rmSync } from "node:fs";
import { join } from "node:path";
import { inject, vi } from "vitest";

const SETTINGS = /^(npm_config_|PIP_|XDG_CONFIG_HOME$|PERDURE_(HOME|STORE|OBJECTS)$)|_(API_KEY|BASE_URL)$/i;
const ENVIRONMENT = Object.fromEntries(Object.entries(process.env).filter(([name]) => !SETTINGS.test(name)));

/** Not in /tmp. Sandboxes have their own, so a test of what they hide would pass there for the wrong reason. */
export const SCRATCH = join(inject("realHome"), ".cache", "perdure-tests");

let home = "";
const cleanUps: (() => unknown)[] = [];

/** The file's own home, even while a test has changed `HOME`. */
export const fileHome = () => home;

/** `afterAll` for a module that test files import, whose own would run only for the first of them. */
export const afterFile = (cleanUp: () => unknown) => void cleanUps.push(cleanUp);

/** Gives the file an empty home, and takes away the developer's keys and settings and what the last file changed. */
export function beginFile(): void {
  vi.useRealTimers().unstubAllGlobals().unstubAllEnvs();
  mkdirSync(SCRATCH, { recursive: true });
  home = realpathSync(mkdtempSync(join(SCRATCH, "/")));
  for (const name of Object.keys(process.env)) delete process.env[name];
  Object.assign(process.env, ENVIRONMENT, { HOME: home });
}

export async function endFile(): Promise<void> {
  for (const cleanUp of cleanUps.splice(0)) await cleanUp();
  removeFolder(home);
}

/**
 * What a killed process started may write a moment longer, as a snapshot's git does. `rmSync` lists each folder once,
 * whatever its `maxRetries`, so a file that comes after that needs another pass.
 */
export function removeFolder(path: string, passes = 20): void {
  try {
    rmSync(path, { recursive: true, force: true });
  } catch (error) {
    if (Object(error).code !== "ENOTEMPTY" || passes === 1) throw error;
    removeFolder(path, passes - 1);
  }
}
