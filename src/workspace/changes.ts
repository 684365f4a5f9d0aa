import type { Site } from "./capture.ts";
import { isPlainPath, type RawPath, splitItems } from "./paths.ts";
import { type Entry, entryOf, type Omission, sameEntry } from "./store.ts";

/** A file that differs between two snapshots. One that is new has no `before`, and one that is gone no `after`. */
export interface Change {
  path: RawPath;
  before?: Entry;
  after?: Entry;
}

/** The renaming of a file or folder that no snapshot holds. */
export interface Move {
  from: RawPath;
  to: RawPath;
}

/** Changes that are known for certain. */
export interface Exact {
  changes: Change[];
  moves?: Move[];
}

/** What changed between two snapshots, whoever did it. */
export interface Span {
  from: string;
  to: string;
  /** When the first was begun, and the second done, by the machine's clock. */
  since?: number;
  until?: number;
  /** The session that took them. A fork has its original's spans. */
  owner?: string;
  /** The snapshots of the ignored files. Earlier versions took none. */
  ignored?: { from: string; to: string };
  moves?: Move[];
  /** What changed or went, of that which no snapshot holds. */
  lost?: RawPath[];
  /** Files that somebody else is thought to have changed. */
  foreign?: RawPath[];
  /** Only a background job was running, so every change is thought to be somebody else's. */
  background?: boolean;
}

/** A file that is left as it is, and why. */
export interface Kept {
  path: RawPath;
  reason: Omission | "chosen" | "edited" | "foreign" | "ignored" | "obstructed" | "other-session" | "unsaved";
}

/** A span's changes, to ignored files too. */
export async function changesIn(site: Site, { from, to, ignored }: Span): Promise<Change[]> {
  const [main, others] = await Promise.all([
    from === to ? [] : changesBetween(site, from, to),
    ignored && ignored.from !== ignored.to ? changesBetween(site, ignored.from, ignored.to) : [],
  ]);
  const changes = new Map(others.map((change) => [change.path, change]));
  // A new rule takes a file from one kind of snapshot to the other.
  for (const { path, before, after } of main) {
    changes.set(path, { path, before: before ?? changes.get(path)?.before, after: after ?? changes.get(path)?.after });
  }
  return [...changes.values()].filter(({ before, after }) => !sameEntry(before, after));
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
