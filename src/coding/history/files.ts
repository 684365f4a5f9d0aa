// The files' side of undo and diff.

import type { Event } from "../../index.ts";
import type { Change, Kept, Span } from "../../workspace/changes.ts";
import { readablePath } from "../../workspace/paths.ts";
import { endStretch, snapshotsOf } from "./stretch.ts";
import { isOpen, movedTo, type Place, type Stretch, timelineOf } from "./timeline.ts";

export interface ChangedFile {
  path: string;
  change: "added" | "changed" | "deleted";
}

export interface KeptFile {
  path: string;
  reason: Kept["reason"];
}

/** What a session has done to its workspace, less the turns that were undone and the user's own edits. */
export interface SessionDiff {
  files: ChangedFile[];
  patch: Buffer;
  /** What the diff lacks, and why. */
  warnings: string[];
}

export const describeChanges = (changes: Change[]): ChangedFile[] =>
  changes.map(({ path, before, after }) => ({
    path: readablePath(path),
    change: before ? (after ? "changed" : "deleted") : "added",
  }));

export const describeKept = (kept: Kept[]): KeptFile[] =>
  kept.map(({ path, reason }) => ({ path: readablePath(path), reason }));

/** The stretches that can be reversed together: those in the latest workspace that have both their snapshots. */
export function spansOf(stretches: readonly Stretch[]): { place?: Place; spans: Span[]; warnings: string[] } {
  const last = stretches.findLast(({ to }) => to);
  const spans: Span[] = [];
  const warnings = new Set<string>();
  for (const { from, to, foreign, fault, workspace } of stretches) {
    if (!from || !to) warnings.add(`A turn has no snapshot, so its changes to files are left out. ${fault ?? ""}`);
    else if (workspace !== last?.workspace)
      warnings.add(`Changes in ${workspace}, an earlier workspace, are left out.`);
    else spans.push({ from, to, foreign });
  }
  const place = last && { workspace: last.workspace, denyRead: last.denyRead, protectedPaths: last.protectedPaths };
  return { place, spans, warnings: [...warnings] };
}

export async function diffOf(
  events: readonly Event[],
  home: string,
  { last = false, binary = false },
  /** A copy of the session's own folder, to read in its place. */
  folder?: string,
): Promise<SessionDiff> {
  const { turns } = timelineOf(events);
  const stretches: Stretch[] = [];
  for (const stretch of (last ? turns.slice(-1) : turns)
    .flatMap((turn) => turn.stretches)
    .map((one) => movedTo(folder, one))) {
    stretches.push(isOpen(stretch) ? await endStretch(stretch, home, events) : stretch);
  }
  const { place, spans, warnings } = spansOf(stretches);
  if (!place) return { files: [], patch: Buffer.alloc(0), warnings };
  const snapshots = snapshotsOf(place, home);
  const present: Span[] = [];
  for (const span of spans) if (await snapshots.site.store.holds(span.from)) present.push(span);
  if (present.length < spans.length)
    warnings.push("Some turns are left out, since their snapshots have expired or are elsewhere.");
  const { from: now, to: without, kept } = await snapshots.planReversal(present, "conflicts");
  const [changes, patch] = await Promise.all([
    snapshots.changes(without, now),
    snapshots.patch(without, now, { binary }),
  ]);
  const foreign = describeKept(kept).filter(({ reason }) => reason === "foreign");
  if (foreign.length) {
    const names = foreign.slice(0, 10).map(({ path }) => path);
    warnings.push(`Changes made while no call was running are left out, as in ${names.join(", ")}.`);
  }
  return { files: describeChanges(changes), patch, warnings };
}
