// Runs on the host when a sandbox's owner has died, and removes the placeholders that the sandbox put in the workspace.

import { setTimeout as pause } from "node:timers/promises";
import { GitMirror } from "./git-mirror.ts";
import { Guards } from "./guards.ts";

const ROUNDS = 10;

/** The sandbox dies a moment after its owner. A path that stays mounted for longer belongs to another sandbox, which removes it. */
async function sweep(guards: Guards, mirrors: string[]): Promise<void> {
  for (let round = 1; round <= ROUNDS && !guards.removePlaceholders(); round++) await pause(round * 50);
  guards.restoreLinks();
  await pause(50);
  for (const folder of mirrors) GitMirror.recover(folder);
}

void sweep(new Guards(JSON.parse(process.argv[2] ?? "{}")), process.argv.slice(3));
