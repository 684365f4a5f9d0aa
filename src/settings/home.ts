import { homedir } from "node:os";
import { join, resolve } from "node:path";

/** The folder that holds the store, the user's settings and what they trust. */
export function perdureHome(env: NodeJS.ProcessEnv = process.env): string {
  return resolve(env.PERDURE_HOME || join(homedir(), ".perdure"));
}
