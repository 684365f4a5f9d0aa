import { randomUUID } from "node:crypto";
import { accessSync, constants, linkSync, readFileSync, renameSync, rmSync, type Stats, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate as breathe } from "node:timers/promises";
import { PerdureError } from "../core/errors.ts";
import { outerRules, type Repository, repositoryOf, trackedButIgnored } from "./ignore.ts";
import { foldersOf, isPlainPath, joinItems, pathUnder, type RawPath, splitItems, stampOf, statOf } from "./paths.ts";
import {
  blobId,
  type Notes,
  noteMode,
  notesFromJson,
  notesToJson,
  type Omission,
  type SnapshotStore,
} from "./store.ts";

export interface SnapshotLimits {
  /** A larger file is left out. */
  fileBytes: number;
  /** A snapshot with more new files than this, or more new bytes, is refused. */
  newFiles: number;
  newBytes: number;
}

/** A workspace, and where and how its snapshots are kept. */
export interface Site {
  root: string;
  /** Whose ledger its snapshots are entered in. */
  owner: string;
  store: SnapshotStore;
  limits: SnapshotLimits;
  /** Rules that outrank the workspace's own. */
  excluded: readonly string[];
  hides(path: RawPath): boolean;
}

export interface CaptureOptions {
  /** Files to take even if they are ignored. */
  include?: Iterable<RawPath>;
  /** Lets go of files that have come to be ignored. Without it they stay, so a change can't hide behind a new rule. */
  prune?: boolean;
}

/** What the last capture left for the next. Any capture's will do, so the last writer wins. */
interface Memo {
  id?: string;
  /** When its snapshot was last written, from which its age is counted. */
  sealed?: number;
  index?: string;
  notes: string;
  /** The stamps of files that changed so lately that git, which counts whole seconds, could miss another change. */
  recent: [RawPath, string][];
  /** The stamp of the repository's index, and the ignored files that it listed. */
  tracked: { stamp: string; paths: RawPath[] };
  /** Those of them that the snapshot lacks. Git will not notice them come back. */
  lacking: RawPath[];
  /** Some files may be held that are now ignored. */
  unpruned: boolean;
}

/** One capture's way to run git on the workspace, with an index of its own. */
interface Run extends Site {
  index: string;
  config: Record<string, string>;
  /** The folders that git could not open, each with its final slash. */
  shut: Set<RawPath>;
}

const BLANK: Memo = { notes: "{}", recent: [], tracked: { stamp: "", paths: [] }, lacking: [], unpruned: false };
const ATTEMPTS = 3;
const SETTLED_AFTER = 2000;
const LISTING_TIMEOUT = 60_000;
const RESEAL_AFTER = 24 * 60 * 60_000;
const PACK_FROM = 200;

/** Takes a snapshot, and gives its id. */
export async function capture(site: Site, options: CaptureOptions): Promise<string> {
  for (let attempt = 1; ; attempt++) {
    try {
      // Git gives up on a file that changes as it is read. The last attempt also does without a memo, in case of damage.
      return await site.store.withScratch((scratch) => captureOnce(site, options, scratch, attempt < ATTEMPTS));
    } catch (error) {
      if (attempt === ATTEMPTS || !(error instanceof PerdureError && error.code === "git-failed")) throw error;
    }
  }
}

async function captureOnce(site: Site, options: CaptureOptions, scratch: string, useMemo: boolean): Promise<string> {
  const { root, store } = site;
  const began = Date.now();
  const config = { "core.excludesFile": join(scratch, "rules") };
  const run: Run = { ...site, index: join(scratch, "index"), config, shut: new Set() };
  const memo = useMemo ? borrowMemo(store, run.index) : BLANK;
  const notes = notesFromJson(memo.notes);
  const repository = repositoryOf(root);
  const rules = outerRules(root, repository);
  writeFileSync(join(scratch, "rules"), rules);

  const { suspects, stale, tracked } = await survey(run, memo, repository);
  for (const path of [...notes.omitted.keys(), ...(options.include ?? [])]) if (!path.endsWith("/")) suspects.add(path);
  const rulesChanged = rules !== notes.rules || [...suspects].some((path) => path.endsWith(".gitignore"));
  const mayHoldIgnored = options.include !== undefined || (Boolean(memo.id) && (memo.unpruned || rulesChanged));
  const pruned = mayHoldIgnored && options.prune ? await newlyIgnored(run, repository) : [];
  for (const path of pruned) {
    suspects.delete(path);
    notes.modes.delete(path);
  }

  notes.rules = rules;
  notes.omitted = new Map(Array.from(run.shut, (folder) => [folder, "unreadable"]));
  const taken = await inspect(run, suspects, notes);
  const recent = new Map(memo.recent.filter(([, stamp]) => began - Number.parseFloat(stamp) < SETTLED_AFTER));
  for (const [path, stat] of taken) if (began - stat.ctimeMs < SETTLED_AFTER) recent.set(path, stampOf(stat));
  const next = {
    notes: notesToJson(notes),
    recent: [...recent],
    tracked,
    lacking: tracked.paths.filter((path) => suspects.has(path) && !taken.has(path)),
    unpruned: mayHoldIgnored && !options.prune,
  };

  let { id, sealed = 0 } = memo;
  if (!id || began - sealed > RESEAL_AFTER || taken.size || pruned.length || stale || next.notes !== memo.notes) {
    // A file is taken out first, or git would trust its old entry.
    const outdated = [...pruned, ...suspects].filter(isPlainPath);
    await store.stage(run.index, new Map(outdated.map((path) => [path, undefined])));
    await addFiles(run, [...taken.keys()]);
    [id, sealed] = [await store.seal(run.index, notes), began];
  } else if (tracked === memo.tracked && recent.size === memo.recent.length && next.unpruned === memo.unpruned) {
    return id;
  }
  leaveMemo(store, scratch, { ...next, id, sealed }, memo);
  return id;
}

/** Finds every file that may differ from its entry in the index, or lack one. */
async function survey(run: Run, memo: Memo, repository: Repository | undefined) {
  const { root, store, config } = run;
  const stamp = repository ? stampOf(statOf(join(repository.gitDirectory, "index"))) : "";
  const [changed, added, paths] = await Promise.all([
    list(run, ["diff-files", "--name-only"]),
    newFiles(run),
    repository && stamp !== memo.tracked.stamp ? trackedButIgnored(store, root, repository, config) : undefined,
  ]);
  const suspects = new Set([...changed, ...added, ...memo.lacking]);
  const known = new Set(memo.tracked.paths);
  for (const path of paths ?? []) if (!known.has(path)) suspects.add(path);
  for (const [path, old] of memo.recent) if (stampOf(statOf(pathUnder(root, path))) !== old) suspects.add(path);
  return { suspects, stale: changed.length > 0, tracked: paths ? { stamp, paths } : memo.tracked };
}

async function list({ store, root, index, config, shut }: Run, [command = "", ...args]: string[]): Promise<RawPath[]> {
  const onWarnings = (bytes: Buffer) => {
    const found = bytes.toString("latin1").matchAll(/could not open directory '(.*?\/)': Permission denied/gs);
    for (const [, folder = ""] of found) shut.add(folder);
  };
  const options = { cwd: root, index, config, onWarnings, timeout: LISTING_TIMEOUT };
  return splitItems(await store.git([command, "-z", ...args], options));
}

/** Ignore files are always taken, even those that ignore themselves, so that a snapshot can say what it left out. */
const exclusions = (run: Run) => ["--exclude-standard", ...["!.gitignore", ...run.excluded].flatMap((x) => ["-x", x])];

/** The files in the index that are now ignored, and that the repository doesn't track. */
async function newlyIgnored(run: Run, repository: Repository | undefined): Promise<RawPath[]> {
  const held = await list(run, ["ls-files", "--cached", "--ignored", ...exclusions(run)]);
  const tracked = new Set(
    repository && held.length ? await trackedButIgnored(run.store, run.root, repository, run.config) : [],
  );
  return held.filter((path) => !tracked.has(path));
}

/** The files that the index lacks, those of nested repositories included. */
async function newFiles(run: Run): Promise<RawPath[]> {
  const keys = new Set<RawPath>();
  let view = run;
  for (;;) {
    const paths = await list(view, ["ls-files", "--others", ...exclusions(run)]);
    const nested = paths.filter((path) => path.endsWith("/")).map((folder) => `${folder}.perdure-key`);
    const closed = nested.filter((key) => isPlainPath(key) && !keys.has(key));
    if (!closed.length) return paths.filter((path) => !path.endsWith("/"));
    // Git enters a nested repository only if the index has a file in it. A copy of the index is given one.
    if (view === run) {
      view = { ...run, index: `${run.index}-nested` };
      if (statOf(run.index) !== "absent") linkSync(run.index, view.index);
    }
    for (const key of closed) keys.add(key);
    const entry = { blob: blobId(Buffer.alloc(0)), mode: 0o644 };
    await run.store.stage(view.index, new Map(closed.map((key) => [key, entry])));
  }
}

/** Finds which of these files can be taken, and notes their modes, or why they can't. */
async function inspect(run: Run, suspects: Set<RawPath>, notes: Notes): Promise<Map<RawPath, Stats>> {
  const { root, limits } = run;
  if (suspects.size > limits.newFiles) throw tooLarge(root, `${limits.newFiles} new files`);
  const taken = new Map<RawPath, Stats>();
  const links = new Map<RawPath, boolean>();
  const isLink = (folder: RawPath) => {
    const stat = links.has(folder) ? undefined : statOf(pathUnder(root, folder));
    if (stat) links.set(folder, typeof stat !== "string" && stat.isSymbolicLink());
    return links.get(folder);
  };
  let bytes = 0;
  let seen = 0;
  for (const path of suspects) {
    // The model's reply is streaming through this same thread.
    if (++seen % 200 === 0) await breathe();
    notes.modes.delete(path);
    const found = run.hides(path) || foldersOf(path).some(isLink) ? undefined : examine(run, path);
    if (typeof found === "string") notes.omitted.set(path, found);
    if (typeof found !== "object") continue;
    taken.set(path, found);
    if (found.isFile()) noteMode(notes, path, found.mode & 0o777);
    bytes += found.size;
    if (bytes > limits.newBytes) throw tooLarge(root, `${Math.round(limits.newBytes / 2 ** 20)} MiB of new files`);
  }
  return taken;
}

function examine({ root, limits }: Run, path: RawPath): Stats | Omission | undefined {
  if (!isPlainPath(path)) return "reserved-name";
  const stat = statOf(pathUnder(root, path));
  if (typeof stat === "string") return stat === "absent" ? undefined : stat;
  if (stat.isSymbolicLink()) return /(^|\/)\.gitmodules$/i.test(path) ? "reserved-name" : stat;
  if (!stat.isFile()) return undefined;
  if (stat.size > limits.fileBytes) return "too-large";
  try {
    accessSync(pathUnder(root, path), constants.R_OK);
    return stat;
  } catch {
    return "unreadable";
  }
}

async function addFiles({ store, root, index }: Run, paths: RawPath[]): Promise<void> {
  if (!paths.length) return;
  // Git streams "big" files into a pack, which beats a file for each. Before 2.38 it would make a pack for each.
  const packs = paths.length >= PACK_FROM && !/ 2\.([12]?\d|3[0-7])\./.test(String(await store.git(["version"])));
  const config: Record<string, string> = packs ? { "core.bigFileThreshold": "1" } : {};
  const args = ["update-index", "--add", "--remove", "--replace", "-z", "--stdin"];
  await store.git(args, { cwd: root, index, config, input: joinItems(paths.sort()) });
}

/** Git replaces an index and never edits it, so a hard link is a private copy that costs nothing. */
function borrowMemo(store: SnapshotStore, index: string): Memo {
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    try {
      const memo: Memo = JSON.parse(readFileSync(join(store.directory, "memo.json"), "utf8"));
      linkSync(join(store.directory, memo.index ?? ""), index);
      return memo;
    } catch {
      // There is none yet, or another capture has just replaced it.
    }
  }
  return BLANK;
}

function leaveMemo(store: SnapshotStore, scratch: string, memo: Memo, previous: Memo): void {
  const index = `index-${randomUUID()}`;
  renameSync(join(scratch, "index"), join(store.directory, index));
  writeFileSync(join(scratch, "memo"), JSON.stringify({ ...memo, index }));
  renameSync(join(scratch, "memo"), join(store.directory, "memo.json"));
  if (previous.index) rmSync(join(store.directory, previous.index), { force: true });
}

const tooLarge = (root: string, what: string) =>
  new PerdureError(
    "workspace-too-large",
    `${root} has more than ${what}. List what is generated in a .gitignore file, or work in a smaller folder.`,
  );
