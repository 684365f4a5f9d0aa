import { readdirSync } from "node:fs";
import { captureFiles } from "./add-files.ts";
import { attribute, entriesSince, renamesIn } from "./attribution.ts";
import type { SnapshotContext } from "./capture.ts";
import {
  type Change,
  type ChangeSpan,
  type ExactChanges,
  entriesAfter,
  type Move,
  type SkippedFile,
} from "./changes.ts";
import { unsavedFolders } from "./ignored-files.ts";
import { revertByMerge } from "./merge.ts";
import { isAtOrBelow, parentFolders, pathUnder, type RawPath, readablePath, statOf } from "./paths.ts";
import { type FileEntry, sameEntry } from "./store.ts";

export interface ReversalOptions {
  /** Also reverts changes that conflict with later edits, and with `all`, those presumed to be someone else's. */
  overwrite?: "conflicts" | "all";
  /** Files and folders to leave as they are. */
  keep?: readonly RawPath[];
  /** Reverts only these files and folders. */
  only?: readonly RawPath[];
}

/** A plan to revert changes. Its snapshots hold only the affected files: as they are now, and as they should be. */
export interface Reversal {
  from: string;
  to: string;
  /** To be made after the files have been changed. */
  moves: Move[];
  kept: SkippedFile[];
  /** Files whose later edits were kept by a merge. */
  merged: RawPath[];
  /** Files whose change is only presumed to be the session's. */
  presumed: Set<RawPath>;
  /** Folders that no snapshot covers. */
  unseen: RawPath[];
  renamed: RawPath[];
  inPlace: RawPath[];
}

type EntriesByPath = Map<RawPath, FileEntry | undefined>;

/**
 * Plans how to revert these changes, given oldest first, without touching any file. Later edits are merged in, and a
 * file that cannot be merged is skipped. Every file that the plan would replace is saved first.
 */
export async function planReversal(
  context: SnapshotContext,
  records: readonly (ChangeSpan | ExactChanges)[],
  options: ReversalOptions,
): Promise<Reversal> {
  const { root, store } = context;
  const skipped = new Map<RawPath, SkippedFile["reason"]>();
  const { steps, moves, presumed, unseen } = await changesToRevert(
    context,
    records,
    skipped,
    options.overwrite === "all",
  );
  const from = await captureFiles(context, new Set(steps.flat().map(({ path }) => path)));
  const [files, { omitted }] = await Promise.all([store.files(from), store.notes(from)]);
  const { target, merged, renames, blocked } = await revertSteps(context, steps, files, Boolean(options.overwrite));

  // A name that is not UTF-8 can only be given as it was shown.
  const among = (tops: readonly RawPath[] = [], ...paths: RawPath[]) =>
    paths.some((path) => tops.some((top) => isAtOrBelow(readablePath(top), readablePath(path))));
  const partners = renames.filter((move) => among(options.only, move.from, move.to)).flatMap(Object.values);
  const isWanted = (...paths: RawPath[]) => !options.only || among([...options.only, ...partners], ...paths);
  for (const [path, reason] of omitted) blocked.set(path, reason);
  for (const [path, entry] of target) {
    if (!isWanted(path) || sameEntry(entry, files.get(path))) target.delete(path);
    else if (among(options.keep, path)) blocked.set(path, "chosen");
  }
  for (const path of blocked.keys()) target.delete(path);
  for (const path of findObstructed(root, files, target)) blocked.set(path, "obstructed");
  // A file that can't have its old name back keeps its new one.
  for (const move of renames) {
    const reason = blocked.get(move.from);
    if (reason && !target.get(move.to) && (files.has(move.to) || !target.has(move.to))) blocked.set(move.to, reason);
  }
  for (const [path, reason] of blocked) {
    target.delete(path);
    if (reason !== "chosen" || files.has(path)) skipped.set(path, reason);
  }

  const reversedMoves: Move[] = [];
  for (const { from, to } of moves.toReversed()) {
    if (among(options.keep, from, to)) skipped.set(to, "chosen");
    else if (isWanted(from, to)) reversedMoves.push({ from: to, to: from });
  }
  const isLinked = (path: RawPath) =>
    Object(statOf(pathUnder(root, path))).nlink > 1 && typeof files.get(path)?.mode === "number";
  return {
    from,
    to: await store.amend(from, target),
    moves: reversedMoves,
    kept: Array.from(skipped, ([path, reason]) => ({ path, reason })).filter(({ path }) => isWanted(path)),
    merged: [...merged].filter((path) => target.has(path)),
    presumed,
    unseen: [...unseen],
    renamed: [...new Set([...renames, ...moves].flatMap((move) => renamedFolder(root, move)))],
    inPlace: [...target.keys()].filter(
      (path) => typeof target.get(path)?.mode === "number" && !presumed.has(path) && isLinked(path),
    ),
  };
}

/** The changes to revert, newest first, under the names that their files have after later moves. */
async function changesToRevert(
  context: SnapshotContext,
  records: readonly (ChangeSpan | ExactChanges)[],
  skipped: Map<RawPath, SkippedFile["reason"]>,
  force: boolean,
) {
  const steps: Change[][] = [];
  const moves: Move[] = [];
  const presumed = new Set<RawPath>();
  const unseen = new Set<RawPath>();
  const first = records.find((record): record is ChangeSpan => "from" in record && record.until !== undefined);
  const entries = first?.since ? entriesSince(context, first.since) : [];
  const follow = (path: RawPath, { from, to }: Move) => (isAtOrBelow(from, path) ? to + path.slice(from.length) : path);
  for (const record of records.toReversed()) {
    const span = "changes" in record ? undefined : record;
    const changes = "changes" in record ? record.changes : await attribute(context, record, entries, skipped, force);
    const step = changes.map((change) => ({ ...change, path: moves.reduce(follow, change.path) })).reverse();
    steps.push(step.filter(({ path }) => !context.hides(path)));
    const isForeign = ({ to }: Move) => !force && (span?.background || span?.foreign?.includes(to));
    for (const move of record.moves?.filter(isForeign) ?? []) skipped.set(move.to, "foreign");
    const own = record.moves?.filter((move) => !isForeign(move)) ?? [];
    moves.unshift(...own);
    if (!span) continue;
    for (const path of [...step.map((change) => change.path), ...own.map(({ to }) => to)]) presumed.add(path);
    if (!span.ignored) continue;
    for (const folder of unsavedFolders((await context.store.notes(span.ignored.to)).unsaved)) unseen.add(folder);
  }
  return { steps, moves, presumed, unseen };
}

/** What each file would be without the steps. `renames` come oldest first. */
async function revertSteps(
  { store }: SnapshotContext,
  steps: Change[][],
  files: Map<RawPath, FileEntry>,
  overwrite: boolean,
) {
  const target: EntriesByPath = new Map();
  const merged = new Set<RawPath>();
  const blocked = new Map<RawPath, SkippedFile["reason"]>();
  const currentOf = (path: RawPath) => (target.has(path) ? target.get(path) : files.get(path));
  const originals: EntriesByPath = new Map(steps.flat().map(({ path, before }) => [path, before]));
  const renames = steps.map(renamesIn);
  const everRenamed = new Set(renames.flat().flatMap(Object.values));
  for (const [position, step] of steps.entries()) {
    const done = new Set<RawPath>();
    const results = entriesAfter(step);
    // A file that was edited after a rename keeps those edits when it gets its old name back.
    for (const { from, to } of renames[position] ?? []) {
      const current = currentOf(to);
      if (!current || currentOf(from) || sameEntry(current, results.get(to))) continue;
      target.set(from, current).set(to, undefined);
      merged.add(from);
      done.add(from).add(to);
    }
    for (const change of step) {
      const { path, before, after } = change;
      const isBackAlready = !everRenamed.has(path) && sameEntry(files.get(path), originals.get(path));
      if (done.has(path) || isBackAlready) continue;
      const current = currentOf(path);
      // A file tool does not know which permission bits a new file will get.
      if (sameEntry(current, after) || (!before && current?.blob === after?.blob)) target.set(path, before);
      else if (!sameEntry(current, before)) {
        const mergedEntry = await revertByMerge(store, change, current);
        if (mergedEntry) merged.add(path);
        if (mergedEntry || overwrite) target.set(path, mergedEntry ?? before);
        else blocked.set(path, "edited");
      }
    }
  }
  return { target, merged, blocked, renames: renames.flat().reverse() };
}

/** The files that cannot be restored, because a file now has their folder's name or a folder has theirs. */
function findObstructed(root: string, files: Map<RawPath, FileEntry>, target: EntriesByPath): RawPath[] {
  const isDeleted = (path: RawPath) => target.has(path) && !target.get(path);
  const holdsFile = (path: RawPath, looksInside: boolean): boolean => {
    const stat = statOf(pathUnder(root, path));
    if (typeof stat === "string") return false;
    if (!stat.isDirectory()) return !isDeleted(path);
    return (
      looksInside && readdirSync(pathUnder(root, path), "latin1").some((name) => holdsFile(`${path}/${name}`, true))
    );
  };
  return [...target.keys()]
    .filter((path) => target.get(path) && !files.has(path))
    .filter((path) => {
      const folders = parentFolders(path);
      // A path below a symlink that will be deleted is not obstructed.
      return !folders.some(isDeleted) && (folders.some((folder) => holdsFile(folder, false)) || holdsFile(path, true));
    });
}

/** The renamed folder that explains a file's move, if its old name is free. */
function renamedFolder(root: string, move: Move): RawPath[] {
  const [from, to] = [move.from.split("/"), move.to.split("/")];
  const depth = to.length;
  while (from.length > 1 && to.length > 1 && from.at(-1) === to.at(-1)) for (const names of [from, to]) names.pop();
  return to.length < depth && statOf(pathUnder(root, from.join("/"))) === "absent" ? [to.join("/")] : [];
}
