import { spawnSync } from "node:child_process";

/**
 * For `test.skipIf(lacks("postgres"))`: whether any of the programs is not on the path.
 * CI sets PERDURE_NO_SKIP, so there the test runs regardless, and fails if the program is missing.
 */
export function lacks(...programs: string[]): boolean {
  if (process.env.PERDURE_NO_SKIP) return false;
  return programs.some((program) => spawnSync("sh", ["-c", 'command -v "$0"', program]).status !== 0);
}
