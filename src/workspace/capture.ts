import { randomUUID } from "node:crypto";
import { linkSync, readFileSync, renameSync, rmSync, type Stats, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { addFiles, selectFiles } from "./add-files.ts";
import { inheritedIgnoreRules, type Repository, repositoryOf, trackedButIgnored } from "./ignore.ts";
import { isSafePath, pathUnder, type RawPath, splitNul, stampOf, statOf } from "./paths.ts";
import { seedFromRepository } from "./seed.ts";
import { blobId, noteMode, notesFromJson, notesToJson, type SnapshotNotes, type SnapshotStore } from "./store.ts";

export interface SnapshotLimits {
  /** A larger file is left out. */
  fileBytes: number;
  /** A snapshot with more new files than this, or more new bytes, is refused. */
  newFiles: number;
  newBytes: number;
}

/** A workspace, and where and how its snapshots are kept. */
export interface SnapshotContext {
  root: string;
  /** The id of the session whose ledger records these snapshots. */
  owner: string;
  store: SnapshotStore;
  limits: SnapshotLimits;
  /** Ignore rules that override the workspace's own. */
  excluded: readonly string[];
  hides(path: RawPath): boolean;
}

export interface CaptureOptions {
  /** Files to take even if they are ignored. */
  include?: Iterable<RawPath>;
  /** Drops files that are now ignored. By default they stay, so that a new ignore rule cannot hide a change. */
  prune?: boolean;
}

/** State that makes the next capture incremental. Any capture's state is valid, so the last writer wins. */
interface CaptureCache {
  id?: string;
  /** When the snapshot was last written. Expiry counts from this time. */
  sealed?: number;
  index?: string;
  notes: string;
  /** Files that changed so recently that git, which compares whole seconds, could miss a second change. */
  recent: [RawPath, string][];
  /** The stamp of the repository's index, and the ignored files that it listed. */
  tracked: { stamp: string; paths: RawPath[] };
  /** Tracked but ignored files that are missing from the snapshot. Git would not report their return. */
  lacking: RawPath[];
  /** The snapshot may hold files that are now ignored. */
  unpruned: boolean;
}

/** The state of one capture, which has a private git index. */
interface CaptureRun extends SnapshotContext {
  index: string;
  config: Record<string, string>;
  /** The folders that git could not open, each with its final slash. */
  unreadableFolders: Set<RawPath>;
}

const EMPTY_CACHE: CaptureCache = {
  notes: "{}",
  recent: [],
  tracked: { stamp: "", paths: [] },
  lacking: [],
  unpruned: false,
};
const MAX_ATTEMPTS = 3;
const RACY_WINDOW_MS = 2000;
const LISTING_TIMEOUT = 60_000;
export const REWRITE_AFTER_MS = 24 * 60 * 60_000;

/** Takes a snapshot, and returns its id. */
export async function capture(context: SnapshotContext, options: CaptureOptions): Promise<string> {
  for (let attempt = 1; ; attempt++) {
    try {
      // Git fails on a file that changes while it is read, so retry. In case of corruption, the second attempt skips
      // the repository's objects, and the last skips the cache.
      return await context.store.withScratch((scratch) => captureOnce(context, options, scratch, attempt));
    } catch (error) {
      const isDamage = error instanceof RangeError || (error instanceof PerdureError && error.code === "git-failed");
      if (attempt === MAX_ATTEMPTS || !isDamage) throw error;
    }
  }
}

function runIn(scratch: string, context: SnapshotContext): CaptureRun {
  const config = { "core.excludesFile": join(scratch, "rules") };
  return { ...context, index: join(scratch, "index"), config, unreadableFolders: new Set() };
}

async function captureOnce(
  context: SnapshotContext,
  options: CaptureOptions,
  scratch: string,
  attempt: number,
): Promise<string> {
  const { root, store } = context;
  const began = Date.now();
  const run = runIn(scratch, context);
  const cache = attempt < MAX_ATTEMPTS ? readCache(store, run.index) : EMPTY_CACHE;
  const notes = notesFromJson(cache.notes);
  const repository = repositoryOf(root);
  const rules = inheritedIgnoreRules(root, repository);
  writeFileSync(join(scratch, "rules"), rules);
  const recent = new Map(cache.recent.filter(([, stamp]) => began - Number.parseFloat(stamp) < RACY_WINDOW_MS));
  const noteIfRecent = (path: RawPath, stat: Stats) =>
    began - stat.ctimeMs < RACY_WINDOW_MS && recent.set(path, stampOf(stat));
  const onSeeded = (path: RawPath, stat: Stats) => {
    noteMode(notes, path, stat.mode & 0o777);
    noteIfRecent(path, stat);
  };
  const unseeded =
    attempt === 1 && !cache.id && repository && (await seedFromRepository(context, repository, scratch, onSeeded));

  const { candidates, stale, tracked } = unseeded
    ? { candidates: new Set([...unseeded, ...(await newFiles(run))]), stale: false, tracked: cache.tracked }
    : await findCandidates(run, cache, repository);
  for (const path of [...notes.omitted.keys(), ...(options.include ?? [])])
    if (!path.endsWith("/")) candidates.add(path);
  const rulesChanged = rules !== notes.rules || [...candidates].some((path) => path.endsWith(".gitignore"));
  const mayHoldIgnored = options.include !== undefined || (Boolean(cache.id) && (cache.unpruned || rulesChanged));
  const pruned = mayHoldIgnored && options.prune ? await newlyIgnored(run, repository) : [];
  for (const path of pruned) {
    candidates.delete(path);
    notes.modes.delete(path);
  }

  notes.rules = rules;
  notes.omitted = new Map(Array.from(run.unreadableFolders, (folder) => [folder, "unreadable"]));
  const selected = await selectFiles(context, candidates, notes);
  for (const [path, stat] of selected) noteIfRecent(path, stat);
  const next = {
    notes: notesToJson(notes),
    recent: [...recent],
    tracked,
    lacking: tracked.paths.filter((path) => candidates.has(path) && !selected.has(path)),
    unpruned: mayHoldIgnored && !options.prune,
  };

  let { id, sealed = 0 } = cache;
  if (
    !id ||
    began - sealed > REWRITE_AFTER_MS ||
    selected.size ||
    pruned.length ||
    stale ||
    next.notes !== cache.notes
  ) {
    // Remove each file from the index first, or git would trust its old entry.
    const outdated = [...pruned, ...candidates].filter(isSafePath);
    await store.stage(run.index, new Map(outdated.map((path) => [path, undefined])));
    await addFiles(context, run.index, [...selected.keys()]);
    [id, sealed] = [await store.writeSnapshot(run.index, notes), began];
  } else if (tracked === cache.tracked && recent.size === cache.recent.length && next.unpruned === cache.unpruned) {
    return id;
  }
  writeCache(store, scratch, { ...next, id, sealed }, cache);
  return id;
}

/** What the latest snapshot excluded. An ignored folder is listed once, with a trailing slash. */
export function listExcluded(
  context: SnapshotContext,
): Promise<{ ignored: RawPath[]; omitted: SnapshotNotes["omitted"] }> {
  return context.store.withScratch(async (scratch) => {
    const run = runIn(scratch, context);
    const { rules, omitted } = notesFromJson(readCache(context.store, run.index).notes);
    writeFileSync(join(scratch, "rules"), rules);
    const ignored = await listPaths(run, ["ls-files", "--others", "--ignored", "--directory", ...exclusions(run)]);
    return { ignored, omitted };
  });
}

/** Finds every file that may differ from its entry in the index, or lack one. */
async function findCandidates(run: CaptureRun, cache: CaptureCache, repository: Repository | undefined) {
  const { root, store, config } = run;
  const stamp = repository ? stampOf(statOf(join(repository.gitDirectory, "index"))) : "";
  const [changed, added, paths] = await Promise.all([
    listPaths(run, ["diff-files", "--name-only"]),
    newFiles(run),
    repository && stamp !== cache.tracked.stamp ? trackedButIgnored(store, root, repository, config) : undefined,
  ]);
  const candidates = new Set([...changed, ...added, ...cache.lacking]);
  const known = new Set(cache.tracked.paths);
  for (const path of paths ?? []) if (!known.has(path)) candidates.add(path);
  for (const [path, old] of cache.recent) if (stampOf(statOf(pathUnder(root, path))) !== old) candidates.add(path);
  return { candidates, stale: changed.length > 0, tracked: paths ? { stamp, paths } : cache.tracked };
}

async function listPaths(
  { store, root, index, config, unreadableFolders }: CaptureRun,
  [command = "", ...args]: string[],
): Promise<RawPath[]> {
  const onWarnings = (bytes: Buffer) => {
    const found = bytes.toString("latin1").matchAll(/could not open directory '(.*?\/)': Permission denied/gs);
    for (const [, folder = ""] of found) unreadableFolders.add(folder);
  };
  const options = { cwd: root, index, config, onWarnings, timeout: LISTING_TIMEOUT };
  return splitNul(await store.git([command, "-z", ...args], options));
}

/** Ignore files are always taken, even those that ignore themselves, so that a snapshot can say what it left out. */
const exclusions = (run: CaptureRun) => [
  "--exclude-standard",
  ...["!.gitignore", ...run.excluded].flatMap((x) => ["-x", x]),
];

/** The files in the index that are now ignored, and that the repository doesn't track. */
async function newlyIgnored(run: CaptureRun, repository: Repository | undefined): Promise<RawPath[]> {
  const indexed = await listPaths(run, ["ls-files", "--cached", "--ignored", ...exclusions(run)]);
  const tracked = new Set(
    repository && indexed.length ? await trackedButIgnored(run.store, run.root, repository, run.config) : [],
  );
  return indexed.filter((path) => !tracked.has(path));
}

/** The files that the index lacks, those of nested repositories included. */
async function newFiles(run: CaptureRun): Promise<RawPath[]> {
  const placeholders = new Set<RawPath>();
  let view = run;
  for (;;) {
    const paths = await listPaths(view, ["ls-files", "--others", ...exclusions(run)]);
    const nested = paths.filter((path) => path.endsWith("/")).map((folder) => `${folder}.perdure-key`);
    const unentered = nested.filter((key) => isSafePath(key) && !placeholders.has(key));
    if (!unentered.length) return paths.filter((path) => !path.endsWith("/"));
    // Git enters a nested repository only if the index has a file in it, so add placeholders to an index copy.
    if (view === run) {
      view = { ...run, index: `${run.index}-nested` };
      if (statOf(run.index) !== "absent") linkSync(run.index, view.index);
    }
    for (const key of unentered) placeholders.add(key);
    const entry = { blob: blobId(Buffer.alloc(0)), mode: 0o644 };
    await run.store.stage(view.index, new Map(unentered.map((key) => [key, entry])));
  }
}

/** Git replaces an index and never edits it, so a hard link is a private copy that costs nothing. */
function readCache(store: SnapshotStore, index: string): CaptureCache {
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    try {
      const cache: CaptureCache = JSON.parse(readFileSync(join(store.directory, "memo.json"), "utf8"));
      linkSync(join(store.directory, cache.index ?? ""), index);
      return cache;
    } catch {
      // There is none yet, or another capture has just replaced it.
    }
  }
  return EMPTY_CACHE;
}

function writeCache(store: SnapshotStore, scratch: string, cache: CaptureCache, previous: CaptureCache): void {
  const index = `index-${randomUUID()}`;
  renameSync(join(scratch, "index"), join(store.directory, index));
  writeFileSync(join(scratch, "memo"), JSON.stringify({ ...cache, index }));
  renameSync(join(scratch, "memo"), join(store.directory, "memo.json"));
  if (previous.index) rmSync(join(store.directory, previous.index), { force: true });
}
