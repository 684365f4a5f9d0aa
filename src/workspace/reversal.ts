import { readdirSync } from "node:fs";
import { captureOnly } from "./add-files.ts";
import { attribute, entriesSince, renamesIn } from "./attribution.ts";
import type { Site } from "./capture.ts";
import type { Change, Exact, Kept, Move, Span } from "./changes.ts";
import { unsavedFolders } from "./ignored-files.ts";
import { carryOver } from "./merge.ts";
import { foldersOf, isAtOrBelow, pathUnder, type RawPath, readablePath, statOf } from "./paths.ts";
import { type Entry, sameEntry } from "./store.ts";

export interface ReversalOptions {
  /** Takes back changes that later edits conflict with, and with `all`, those thought to be somebody else's too. */
  overwrite?: "conflicts" | "all";
  /** Files and folders to leave as they are. */
  keep?: readonly RawPath[];
  /** Leaves all but these files and folders. */
  only?: readonly RawPath[];
}

/** How to take changes back. Its snapshots hold just the files concerned: as they are now, and as they should be. */
export interface Reversal {
  from: string;
  to: string;
  /** To be made after the files have been changed. */
  moves: Move[];
  kept: Kept[];
  /** Files in which later edits were carried over. */
  merged: RawPath[];
  /** Files whose change is only presumed to be the session's. */
  presumed: Set<RawPath>;
  /** Folders that no snapshot looked into. */
  unseen: RawPath[];
  renamed: RawPath[];
  inPlace: RawPath[];
}

type Files = Map<RawPath, Entry | undefined>;

/**
 * Works out how to take back these changes, given oldest first, and changes no file. Later edits are carried over.
 * Where they can't be, the file is kept as it is. Every file that the plan would replace is saved by it.
 */
export async function planReversal(
  site: Site,
  records: readonly (Span | Exact)[],
  options: ReversalOptions,
): Promise<Reversal> {
  const { root, store } = site;
  const kept = new Map<RawPath, Kept["reason"]>();
  const { steps, moves, presumed, unseen } = await stepsOf(site, records, kept, options.overwrite === "all");
  const from = await captureOnly(site, new Set(steps.flat().map(({ path }) => path)));
  const [files, { omitted }] = await Promise.all([store.files(from), store.notes(from)]);
  const { target, merged, renames, blocked } = await reverse(site, steps, files, Boolean(options.overwrite));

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
  for (const path of obstructed(root, files, target)) blocked.set(path, "obstructed");
  // A file that can't have its old name back keeps its new one.
  for (const move of renames) {
    const reason = blocked.get(move.from);
    if (reason && !target.get(move.to) && (files.has(move.to) || !target.has(move.to))) blocked.set(move.to, reason);
  }
  for (const [path, reason] of blocked) {
    target.delete(path);
    if (reason !== "chosen" || files.has(path)) kept.set(path, reason);
  }

  const back = moves.toReversed().filter((move) => {
    if (among(options.keep, move.from, move.to)) kept.set(move.to, "chosen");
    else if (isWanted(move.from, move.to)) return true;
    return false;
  });
  const isLinked = (path: RawPath) =>
    Object(statOf(pathUnder(root, path))).nlink > 1 && typeof files.get(path)?.mode === "number";
  return {
    from,
    to: await store.amend(from, target),
    moves: back.map((move) => ({ from: move.to, to: move.from })),
    kept: Array.from(kept, ([path, reason]) => ({ path, reason })).filter(({ path }) => isWanted(path)),
    merged: [...merged].filter((path) => target.has(path)),
    presumed,
    unseen: [...unseen],
    renamed: [...new Set([...renames, ...moves].flatMap((move) => renamedFolder(root, move)))],
    inPlace: [...target.keys()].filter(
      (path) => typeof target.get(path)?.mode === "number" && !presumed.has(path) && isLinked(path),
    ),
  };
}

/** The changes to take back, newest first, under the names that their files have after the later moves. */
async function stepsOf(
  site: Site,
  records: readonly (Span | Exact)[],
  kept: Map<RawPath, Kept["reason"]>,
  force: boolean,
) {
  const steps: Change[][] = [];
  const moves: Move[] = [];
  const presumed = new Set<RawPath>();
  const unseen = new Set<RawPath>();
  const first = records.find((record): record is Span => "from" in record && record.until !== undefined);
  const entries = first?.since ? entriesSince(site, first.since) : [];
  const follow = (path: RawPath, { from, to }: Move) => (isAtOrBelow(from, path) ? to + path.slice(from.length) : path);
  for (const record of records.toReversed()) {
    const span = "changes" in record ? undefined : record;
    const changes = "changes" in record ? record.changes : await attribute(site, record, entries, kept, force);
    const step = changes.map((change) => ({ ...change, path: moves.reduce(follow, change.path) })).reverse();
    steps.push(step.filter(({ path }) => !site.hides(path)));
    const isForeign = ({ to }: Move) => !force && (span?.background || span?.foreign?.includes(to));
    for (const move of record.moves?.filter(isForeign) ?? []) kept.set(move.to, "foreign");
    const own = record.moves?.filter((move) => !isForeign(move)) ?? [];
    moves.unshift(...own);
    if (!span) continue;
    for (const path of [...step.map((change) => change.path), ...own.map(({ to }) => to)]) presumed.add(path);
    if (!span.ignored) continue;
    for (const folder of unsavedFolders((await site.store.notes(span.ignored.to)).unsaved)) unseen.add(folder);
  }
  return { steps, moves, presumed, unseen };
}

/** What each file would be without the steps. `renames` come oldest first. */
async function reverse({ store }: Site, steps: Change[][], files: Map<RawPath, Entry>, overwrite: boolean) {
  const target: Files = new Map();
  const merged = new Set<RawPath>();
  const blocked = new Map<RawPath, Kept["reason"]>();
  const currentOf = (path: RawPath) => (target.has(path) ? target.get(path) : files.get(path));
  const originals: Files = new Map(steps.flat().map(({ path, before }) => [path, before]));
  const renames = steps.map(renamesIn);
  const everRenamed = new Set(renames.flat().flatMap(Object.values));
  for (const [position, step] of steps.entries()) {
    const done = new Set<RawPath>();
    const results: Files = new Map(step.map(({ path, after }) => [path, after]));
    // A file that was edited under its new name takes those edits back to its old one.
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
        const blend = await carryOver(store, change, current);
        if (blend) merged.add(path);
        if (blend || overwrite) target.set(path, blend ?? before);
        else blocked.set(path, "edited");
      }
    }
  }
  return { target, merged, blocked, renames: renames.flat().reverse() };
}

/** The files that can't come back, as a file that stays has the name of their folder, or a folder has theirs. */
function obstructed(root: string, files: Map<RawPath, Entry>, target: Files): RawPath[] {
  const goes = (path: RawPath) => target.has(path) && !target.get(path);
  const holdsFile = (path: RawPath, looksInside: boolean): boolean => {
    const stat = statOf(pathUnder(root, path));
    if (typeof stat === "string") return false;
    if (!stat.isDirectory()) return !goes(path);
    return (
      looksInside && readdirSync(pathUnder(root, path), "latin1").some((name) => holdsFile(`${path}/${name}`, true))
    );
  };
  return [...target.keys()]
    .filter((path) => target.get(path) && !files.has(path))
    .filter((path) => {
      const folders = foldersOf(path);
      // What seems to lie below a link that goes is not in the way.
      return !folders.some(goes) && (folders.some((folder) => holdsFile(folder, false)) || holdsFile(path, true));
    });
}

/** The folder whose renaming explains a file's, if its old name is free. */
function renamedFolder(root: string, move: Move): RawPath[] {
  const [from, to] = [move.from.split("/"), move.to.split("/")];
  const depth = to.length;
  while (from.length > 1 && to.length > 1 && from.at(-1) === to.at(-1)) for (const names of [from, to]) names.pop();
  return to.length < depth && statOf(pathUnder(root, from.join("/"))) === "absent" ? [to.join("/")] : [];
}
