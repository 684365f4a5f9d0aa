import { applyPatch, structuredPatch } from "diff";
import type { Versions } from "./memory-folder.ts";

const patchOf = ({ before, after }: Versions, context: number) =>
  structuredPatch("", "", before, after, undefined, undefined, { context });

/** Applies a change to a text that was edited since. Returns undefined if its lines are gone. */
export function reapplyChange(versions: Versions, current: string): string | undefined {
  const { before, after } = versions;
  if (current === before) return after;
  if (after.startsWith(before)) return current + after.slice(before.length);
  // Context lines distinguish identical lines, but may have been edited since, so also try with none.
  for (const context of [2, 0]) {
    const patched = applyPatch(current, patchOf(versions, context));
    if (patched !== false) return patched;
  }
}

/** A change as the hunks of a unified diff. */
export function diffOf(change: Versions): string {
  const { hunks } = patchOf(change, 2);
  return hunks
    .flatMap((hunk) => [`@@ -${hunk.oldStart},${hunk.oldLines} +${hunk.newStart},${hunk.newLines} @@`, ...hunk.lines])
    .join("\n");
}
