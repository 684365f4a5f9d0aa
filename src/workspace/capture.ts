import { randomUUID } from "node:crypto";
import { linkSync, readFileSync, renameSync, rmSync, type Stats, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { addFiles, inspect } from "./add-files.ts";
import { outerRules, type Repository, repositoryOf, trackedButIgnored } from "./ignore.ts";
import { isPlainPath, pathUnder, type RawPath, splitItems, stampOf, statOf } from "./paths.ts";
import { seed } from "./seed.ts";
import { blobId, type Notes, noteMode, notesFromJson, notesToJson, type SnapshotStore } from "./store.ts";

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
export const RESEAL_AFTER = 24 * 60 * 60_000;

/** Takes a snapshot, and gives its id. */
export async function capture(site: Site, options: CaptureOptions): Promise<string> {
  for (let attempt = 1; ; attempt++) {
    try {
      // Git gives up on a file that changes as it is read. In case of damage, the second attempt does without the
      // repository's objects, and the last without a memo.
      return await site.store.withScratch((scratch) => captureOnce(site, options, scratch, attempt));
    } catch (error) {
      const isDamage = error instanceof RangeError || (error instanceof PerdureError && error.code === "git-failed");
      if (attempt === ATTEMPTS || !isDamage) throw error;
    }
  }
}

async function captureOnce(site: Site, options: CaptureOptions, scratch: string, attempt: number): Promise<string> {
  const { root, store } = site;
  const began = Date.now();
  const config = { "core.excludesFile": join(scratch, "rules") };
  const run: Run = { ...site, index: join(scratch, "index"), config, shut: new Set() };
  const memo = attempt < ATTEMPTS ? borrowMemo(store, run.index) : BLANK;
  const notes = notesFromJson(memo.notes);
  const repository = repositoryOf(root);
  const rules = outerRules(root, repository);
  writeFileSync(join(scratch, "rules"), rules);
  const recent = new Map(memo.recent.filter(([, stamp]) => began - Number.parseFloat(stamp) < SETTLED_AFTER));
  const noteIfRecent = (path: RawPath, stat: Stats) =>
    began - stat.ctimeMs < SETTLED_AFTER && recent.set(path, stampOf(stat));
  const onSeeded = (path: RawPath, stat: Stats) => {
    noteMode(notes, path, stat.mode & 0o777);
    noteIfRecent(path, stat);
  };
  const unseeded = attempt === 1 && !memo.id && repository && (await seed(site, repository, scratch, onSeeded));

  const { suspects, stale, tracked } = unseeded
    ? { suspects: new Set([...unseeded, ...(await newFiles(run))]), stale: false, tracked: memo.tracked }
    : await survey(run, memo, repository);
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
  const taken = await inspect(site, suspects, notes);
  for (const [path, stat] of taken) noteIfRecent(path, stat);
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
    await addFiles(site, run.index, [...taken.keys()]);
    [id, sealed] = [await store.seal(run.index, notes), began];
  } else if (tracked === memo.tracked && recent.size === memo.recent.length && next.unpruned === memo.unpruned) {
    return id;
  }
  leaveMemo(store, scratch, { ...next, id, sealed }, memo);
  return id;
}

/** What the latest snapshot left out. An ignored folder stands for all that is in it, and ends in a slash. */
export function leftOut(site: Site): Promise<{ ignored: RawPath[]; omitted: Notes["omitted"] }> {
  return site.store.withScratch(async (scratch) => {
    const config = { "core.excludesFile": join(scratch, "rules") };
    const run: Run = { ...site, index: join(scratch, "index"), config, shut: new Set() };
    const { rules, omitted } = notesFromJson(borrowMemo(site.store, run.index).notes);
    writeFileSync(join(scratch, "rules"), rules);
    const ignored = await list(run, ["ls-files", "--others", "--ignored", "--directory", ...exclusions(run)]);
    return { ignored, omitted };
  });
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
