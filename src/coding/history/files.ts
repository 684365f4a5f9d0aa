// Plans and applies the file changes of an undo.

import { PerdureError } from "../../index.ts";
import type { Change, ChangeSpan, ExactChanges, Move, SkippedFile } from "../../workspace/changes.ts";
import { addToLedger } from "../../workspace/ledger.ts";
import { type RawPath, rawPath, readablePath } from "../../workspace/paths.ts";
import { type ApplyOptions, applyMoves } from "../../workspace/restore.ts";
import { type FileEntry, objectIdsIn, type SnapshotStore, sameEntry } from "../../workspace/store.ts";
import { abbreviateList } from "../abbreviate.ts";
import { endInterval, followMove, snapshotsOf } from "./interval.ts";
import {
  type ExactWrite,
  type FileUndo,
  isExact,
  isOpen,
  locationOf,
  type SnapshotLocation,
  type WriteRecord,
} from "./timeline.ts";
import type { UndoRequest } from "./undo.ts";

export interface ChangedFile {
  path: string;
  change: "added" | "changed" | "deleted" | "moved";
  /** Where a file or folder that is moved was before. */
  from?: string;
  /** It changed while a command ran, so the user or another program may have changed it instead. */
  presumed?: true;
}

export interface KeptFile {
  path: string;
  reason: SkippedFile["reason"];
}

/** What an undo does to the files. */
export interface FilePlan {
  files: ChangedFile[];
  /** Files whose later edits are kept by a merge. */
  merged: string[];
  kept: KeptFile[];
  warnings: string[];
  change?: FileUndo;
}

/** Where a session's files and snapshots are. */
export interface SessionLocation {
  home: string;
  /** The session's id. */
  owner: string;
  /** The current workspace, which may have moved since the log named it. */
  workspace?: string;
}

type Reversible = ExactWrite | (SnapshotLocation & ChangeSpan);

export const describeChange = ({ path, before, after }: Change): ChangedFile => ({
  path: readablePath(path),
  change: before ? (after ? "changed" : "deleted") : "added",
});

export const describeKept = (kept: SkippedFile[]): KeptFile[] =>
  kept.map(({ path, reason }) => ({ path: readablePath(path), reason }));

/** The writes that can be reverted together: those in the latest workspace whose snapshots are all on this machine. */
export async function reversibleWrites(writes: readonly WriteRecord[], { home, owner, workspace }: SessionLocation) {
  const warnings = new Set<string>();
  const found: Reversible[] = [];
  for (const given of followMove(writes, workspace, home)) {
    const write = isOpen(given) ? await endInterval(given, home, { lost: true, enter: false }) : given;
    if (isExact(write)) {
      if (write.changes.length || write.moves?.length) found.push(write);
    } else if (write.from && write.to) found.push({ ...write, from: write.from, to: write.to });
    else warnings.add(`Changes that have no snapshot are left out. ${write.fault ?? ""}`);
  }
  const last = found.at(-1);
  if (!last) return { records: [], warnings: [...warnings] };
  const snapshots = snapshotsOf(last, home, owner);
  const idsOf = (record: ChangeSpan | ExactChanges) =>
    objectIdsIn(
      JSON.stringify(
        "changes" in record
          ? record.changes.map(({ before, after }) => [before, after])
          : [record.from, record.to, record.ignored],
      ),
    );
  const missing = await snapshots.context.store.missing(found.flatMap(idsOf));
  const present = found.filter((record) => {
    if (record.workspace !== last.workspace)
      warnings.add(`Changes in ${record.workspace}, an earlier workspace, are left out.`);
    else if (!idsOf(record).some((id) => missing.has(id))) return true;
    else warnings.add("Changes whose snapshots have expired, or are on another machine, are left out.");
    return false;
  });
  const records = await withoutRepeats(present, snapshots.context.store);
  return { location: locationOf(last), snapshots, records, warnings: [...warnings] };
}

/**
 * Drops each exact change that its write interval has too. A change is recorded before it is made, so the interval may
 * have ended in between, with the file still as it was.
 */
async function withoutRepeats(records: Reversible[], store: SnapshotStore): Promise<Reversible[]> {
  const kept: Reversible[] = [];
  let interval: ChangeSpan | undefined;
  let atEnd: Map<RawPath, FileEntry>[] | undefined;
  for (const record of records) {
    if (!("changes" in record)) [interval, atEnd] = [record, undefined];
    if (!("changes" in record) || !record.covered || !interval) kept.push(record);
    else {
      const ends = interval.ignored ? [interval.to, interval.ignored.to] : [interval.to];
      atEnd ??= await Promise.all(ends.map((id) => store.files(id)));
      const [main, ignored] = atEnd;
      const changes = record.changes.filter(({ path, before }) =>
        sameEntry(main?.get(path) ?? ignored?.get(path), before),
      );
      if (changes.length) kept.push({ ...record, changes });
    }
  }
  return kept;
}

/** An undo's own changes, as writes that a redo can revert. */
async function writesOf(change: FileUndo, where: SessionLocation): Promise<WriteRecord[]> {
  const [here = change] = followMove([change], where.workspace, where.home);
  const snapshots = snapshotsOf(here, where.home, where.owner);
  const write = { ...locationOf(here), turn: 0, since: 0 };
  return [
    { ...write, changes: await snapshots.changes(change.from, change.to) },
    { ...write, changes: [], moves: change.moves },
  ];
}

/** Plans how to revert some writes, without touching any file. */
export async function planFiles(
  source: readonly WriteRecord[] | FileUndo,
  where: SessionLocation,
  { force, keep, only }: UndoRequest,
): Promise<FilePlan> {
  const nothing = { files: [], merged: [], kept: [] };
  try {
    const writes = "workspace" in source ? await writesOf(source, where) : source;
    const { location, snapshots, records, warnings } = await reversibleWrites(writes, where);
    if (!location || !records.length) {
      return {
        ...nothing,
        warnings: warnings.map((text, position) => (position ? text : `No file was restored. ${text}`)),
      };
    }
    const options = {
      overwrite: force ? "all" : undefined,
      keep: keep?.map(rawPath),
      only: only?.map(rawPath),
    } as const;
    const { from, to, moves, renamed, inPlace, ...plan } = await snapshots.planReversal(records, options);
    const flag = (path: string) => (plan.presumed.has(path) ? { presumed: true as const } : {});
    const files = [
      ...(await snapshots.changes(from, to)).map((change) => ({ ...describeChange(change), ...flag(change.path) })),
      ...moves.map((move) => ({ ...describeMove(move), ...flag(move.from) })),
    ];
    const unseen = plan.unseen.filter((folder) => !moves.some((move) => move.from === folder)).map(readablePath);
    if (unseen.length && !only)
      warnings.push(`Not checked, since no snapshot holds such folders: ${abbreviateList(unseen)}`);
    const change = { ...location, from, to, moves, renamed, inPlace, since: writes[0]?.since };
    return { change, files, kept: describeKept(plan.kept), merged: plan.merged.map(readablePath), warnings };
  } catch (error) {
    // Any other error may be temporary, and a retry is better than a partial undo.
    if (!(error instanceof PerdureError && ["no-snapshot", "no-workspace", "no-git"].includes(error.code))) throw error;
    return { ...nothing, warnings: [`No file was restored. ${error.message}`] };
  }
}

export const describeMove = ({ from, to }: Move): ChangedFile => ({
  path: readablePath(to),
  change: "moved",
  from: readablePath(from),
});

const optionsOf = ({ since, renamed, inPlace }: FileUndo): ApplyOptions => ({ since, renamed, inPlace });

/** Applies a plan's file changes, and returns the files that it skipped. It is idempotent. */
export async function applyFiles(change: FileUndo, { home, owner }: SessionLocation): Promise<KeptFile[]> {
  const snapshots = snapshotsOf(change, home, owner);
  // From here on `restore` knows what is replaced, even if this undo never ends.
  addToLedger(snapshots.context.store.directory, owner, { span: { from: change.from, to: change.to }, by: "undo" });
  return describeKept(await snapshots.apply(change, optionsOf(change)));
}

export const undoMoves = (change: FileUndo): KeptFile[] =>
  describeKept(applyMoves(change.workspace, change.moves ?? [], optionsOf(change)));
