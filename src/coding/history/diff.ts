import { sessionIdOf } from "../../core/session-id.ts";
import type { Event } from "../../index.ts";
import { type Change, type ChangeSpan, type ExactChanges, entriesAfter } from "../../workspace/changes.ts";
import { ignoredNow } from "../../workspace/ignore.ts";
import { type RawPath, rawPath, readablePath } from "../../workspace/paths.ts";
import type { Snapshots } from "../../workspace/snapshots.ts";
import { abbreviateList } from "../abbreviate.ts";
import { type ChangedFile, describeChange, reversibleWrites, type SessionLocation } from "./files.ts";
import type { DiffOptions } from "./index.ts";
import { type LoggedTurn, timelineOf } from "./timeline.ts";

export interface FileDiff extends ChangedFile {
  /** This file's part of the patch. It is empty if only permission bits changed that a patch can't show. */
  patch: string;
  linesAdded: number;
  linesRemoved: number;
}

/** A session's changes to its workspace, without undone turns or anyone else's edits. */
export interface SessionDiff {
  files: FileDiff[];
  patch: Buffer;
  /** What the diff lacks, and why. */
  warnings: string[];
}

/** The difference between two snapshots that hold only the files concerned. */
export interface NetChange {
  snapshots: Snapshots;
  from: string;
  to: string;
  changes: Change[];
  presumed: ReadonlySet<RawPath>;
}

export async function diffOf(
  events: readonly Event[],
  home: string,
  { last = false, binary = false, only, workspace }: DiffOptions,
  /** A copy of the session's own folder, to read in its place. */
  copy?: string,
): Promise<SessionDiff> {
  const { turns, inCopy } = timelineOf(events, copy);
  const where = { home, owner: sessionIdOf(events), workspace: inCopy ? undefined : workspace };
  const { net, warnings } = await netChangeOf(last ? turns.slice(-1) : turns, where, { only });
  if (!net) return { files: [], patch: Buffer.alloc(0), warnings };
  const { snapshots, from, to, changes, presumed } = net;
  const [patch, plain] = await Promise.all([
    snapshots.patch(from, to, { binary }),
    snapshots.patch(from, to, { renames: false }),
  ]);
  const parts = splitPatch(plain.toString());
  const files = changes.map((change, position): FileDiff => {
    const patch = parts[position] ?? "";
    const lines = patch.split(/^@@/m).slice(1).join("\n@@");
    const [linesAdded = 0, linesRemoved = 0] = [/\n\+/g, /\n-/g].map((sign) => lines.match(sign)?.length ?? 0);
    return {
      ...describeChange(change),
      presumed: presumed.has(change.path) || undefined,
      patch,
      linesAdded,
      linesRemoved,
    };
  });
  return { files, patch, warnings };
}

/** The net change of these turns, found by reverting them from the current files, after reverting `later`. */
export async function netChangeOf(
  turns: readonly LoggedTurn[],
  where: SessionLocation,
  { only, later = [] }: { only?: string[]; later?: readonly LoggedTurn[] } = {},
): Promise<{ net?: NetChange; warnings: string[] }> {
  const recordsOf = (some: readonly LoggedTurn[]) =>
    reversibleWrites(
      some.flatMap((turn) => turn.writes),
      where,
    );
  const [{ snapshots, records, warnings }, since] = await Promise.all([recordsOf(turns), recordsOf(later)]);
  if (!snapshots || !records.length) return { warnings };
  const { store } = snapshots.context;
  const options = { overwrite: "conflicts", only: only?.map(rawPath) } as const;
  const laterRecords = since.snapshots?.root === snapshots.root ? since.records : [];
  const [plan, laterPlan] = await Promise.all([
    snapshots.planReversal([...records, ...laterRecords], options),
    laterRecords.length ? snapshots.planReversal(laterRecords, options) : undefined,
  ]);
  const end = await store.amend(
    plan.from,
    entriesAfter(laterPlan ? await snapshots.changes(laterPlan.from, laterPlan.to) : []),
  );
  const all = await snapshots.changes(plan.to, end);
  const changes = await notIgnored(snapshots, all, records);
  const to = changes.length === all.length ? end : await store.amend(plan.to, entriesAfter(changes));
  const foreign = plan.kept.filter(({ reason }) => reason === "foreign").map(({ path }) => readablePath(path));
  if (foreign.length)
    warnings.push(`Changes made while no call was running are left out, as in ${abbreviateList(foreign)}.`);
  return { net: { snapshots, from: plan.to, to, changes, presumed: plan.presumed }, warnings };
}

/** Ignored files often hold secrets, so a diff shows one only if it was not ignored when a command changed it. */
async function notIgnored(
  snapshots: Snapshots,
  changes: Change[],
  records: (ChangeSpan | ExactChanges)[],
): Promise<Change[]> {
  const ignored = await ignoredNow(
    snapshots.context.store,
    snapshots.root,
    changes.map(({ path }) => path),
  );
  for (const record of records) {
    if (!ignored.size || "changes" in record) continue;
    for (const { path, before } of await snapshots.changes(record.from, record.to)) if (before) ignored.delete(path);
  }
  return changes.filter(({ path }) => !ignored.has(path));
}

/** One for each file, in git's order. A file that became a link has two sections with one heading. */
function splitPatch(patch: string): string[] {
  const parts = new Map<string, string>();
  for (const section of patch.split(/(?<=\n)(?=diff --git )/)) {
    const heading = section.slice(0, section.indexOf("\n"));
    parts.set(heading, (parts.get(heading) ?? "") + section);
  }
  return [...parts.values()];
}
