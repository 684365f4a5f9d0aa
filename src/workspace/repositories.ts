import * as fs from "node:fs";
import { basename, dirname } from "node:path";
import { setImmediate } from "node:timers/promises";
import { promisify } from "node:util";
import { PerdureError } from "../core/errors.ts";
import type { SnapshotContext } from "./capture.ts";
import type { Change } from "./changes.ts";
import { inFolderNoFollow, isSafePath, parentFolders, type RawPath, stampOf, statOf } from "./paths.ts";
import { applyChanges } from "./restore.ts";
import { type FileEntry, sameEntry } from "./store.ts";

const { O_NOFOLLOW, O_NONBLOCK, O_RDONLY } = fs.constants;
const MAX_PASSES = 3;
const MAX_BYTES = 2 ** 30;
/** Not saved: lock files, and the `commondir` that the sandbox adds while it runs (unlike a worktree's). */
const TRANSIENT = /\.lock$|\.git\/(modules\/.*\/)?commondir$/;

/** A folder has no entry. */
type RepositoryFiles = Map<RawPath, FileEntry | null>;

const gitDirectoriesIn = (listing: RepositoryFiles) => [...listing.keys()].filter((path) => basename(path) === ".git");

/**
 * What snapshots leave out: the `.git` of the workspace, and of each repository in it. They are kept as plain files, so
 * git is never run on a repository that the agent may have made.
 */
export class RepositorySnapshots {
  readonly #context: SnapshotContext;
  /** A repository that has lost its last file is in no snapshot, and still has its commits. */
  #known: RawPath[] = [];
  #stored = new Map<RawPath, { stamp: string; entry: FileEntry }>();

  constructor(context: SnapshotContext) {
    this.#context = context;
  }

  /** Stores the repositories that contain a snapshot's files. Returns an id, unless they are too large. */
  async take(snapshot: string): Promise<string | undefined> {
    const candidates = await this.#candidatePaths([snapshot]);
    // If git is running, a ref may be read after the objects were listed. Repeat until a pass finds nothing new.
    for (let pass = 1; ; pass++) {
      const found = await this.#find(candidates);
      if ([...found.values()].reduce((sum, { size }) => sum + size, 0) > MAX_BYTES) return undefined;
      const isNew = [...found].some(([path, stat]) => stat.isFile() && this.#stored.get(path)?.stamp !== stampOf(stat));
      const listing = await this.#store(found);
      this.#known = gitDirectoriesIn(listing);
      if (!isNew || pass === MAX_PASSES) return this.#context.store.putLoose(Buffer.from(JSON.stringify([...listing])));
    }
  }

  /** Restores the repositories to their state at `take`. `snapshots` are used to find the ones that exist now. */
  async restore(id: string, snapshots: string[]): Promise<void> {
    const { root, store } = this.#context;
    const wanted = await this.#listing(id);
    const present = await this.#store(await this.#find(await this.#candidatePaths(snapshots)));
    const changes = [...new Set([...present.keys(), ...wanted.keys()])]
      .map((path): Change => ({ path, before: present.get(path) ?? undefined, after: wanted.get(path) ?? undefined }))
      .filter(({ before, after }) => !sameEntry(before, after));
    await applyChanges(root, store, changes);
    this.#known = gitDirectoriesIn(wanted);
    // Git recognises a repository by its folders, even empty ones.
    for (const [path, entry] of wanted) if (!entry) inFolderNoFollow(root, path, true, () => {});
    for (const [path, entry] of [...present].reverse()) {
      if (!entry && !wanted.has(path)) this.#at(path, fs.rmdirSync);
    }
  }

  async #listing(id: string): Promise<RepositoryFiles> {
    const listing: RepositoryFiles = new Map(
      JSON.parse(String(await this.#context.store.git(["cat-file", "blob", "--", id]))),
    );
    if ([...listing.keys()].every((path) => isSafePath(path.replace(/(^|\/)\.git(?=\/|$)/, "$1git")))) return listing;
    throw new PerdureError(
      "invalid-snapshot",
      "The snapshot can't be restored: it names a file outside the workspace.",
    );
  }

  /** Where a `.git` could be. */
  async #candidatePaths(snapshots: string[]): Promise<RawPath[]> {
    const files = await Promise.all(snapshots.map((snapshot) => this.#context.store.files(snapshot)));
    const folders = new Set(files.flatMap((held) => [...held.keys()].flatMap(parentFolders)));
    return [...new Set([".git", ...this.#known, ...Array.from(folders, (folder) => `${folder}/.git`)])];
  }

  /** Each folder comes before what is in it. */
  async #find(candidates: RawPath[]): Promise<Map<RawPath, fs.Stats>> {
    const pending = [...candidates];
    const found = new Map<RawPath, fs.Stats>();
    for (let path = pending.pop(), seen = 1; path; path = pending.pop(), seen++) {
      if (seen % 200 === 0) await setImmediate();
      const stat = TRANSIENT.test(path) ? undefined : this.#at(path, statOf);
      if (typeof stat !== "object" || this.#context.hides(path)) continue;
      found.set(path, stat);
      const names = stat.isDirectory() ? this.#at(`${path}/.`, (at) => fs.readdirSync(at, "latin1")) : [];
      for (const name of names ?? []) if (isSafePath(name)) pending.push(`${path}/${name}`);
    }
    return found;
  }

  async #store(found: Map<RawPath, fs.Stats>): Promise<RepositoryFiles> {
    const listing: RepositoryFiles = new Map();
    const earlier = this.#stored;
    this.#stored = new Map();
    for (const [path, stat] of found) {
      const known = earlier.get(path);
      const entry = known?.stamp === stampOf(stat) ? known.entry : await this.#entryOf(path, stat);
      if (entry) this.#stored.set(path, { stamp: stampOf(stat), entry });
      if (entry || stat.isDirectory()) listing.set(path, entry ?? null);
    }
    return listing;
  }

  async #entryOf(path: RawPath, stat: fs.Stats): Promise<FileEntry | undefined> {
    const { store } = this.#context;
    const target = stat.isSymbolicLink() && this.#at(path, (at) => fs.readlinkSync(at, "buffer"));
    if (target) return { blob: await store.putLoose(target), mode: "link" };
    const file = stat.isFile() && this.#at(path, (at) => fs.openSync(at, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
    if (!file) return undefined;
    const bytes = await promisify(fs.readFile)(file).finally(() => fs.closeSync(file));
    return { blob: await store.putLoose(bytes), mode: stat.mode & 0o777 };
  }

  /** Returns undefined if the path has disappeared, or goes through a symlink. */
  #at<T>(path: RawPath, work: (at: Buffer) => T): T | undefined {
    try {
      return inFolderNoFollow(this.#context.root, dirname(path), false, (at) => work(at(basename(path))));
    } catch (error) {
      if (["ENOENT", "ENOTDIR", "ELOOP", "EACCES", "ENOTEMPTY"].includes(Object(error).code)) return undefined;
      throw error;
    }
  }
}
