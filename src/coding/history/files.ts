// The files' side of undo.

import { PerdureError } from "../../index.ts";
import type { Change, Exact, Kept, Move, Span } from "../../workspace/changes.ts";
import { objectIdsIn } from "../../workspace/free.ts";
import { addToLedger } from "../../workspace/ledger.ts";
import { rawPath, readablePath } from "../../workspace/paths.ts";
import { type ApplyOptions, applyMoves } from "../../workspace/restore.ts";
import { endInterval, followMove, snapshotsOf } from "./interval.ts";
import { type FileUndo, isExact, isOpen, type Place, placeOf, type Write } from "./timeline.ts";
import type { UndoRequest } from "./undo.ts";

export interface ChangedFile {
  path: string;
  change: "added" | "changed" | "deleted" | "moved";
  /** Where a file or folder that is moved was before. */
  from?: string;
  /** It changed while a command ran. That may have been the person's doing, or another program's. */
  presumed?: true;
}

export interface KeptFile {
  path: string;
  reason: Kept["reason"];
}

/** What an undo does to the files. */
export interface FilePlan {
  files: ChangedFile[];
  /** Files in which later edits are carried over. */
  merged: string[];
  kept: KeptFile[];
  warnings: string[];
  change?: FileUndo;
}

/** Where a session's files and snapshots are. */
export interface Whereabouts {
  home: string;
  /** The session's id. */
  owner: string;
  /** Where it works now, which may be a new name for the folder in its log. */
  workspace?: string;
}

const MAX_NAMED = 5;

export const describeChange = ({ path, before, after }: Change): ChangedFile => ({
  path: readablePath(path),
  change: before ? (after ? "changed" : "deleted") : "added",
});

export const describeKept = (kept: Kept[]): KeptFile[] =>
  kept.map(({ path, reason }) => ({ path: readablePath(path), reason }));

export const someOf = (names: string[]) =>
  names.slice(0, MAX_NAMED).join(", ") + (names.length > MAX_NAMED ? ` and ${names.length - MAX_NAMED} more` : "");

/** The writes that can be taken back together: those in the latest workspace whose snapshots are all here. */
export async function reversible(writes: readonly Write[], { home, owner, workspace }: Whereabouts) {
  const warnings = new Set<string>();
  const found: (Place & (Span | Exact))[] = [];
  for (const given of followMove(writes, workspace, home)) {
    const write = isOpen(given) ? await endInterval(given, home, { lost: true, enter: false }) : given;
    if (isExact(write)) {
      if (!write.covered && (write.changes.length || write.moves?.length)) found.push(write);
    } else if (write.from && write.to) found.push({ ...write, from: write.from, to: write.to });
    else warnings.add(`Changes that have no snapshot are left out. ${write.fault ?? ""}`);
  }
  const last = found.at(-1);
  if (!last) return { records: [], warnings: [...warnings] };
  const snapshots = snapshotsOf(last, home, owner);
  const idsOf = (record: Span | Exact) =>
    objectIdsIn(
      JSON.stringify(
        "changes" in record
          ? record.changes.map(({ before, after }) => [before, after])
          : [record.from, record.to, record.ignored],
      ),
    );
  const missing = await snapshots.site.store.missing(found.flatMap(idsOf));
  const records = found.filter((record) => {
    if (record.workspace !== last.workspace)
      warnings.add(`Changes in ${record.workspace}, an earlier workspace, are left out.`);
    else if (!idsOf(record).some((id) => missing.has(id))) return true;
    else warnings.add("Changes whose snapshots have expired, or are on another machine, are left out.");
    return false;
  });
  return { place: placeOf(last), snapshots, records, warnings: [...warnings] };
}

/** An undo's own changes, as writes that a redo can take back. */
async function writesOf(change: FileUndo, where: Whereabouts): Promise<Write[]> {
  const [here = change] = followMove([change], where.workspace, where.home);
  const snapshots = snapshotsOf(here, where.home, where.owner);
  const write = { ...placeOf(here), turn: 0, since: 0 };
  return [
    { ...write, changes: await snapshots.changes(change.from, change.to) },
    { ...write, changes: [], moves: change.moves },
  ];
}

/** Works out how to take back some writes, and changes no file. */
export async function planFiles(
  source: readonly Write[] | FileUndo,
  where: Whereabouts,
  { force, keep, only }: UndoRequest,
): Promise<FilePlan> {
  const nothing = { files: [], merged: [], kept: [] };
  try {
    const writes = "workspace" in source ? await writesOf(source, where) : source;
    const { place, snapshots, records, warnings } = await reversible(writes, where);
    if (!place || !records.length) {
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
    if (unseen.length && !only) warnings.push(`Not checked, since no snapshot holds such folders: ${someOf(unseen)}`);
    const change = { ...place, from, to, moves, renamed, inPlace, since: writes[0]?.since };
    return { change, files, kept: describeKept(plan.kept), merged: plan.merged.map(readablePath), warnings };
  } catch (error) {
    // Anything else may pass, and is better tried again than done by half.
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

/** Carries out a plan's changes to files, and gives those that it had to leave. It can be repeated. */
export async function applyFiles(change: FileUndo, { home, owner }: Whereabouts): Promise<KeptFile[]> {
  const snapshots = snapshotsOf(change, home, owner);
  // From here on `restore` knows what is replaced, even if this undo never ends.
  addToLedger(snapshots.site.store.directory, owner, { span: { from: change.from, to: change.to }, by: "undo" });
  return describeKept(await snapshots.apply(change, optionsOf(change)));
}

export const moveBack = (change: FileUndo): KeptFile[] =>
  describeKept(applyMoves(change.workspace, change.moves ?? [], optionsOf(change)));
