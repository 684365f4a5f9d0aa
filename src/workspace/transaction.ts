// Merges an isolated subagent's change into the current workspace, and applies it atomically.

import { existsSync, readFileSync, renameSync } from "node:fs";
import { writeAtomically } from "../settings/write-atomically.ts";
import { type Change, type ChangeSpan, entriesAfter } from "./changes.ts";
import { revertByMerge } from "./merge.ts";
import { pathUnder, type RawPath } from "./paths.ts";
import { applyChanges } from "./restore.ts";
import { saveFile } from "./saved.ts";
import type { Snapshots } from "./snapshots.ts";
import { type FileEntry, sameEntry } from "./store.ts";

/** Each file that is being saved holds its bytes, a compressor and a descriptor. */
const FILES_AT_ONCE = 32;

/** Returns the snapshot `onto` with the change merged in, and any conflicts. It changes no file. */
export async function mergeOnto(snapshots: Snapshots, { from, to }: ChangeSpan, onto: string) {
  const { store } = snapshots.context;
  const [own, others] = await Promise.all([snapshots.changes(from, to), snapshots.changes(from, onto)]);
  const theirs = entriesAfter(others);
  const entries = new Map<RawPath, FileEntry | undefined>();
  const conflicts: RawPath[] = [];
  for (const { path, before, after } of own) {
    const current = theirs.get(path);
    if (!theirs.has(path)) entries.set(path, after);
    else if (!sameEntry(current, after)) {
      const merged = await revertByMerge(store, { path, before: after, after: before }, current);
      if (merged) entries.set(path, merged);
      else conflicts.push(path);
    }
  }
  const merged = await store.amend(onto, entries);
  // A file may have been put where the other side has a folder, or the reverse.
  for (const { path } of await snapshots.changes(onto, merged)) if (!entries.has(path)) conflicts.push(path);
  snapshots.claim(merged);
  return { merged, conflicts };
}

interface JournalEntry {
  key: string;
  changes: Change[];
  /** Set once it is known that the change cannot be made whole. */
  blocked?: RawPath[];
}

/** Applies changes to the workspace one at a time. The `journal` file records the one in progress. */
export class Transactions {
  readonly #snapshots: Snapshots;
  readonly #journal: string;

  constructor(snapshots: Snapshots, journal: string) {
    this.#snapshots = snapshots;
    this.#journal = journal;
  }

  /** Finishes a transaction that a crash interrupted. Call it before reading the workspace. */
  async recover(): Promise<void> {
    const entry = this.#read(this.#journal);
    if (entry) await this.#finish(entry);
  }

  /** The files that blocked a finished transaction: none if it was applied. Undefined if it has not finished. */
  outcomeOf(key: string): RawPath[] | undefined {
    const entry = this.#read(`${this.#journal}-${key}`);
    return entry && (entry.blocked ?? []);
  }

  /** Returns the files that no longer match `before`. If there are any, nothing was changed. */
  async commit(key: string, changes: Change[], announce: () => Promise<void>): Promise<RawPath[]> {
    const { store, root } = this.#snapshots.context;
    const found: (FileEntry | undefined)[] = [];
    while (found.length < changes.length) {
      const batch = changes.slice(found.length, found.length + FILES_AT_ONCE);
      found.push(...(await Promise.all(batch.map(({ path }) => saveFile(store, pathUnder(root, path))))));
    }
    const blocked = changes.filter(({ before }, at) => !sameEntry(found[at], before)).map(({ path }) => path);
    if (blocked.length) return blocked;
    await announce();
    return this.#finish(this.#write({ key, changes }));
  }

  async #finish(entry: JournalEntry): Promise<RawPath[]> {
    const { store, root } = this.#snapshots.context;
    const blocked = entry.blocked ?? (await applyChanges(root, store, entry.changes)).map(({ path }) => path);
    if (blocked.length) {
      this.#write({ ...entry, blocked });
      await applyChanges(
        root,
        store,
        entry.changes.map(({ path, before, after }) => ({ path, before: after, after: before })),
      );
    }
    renameSync(this.#journal, `${this.#journal}-${entry.key}`);
    return blocked;
  }

  #write(entry: JournalEntry): JournalEntry {
    writeAtomically(this.#journal, JSON.stringify(entry));
    return entry;
  }

  #read(path: string): JournalEntry | undefined {
    return existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : undefined;
  }
}
