import { createHash, randomUUID } from "node:crypto";
import {
  closeSync,
  existsSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { PerdureError } from "../core/errors.ts";
import { type GitOptions, git, lineOf, linesOf, startGit } from "./git.ts";
import { joinNul, parentFolders, type RawPath, splitNul } from "./paths.ts";

/** Why a file that is not ignored is missing from a snapshot. */
export type Omission = "too-large" | "unreadable" | "reserved-name";

/** What a snapshot holds that git's trees cannot. */
export interface SnapshotNotes {
  /** The permission bits of each file that has other than 644 or 755. */
  modes: Map<RawPath, number>;
  omitted: Map<RawPath, Omission>;
  /** The ignore rules that came from elsewhere than the workspace's `.gitignore` files. */
  rules: string;
  /** In a snapshot of the ignored files: the files and folders that neither it nor the main snapshot holds. */
  unsaved?: Map<RawPath, Unsaved>;
}

/** Identifies a file or folder across renames. */
export interface Unsaved {
  identity: string;
  /** Changes with a file's content. A folder has none. */
  version?: string;
}

/** One version of a file: the id of its bytes, and its permission bits or that it is a link. */
export interface FileEntry {
  blob: string;
  mode: number | "link";
}

const CONFIG = `[core]
  repositoryformatversion = 0
  fileMode = true
  symlinks = true
  protectNTFS = false
  quotePath = false
  compression = 1
  fsync = objects,index
  fsyncMethod = batch
`;
/** This overrides every `.gitattributes`, so that a workspace cannot make git convert its bytes. */
const ATTRIBUTES = "* -text -crlf -eol -filter -ident -working-tree-encoding !diff !merge\n";
const STALE_SCRATCH_MS = 24 * 60 * 60_000;
const NO_OBJECT = "0".repeat(40);

/** The mode that git's trees give a file. */
const treeMode = ({ mode }: FileEntry) => (mode === "link" ? "120000" : mode & 0o100 ? "100755" : "100644");

const blobHeader = (bytes: Buffer) => Buffer.from(`blob ${bytes.length}\0`);

export const blobId = (bytes: Buffer) => createHash("sha1").update(blobHeader(bytes)).update(bytes).digest("hex");

/** Every git object id in a text, such as a serialised record. */
export const objectIdsIn = (text: string): string[] => text.match(/\b[0-9a-f]{40}\b/g) ?? [];

export const sameEntry = (a?: FileEntry, b?: FileEntry) => a?.blob === b?.blob && a?.mode === b?.mode;

/** Whether a snapshot knows nothing of a file, since it or its folder was left out. */
export const omits = ({ omitted }: SnapshotNotes, path: RawPath) =>
  omitted.has(path) || parentFolders(path).some((folder) => omitted.has(`${folder}/`));

export const isUnsaved = ({ unsaved }: SnapshotNotes, path: RawPath) =>
  unsaved !== undefined && [path, ...parentFolders(path)].some((one) => unsaved.has(one));

export function noteMode({ modes }: SnapshotNotes, path: RawPath, mode?: FileEntry["mode"]): void {
  if (typeof mode === "number" && mode !== 0o644 && mode !== 0o755) modes.set(path, mode);
  else modes.delete(path);
}

export const notesToJson = ({ modes, omitted, rules, unsaved }: SnapshotNotes) =>
  JSON.stringify({ modes: [...modes].sort(), omitted: [...omitted].sort(), rules, unsaved: unsaved && [...unsaved] });

export function notesFromJson(text: string): SnapshotNotes {
  const { modes, omitted, rules = "", unsaved } = JSON.parse(text);
  return { modes: new Map(modes), omitted: new Map(omitted), rules, unsaved: unsaved && new Map(unsaved) };
}

/**
 * A private git directory that holds one workspace's snapshots. A snapshot is a tree of `files` and `notes`.
 * Objects never change, and each writer has an index of its own, so there is no lock for a crash to leave behind.
 */
export class SnapshotStore {
  readonly directory: string;
  readonly #signal?: AbortSignal;
  readonly #notes = new Map<string, string>();

  constructor(directory: string, signal?: AbortSignal) {
    this.directory = directory;
    this.#signal = signal;
    if (existsSync(directory)) return;
    const temporary = `${directory}.${randomUUID()}`;
    for (const folder of ["objects/pack", "refs", "info", "scratch", "empty"]) {
      mkdirSync(join(temporary, folder), { recursive: true, mode: 0o700 });
    }
    writeFileSync(join(temporary, "HEAD"), "ref: refs/heads/none\n", { flush: true });
    writeFileSync(join(temporary, "config"), CONFIG, { flush: true });
    writeFileSync(join(temporary, "info/attributes"), ATTRIBUTES, { flush: true });
    try {
      renameSync(temporary, directory);
    } catch (error) {
      rmSync(temporary, { recursive: true });
      if (!existsSync(directory)) throw error;
    }
  }

  /** Runs git on the store. Its work tree is `cwd`, and an empty folder by default. */
  git(args: readonly string[], options: Partial<GitOptions> & { index?: string } = {}): Promise<Buffer> {
    return git(args, this.#options(options));
  }

  #options({ cwd = join(this.directory, "empty"), index, ...rest }: Partial<GitOptions> & { index?: string }) {
    const env = { GIT_DIR: this.directory, GIT_WORK_TREE: cwd, GIT_INDEX_FILE: index, ...rest.env };
    return { ...rest, cwd, env, signal: this.#signal };
  }

  /** Runs `work` with a private temporary folder. One that a crash left behind is removed a day later. */
  async withScratch<T>(work: (folder: string) => Promise<T>): Promise<T> {
    const parent = join(this.directory, "scratch");
    for (const name of readdirSync(parent)) {
      const abandoned = Date.now() - Number.parseInt(name, 10) > STALE_SCRATCH_MS;
      if (abandoned) rmSync(join(parent, name), { recursive: true, force: true });
    }
    const folder = join(parent, `${Date.now()}-${randomUUID()}`);
    mkdirSync(folder);
    try {
      return await work(folder);
    } finally {
      rmSync(folder, { recursive: true, force: true });
    }
  }

  async put(bytes: Buffer | string): Promise<string> {
    return lineOf(await this.git(["hash-object", "-w", "--no-filters", "--stdin"], { input: bytes }));
  }

  /** Like `put`, but writes the loose object directly instead of starting git. It is durable only with `flush`. */
  async putLoose(bytes: Buffer, { flush = false } = {}): Promise<string> {
    const id = blobId(bytes);
    const path = join(this.directory, "objects", id.slice(0, 2), id.slice(2));
    // Writing it again also resets its age for expiry.
    if (!flush && existsSync(path)) return id;
    const temporary = join(this.directory, "objects", `tmp_obj_${randomUUID()}`);
    const { deflate } = await import("node:zlib");
    const packed = await promisify(deflate)(Buffer.concat([blobHeader(bytes), bytes]), { level: flush ? 1 : 0 });
    await writeFile(temporary, packed, { flush });
    mkdirSync(dirname(path), { recursive: true });
    renameSync(temporary, path);
    return id;
  }

  /** Copies objects into a new pack of the store's own, and returns its path. */
  async packInto(objects: readonly string[], env?: GitOptions["env"]): Promise<string> {
    const base = join(this.directory, "objects/pack/pack");
    const args = ["pack-objects", "--quiet", "--window=0", "--delta-base-offset", base];
    return `${base}-${lineOf(await this.gitWithInputFile(args, objects, env))}.pack`;
  }

  /** Passes git's input as a file, since a busy event loop would fill a pipe slowly. */
  gitWithInputFile(args: readonly string[], lines: readonly string[], env?: GitOptions["env"]): Promise<Buffer> {
    return this.withScratch((folder) => {
      writeFileSync(join(folder, "input"), `${lines.join("\n")}\n`);
      const input = openSync(join(folder, "input"), "r");
      return this.git(args, { input, env }).finally(() => closeSync(input));
    });
  }

  /** The id of every object in the store. */
  async objects(): Promise<string[]> {
    return linesOf(await this.git(["cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)"]));
  }

  /** The ids in the pack at this path, which has no extension. */
  async objectsInPack(pack: string): Promise<string[]> {
    return objectIdsIn(String(await this.git(["show-index"], { input: readFileSync(`${pack}.idx`) })));
  }

  /** The bytes of each blob in turn, with only one in memory at a time. */
  async *read(blobs: readonly string[]): AsyncGenerator<Buffer, void> {
    if (!blobs.length) return;
    const { stdout, exit } = startGit(["cat-file", "--batch"], this.#options({ input: `${blobs.join("\n")}\n` }));
    exit.catch(() => {});
    let chunks: Buffer[] = [];
    let buffered = 0;
    let needed = 1;
    for await (const chunk of stdout) {
      chunks.push(chunk);
      buffered += chunk.length;
      while (buffered >= needed) {
        const bytes = chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks);
        const start = bytes.indexOf("\n") + 1;
        if (!start) break;
        const [name = "", type, size] = bytes.toString("latin1", 0, start - 1).split(" ");
        if (type !== "blob") throw missing(name);
        needed = start + Number(size) + 1;
        if (buffered < needed) break;
        yield bytes.subarray(start, needed - 1);
        [chunks, buffered, needed] = [[bytes.subarray(needed)], buffered - needed, 1];
      }
    }
    if ((await exit) !== 0) throw missing(blobs[0] ?? "");
  }

  async notes(id: string): Promise<SnapshotNotes> {
    // Ids come from logs, which may be imported, so validate them before git sees them.
    if (!/^[0-9a-f]{40}$/.test(id)) throw missing(id);
    if (!this.#notes.has(id)) for await (const bytes of this.read([`${id}:notes`])) this.#notes.set(id, String(bytes));
    return notesFromJson(this.#notes.get(id) ?? "{}");
  }

  /** Which of these objects have expired, or were never here. */
  async missing(ids: readonly string[]): Promise<Set<string>> {
    const output = ids.length ? await this.git(["cat-file", "--batch-check"], { input: ids.join("\n") }) : "";
    return new Set(String(output).match(/^.*(?= missing$)/gm));
  }

  async files(id: string): Promise<Map<RawPath, FileEntry>> {
    const notes = await this.notes(id);
    const files = new Map<RawPath, FileEntry>();
    for (const item of splitNul(await this.git(["ls-tree", "-r", "-z", `${id}:files`]))) {
      const tab = item.indexOf("\t");
      const [mode, type, blob = ""] = item.slice(0, tab).split(" ");
      const path = item.slice(tab + 1);
      if (type === "blob") files.set(path, entryOf(notes, path, mode, blob));
    }
    return files;
  }

  /** Adds entries to an index, or removes those that are `undefined`. */
  async stage(index: string, entries: Iterable<[RawPath, FileEntry | undefined]>): Promise<void> {
    const items = Array.from(entries, ([path, entry]) =>
      entry ? `${treeMode(entry)} ${entry.blob}\t${path}` : `0 ${NO_OBJECT}\t${path}`,
    );
    if (items.length) await this.git(["update-index", "-z", "--index-info"], { index, input: joinNul(items) });
  }

  /** Makes a snapshot of an index, and returns its id. */
  async writeSnapshot(index: string, notes: SnapshotNotes): Promise<string> {
    const [files, blob] = await Promise.all([this.git(["write-tree"], { index }), this.put(notesToJson(notes))]);
    const input = `040000 tree ${lineOf(files)}\tfiles\n100644 blob ${blob}\tnotes\n`;
    return lineOf(await this.git(["mktree"], { input }));
  }

  /** Makes a snapshot from an existing one, with these files replaced. */
  async amend(id: string, entries: ReadonlyMap<RawPath, FileEntry | undefined>): Promise<string> {
    if (!entries.size) return id;
    const notes = await this.notes(id);
    for (const [path, entry] of entries) noteMode(notes, path, entry?.mode);
    return this.withScratch(async (folder) => {
      const index = join(folder, "index");
      await this.git(["read-tree", `${id}:files`], { index });
      await this.stage(index, entries);
      return this.writeSnapshot(index, notes);
    });
  }
}

export function entryOf(notes: SnapshotNotes, path: RawPath, treeMode: string | undefined, blob: string): FileEntry {
  if (treeMode === "120000") return { blob, mode: "link" };
  return { blob, mode: notes.modes.get(path) ?? (treeMode === "100755" ? 0o755 : 0o644) };
}

const missing = (id: string) =>
  new PerdureError(
    "no-snapshot",
    `The snapshot ${id.slice(0, 12)} is not on this machine. It was taken elsewhere, or has been deleted.`,
  );
