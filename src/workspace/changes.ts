import type { SnapshotContext } from "./capture.ts";
import { isSafePath, type RawPath, splitNul } from "./paths.ts";
import { entryOf, type FileEntry, type Omission, sameEntry } from "./store.ts";

/** A file that differs between two snapshots. One that is new has no `before`, and one that is gone no `after`. */
export interface Change {
  path: RawPath;
  before?: FileEntry;
  after?: FileEntry;
}

/** The renaming of a file or folder that no snapshot holds. */
export interface Move {
  from: RawPath;
  to: RawPath;
}

/** Changes that are known for certain. */
export interface ExactChanges {
  changes: Change[];
  moves?: Move[];
}

/** What changed between two snapshots, whoever did it. */
export interface ChangeSpan {
  from: string;
  to: string;
  /** When the first snapshot started and the second finished, by this machine's clock. */
  since?: number;
  until?: number;
  /** The session that took the snapshots. A fork inherits the spans of its original. */
  owner?: string;
  /** The snapshots of the ignored files. Earlier versions took none. */
  ignored?: { from: string; to: string };
  moves?: Move[];
  /** Files that changed or were deleted, and that no snapshot holds. */
  lost?: RawPath[];
  /** Files that somebody else is thought to have changed. */
  foreign?: RawPath[];
  /** Only a background job was running, so every change is thought to be somebody else's. */
  background?: boolean;
}

/** A file that an undo or a restore leaves unchanged, and why. */
export interface SkippedFile {
  path: RawPath;
  reason: Omission | "chosen" | "edited" | "foreign" | "ignored" | "obstructed" | "other-session" | "unsaved";
}

/** What the changes leave at each path. */
export const entriesAfter = (changes: readonly Change[]) => new Map(changes.map(({ path, after }) => [path, after]));

/** The changes in a span, including those to ignored files. */
export async function changesIn(context: SnapshotContext, { from, to, ignored }: ChangeSpan): Promise<Change[]> {
  const [main, others] = await Promise.all([
    from === to ? [] : changesBetween(context, from, to),
    ignored && ignored.from !== ignored.to ? changesBetween(context, ignored.from, ignored.to) : [],
  ]);
  const changes = new Map(others.map((change) => [change.path, change]));
  // A new ignore rule moves a file between the main snapshot and the snapshot of ignored files.
  for (const { path, before, after } of main) {
    changes.set(path, { path, before: before ?? changes.get(path)?.before, after: after ?? changes.get(path)?.after });
  }
  return [...changes.values()].filter(({ before, after }) => !sameEntry(before, after));
}

export async function changesBetween({ store, hides }: SnapshotContext, from: string, to: string): Promise<Change[]> {
  const [old, current] = await Promise.all([store.notes(from), store.notes(to)]);
  const items = splitNul(await store.git(["diff-tree", "-r", "-z", "--no-renames", `${from}:files`, `${to}:files`]));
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
  return [...changes.values()].filter(({ path }) => isSafePath(path) && !hides(path));
}
