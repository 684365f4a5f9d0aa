// Runs on the host when a sandbox's owner has died, and takes back what that sandbox had put in the workspace.

import { setTimeout as pause } from "node:timers/promises";
import { GitMirror } from "./git-mirror.ts";
import { Guards } from "./guards.ts";

const ROUNDS = 10;

/** The sandbox dies a moment after its owner. What is mounted for longer is another's, which then removes it. */
async function sweep(guards: Guards, mirrors: string[]): Promise<void> {
  for (let round = 1; round <= ROUNDS && !guards.removeStandIns(); round++) await pause(round * 50);
  guards.restoreLinks();
  await pause(50);
  for (const folder of mirrors) GitMirror.recover(folder);
}

void sweep(new Guards(JSON.parse(process.argv[2] ?? "{}")), process.argv.slice(3));
