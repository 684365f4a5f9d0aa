import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { capture, type Site } from "./capture.ts";
import { ignoredAt } from "./ignore.ts";
import { foldersOf, isPlainPath, type RawPath, splitItems } from "./paths.ts";
import { type Entry, entryOf, type Omission, omits, type SnapshotStore, sameEntry } from "./store.ts";

/** A file that differs between two snapshots. One that is new has no `before`, and one that is gone no `after`. */
export interface Change {
  path: RawPath;
  before?: Entry;
  after?: Entry;
}

/** The changes from one snapshot to another, less those to files that somebody else touched meanwhile. */
export interface Span {
  from: string;
  to: string;
  foreign?: RawPath[];
}

/** A file that is left as it is, and why. */
export interface Kept {
  path: RawPath;
  reason: Omission | "edited" | "foreign" | "ignored" | "obstructed";
}

/** How to take spans back: from the workspace as it is now, to what it would be without them. */
export interface Reversal extends Span {
  kept: Kept[];
  /** Files in which later edits were carried over. */
  merged: RawPath[];
}

export async function changesBetween({ store, hides }: Site, from: string, to: string): Promise<Change[]> {
  const [old, current] = await Promise.all([store.notes(from), store.notes(to)]);
  const items = splitItems(await store.git(["diff-tree", "-r", "-z", "--no-renames", `${from}:files`, `${to}:files`]));
  const changes = new Map<RawPath, Change>();
  for (let position = 0; position < items.length; position += 2) {
    const [header = "", path = ""] = items.slice(position, position + 2);
    const [oldMode, newMode, oldBlob = "", newBlob = "", status] = header.slice(1).split(" ");
    const before = status === "A" ? undefined : entryOf(old, path, oldMode, oldBlob);
    changes.set(path, { path, before, after: status === "D" ? undefined : entryOf(current, path, newMode, newBlob) });
  }
  const chmodded = [...old.modes.keys(), ...current.modes.keys()].filter(
    (path) => !changes.has(path) && old.modes.get(path) !== current.modes.get(path),
  );
  if (chmodded.length) {
    const [before, after] = await Promise.all([store.files(from), store.files(to)]);
    for (const path of chmodded) changes.set(path, { path, before: before.get(path), after: after.get(path) });
  }
  return [...changes.values()].filter(({ path }) => isPlainPath(path) && !hides(path));
}

/** A span's changes that can be taken back. The others are added to `kept`. */
async function reversible(site: Site, span: Span, force: boolean, kept: Map<RawPath, Kept["reason"]>) {
  const { store } = site;
  const [changes, old, current] = await Promise.all([
    changesBetween(site, span.from, span.to),
    store.notes(span.from),
    store.notes(span.to),
  ]);
  const added = changes.filter(({ before }) => !before).map(({ path }) => path);
  const ignored = await ignoredAt(store, span.from, added);
  const foreign = new Set(force ? [] : span.foreign);
  for (const [path, reason] of [...old.omitted, ...current.omitted]) kept.set(path, reason);
  return changes.filter(({ path }) => {
    if (ignored.has(path)) kept.set(path, "ignored");
    else if (foreign.has(path)) kept.set(path, "foreign");
    else return !omits(old, path) && !omits(current, path);
    return false;
  });
}

/**
 * Works out how to take back these spans, given oldest first, and changes no file. Later edits are carried over.
 * Where they can't be, the file is kept as it is, unless `overwrite` says otherwise.
 */
export async function planReversal(
  site: Site,
  spans: readonly Span[],
  overwrite?: "conflicts" | "all",
): Promise<Reversal> {
  const kept = new Map<RawPath, Kept["reason"]>();
  const steps: Change[][] = [];
  for (const span of spans.toReversed()) steps.push(await reversible(site, span, overwrite === "all", kept));
  const changes = steps.flat();
  const from = await capture(site, { include: changes.map(({ path }) => path) });
  const [files, { omitted }] = await Promise.all([site.store.files(from), site.store.notes(from)]);
  const target = new Map<RawPath, Entry | undefined>();
  const merged = new Set<RawPath>();
  for (const change of changes) {
    const { path, before, after } = change;
    const current = target.has(path) ? target.get(path) : files.get(path);
    const omission = omitted.get(path);
    if (omission) kept.set(path, omission);
    else if (sameEntry(current, after)) target.set(path, before);
    else if (!sameEntry(current, before)) {
      const blend = await carryOver(site.store, change, current);
      if (blend) merged.add(path);
      if (blend || overwrite) target.set(path, blend ?? before);
      else kept.set(path, "edited");
    }
  }
  for (const path of obstructed(files, target)) {
    target.delete(path);
    kept.set(path, "obstructed");
  }
  const to = await site.store.amend(from, target);
  return { from, to, merged: [...merged], kept: Array.from(kept, ([path, reason]) => ({ path, reason })) };
}

/** The files that can't come back, as a file that stays has the name of their folder, or a folder has theirs. */
function obstructed(files: Map<RawPath, Entry>, target: Map<RawPath, Entry | undefined>): RawPath[] {
  const returning = [...target.keys()].filter((path) => target.get(path) && !files.has(path));
  if (!returning.length) return [];
  const staying = new Set([...files.keys()].filter((path) => !target.has(path) || target.get(path)));
  const folders = new Set([...staying].flatMap(foldersOf));
  return returning.filter((path) => folders.has(path) || foldersOf(path).some((folder) => staying.has(folder)));
}

/** The file as it is now, less one change, if that change and the later edits are to different lines. */
async function carryOver(store: SnapshotStore, { before, after }: Change, current?: Entry): Promise<Entry | undefined> {
  if (!before || !after || !current || [before, after, current].some(({ mode }) => mode === "link")) return undefined;
  const mode = current.mode === after.mode ? before.mode : current.mode;
  if (current.blob === after.blob) return { blob: before.blob, mode };
  if (before.blob === after.blob) return { blob: current.blob, mode };
  return store.withScratch(async (folder) => {
    const versions: string[] = [];
    for await (const bytes of store.read([current.blob, after.blob, before.blob])) {
      const path = join(folder, String(versions.length));
      writeFileSync(path, bytes);
      versions.push(path);
    }
    const bytes = await store.git(["merge-file", "--stdout", ...versions]).catch((error) => {
      // It fails on a conflict, and on a binary file.
      if (!(error instanceof PerdureError && error.code === "git-failed")) throw error;
    });
    return bytes ? { blob: await store.put(bytes), mode } : undefined;
  });
}
