// A mount on a file comes off when the host replaces that file, as git does to its config. So commands never get the real
// git folder. They get a mirror of its small files, with its large folders (objects, refs, logs) mounted in it. Changes
// are copied both ways as they happen, except that nothing which makes git run a program is ever copied out.

import { randomUUID } from "node:crypto";
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmdirSync,
  rmSync,
  type Stats,
  symlinkSync,
  unlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { messageOf } from "../../core/errors.ts";
import { isWithin } from "../protocol/file-rules.ts";
import { hashOf, workTreeFor } from "./git.ts";
import { withSkipWorktree } from "./git-index.ts";
import { keepTracking } from "./git-tracking.ts";
import { entriesOf, inspect, smallText } from "./machine.ts";
import { OpenFolder } from "./open-folder.ts";

/** Folders that hold settings, or that git makes and removes as it works. Every other is shared. */
const MIRRORED = /^(hooks|worktrees|modules|rebase-merge|rebase-apply|sequencer|NOTES_MERGE_WORKTREE)$/;
const SETTING = /^(config|config\.worktree|commondir|hooks)$/i;
/** Under these folders, such a name belongs to a branch. */
const REF_FOLDER = /^(worktrees\/[^/]+\/)?(refs|logs)\//;
const MAX_CONFIG_BYTES = 512 * 1024;

type Side = "real" | "mirror";
type Refs = Map<string, string>;
type Pair = Record<Side, OpenFolder>;

/** Kept on disk, so that another process can finish the copying. Paths are relative to `real`. */
interface State {
  real: string;
  identity: string;
  shared: string[];
  /** Mounted read-only or hidden inside. */
  fixed: string[];
  /** What each path was like on both sides when they last agreed. */
  agreed: [path: string, versions: Record<Side, string>][];
  packedRefs: Record<string, string>;
  /** The absolute paths that commands cannot see, and the entries of each index that were flagged for that. */
  hidden: string[];
  skipped: Record<string, string[]>;
  /** The git program, and each config file as commands were last given it. */
  git?: string;
  configs?: Record<string, string>;
}

const versionOf = (stats?: Stats) =>
  !stats
    ? ""
    : stats.isDirectory()
      ? "folder"
      : `${stats.ino} ${stats.birthtimeMs} ${stats.mtimeMs} ${stats.size} ${stats.mode}`;

function identityOf(folder: string): string {
  const stats = inspect(folder);
  return `${stats?.dev} ${stats?.ino}`;
}

export class GitMirror {
  readonly folder: string;
  readonly #state: State;
  readonly #agreed: Map<string, Record<Side, string>>;
  /** The git folders on both sides, which are where git's changes show first. */
  readonly watched = new Set<string>();
  #problems: string[] = [];
  #changed = false;
  #isSettling = false;
  #discarded: string[] = [];
  /** Who wins a file that both sides have changed. */
  #winner: Side = "mirror";

  private constructor(folder: string, state: State) {
    this.folder = folder;
    this.#state = state;
    this.#agreed = new Map(state.agreed);
  }

  /** Mirrors `real` in a new folder under `parent`. `fixed` are the paths in it that commands may not change. */
  static create(real: string, parent: string, fixed: string[], hidden: string[] = [], git?: string): GitMirror {
    mkdirSync(parent, { recursive: true, mode: 0o700 });
    for (const old of entriesOf(parent)) {
      const name = basename(old);
      if (!name.startsWith(`${ownerName(Number.parseInt(name, 10))}-`)) GitMirror.recover(old);
    }
    const folder = mkdtempSync(join(parent, `${ownerName(process.pid)}-`));
    const shared = sharedFolders(real)
      .map((path) => relative(real, path))
      .sort((a, b) => dirname(a).length - dirname(b).length);
    for (const path of ["", ...shared]) mkdirSync(join(folder, "git", path), { recursive: true });
    const paths = { shared, fixed: fixed.map((path) => relative(real, path)) };
    const isConfig = (path: string) =>
      git && basename(path) === "config" && !hidden.includes(path) && inspect(path)?.isFile();
    const configs = Object.fromEntries(fixed.filter(isConfig).map((path) => [relative(real, path), ""]));
    const records = { agreed: [], packedRefs: {}, skipped: {}, git, configs };
    const mirror = new GitMirror(folder, { real, identity: identityOf(real), hidden, ...paths, ...records });
    mirror.sync();
    return mirror;
  }

  /** Finishes the sync for an owner that died. The user may have worked since, so their side wins. */
  static recover(folder: string): void {
    const claimed = join(dirname(folder), `${ownerName(process.pid)}-${randomUUID()}`);
    try {
      renameSync(folder, claimed);
      const mirror = new GitMirror(claimed, JSON.parse(readFileSync(join(claimed, "state.json"), "utf8")));
      mirror.#winner = "real";
      mirror.sync();
    } catch {
      // Another process was quicker, or the mirror was never used.
    }
    rmSync(claimed, { recursive: true, force: true });
  }

  get real(): string {
    return this.#state.real;
  }

  /** The real folders to mount in the mirror. */
  get shared(): string[] {
    return this.#state.shared.map((path) => join(this.real, path));
  }

  /** The config files that commands may write their copies of. */
  get configs(): string[] {
    return Object.keys(this.#state.configs ?? {}).map((path) => join(this.real, path));
  }

  /** The config keys that commands set and that were discarded, since the last call. */
  takeDiscarded(): string[] {
    return [...new Set(this.#discarded.splice(0))];
  }

  /** Where the mirror keeps a path, if it does. */
  copyOf(path: string): string | undefined {
    if (!isWithin(this.real, path) || this.shared.some((folder) => isWithin(folder, path))) return undefined;
    return join(this.folder, "git", relative(this.real, path));
  }

  /**
   * Brings both sides up to date, and gives what could not be copied out. Git writes its config a key at a time, so
   * unless it is to `settle`, a config that a command has changed is left alone. So is a half-made work tree's file.
   */
  sync({ settle = true } = {}): string[] {
    this.#isSettling = settle;
    this.#problems = [];
    try {
      // The repository has been moved or removed.
      if (identityOf(this.real) !== this.#state.identity) return [];
      OpenFolder.use(this.real, (real) =>
        OpenFolder.use(join(this.folder, "git"), (mirror) => this.#syncFolder({ real, mirror }, "")),
      );
      if (this.#changed) this.#save();
    } catch (error) {
      this.#problems.push(`${this.real}: ${messageOf(error)}`);
    }
    return this.#problems;
  }

  /** Call once the sandbox has ended. A mirror that still holds something is left for the next start to recover. */
  close(): void {
    if (this.sync().length === 0) rmSync(this.folder, { recursive: true, force: true });
    else if (existsSync(this.folder)) renameSync(this.folder, join(dirname(this.folder), `left-${randomUUID()}`));
  }

  #save(): void {
    const file = join(this.folder, "state.json");
    const state: State = { ...this.#state, agreed: [...this.#agreed] };
    writeFileSync(`${file}.new`, JSON.stringify(state));
    renameSync(`${file}.new`, file);
    this.#changed = false;
  }

  #syncFolder(pair: Pair, folder: string): void {
    const names = new Set([...pair.real.names(), ...pair.mirror.names()]);
    if (names.has("HEAD")) this.watched.add(join(this.real, folder)).add(join(this.folder, "git", folder));
    const isHooks = basename(folder) === "hooks" && this.#state.fixed.includes(folder);
    for (const name of names) {
      // Git never runs its sample hooks, and they are most of the files here, so they are not mirrored.
      if (isHooks && name.endsWith(".sample")) continue;
      const path = join(folder, name);
      if (/\.lock$|^packed-refs\.new$/.test(name) || this.#state.shared.includes(path)) continue;
      try {
        this.#syncEntry(pair, name, path);
      } catch (error) {
        // Git is still changing it, and its last step triggers another sync.
        const isBusy = /^(EEXIST|ENOENT|ENOTEMPTY)$/.test((error as NodeJS.ErrnoException).code ?? "");
        const isLocked = pair.real.inspect(`${name}.lock`) !== undefined;
        if (!isBusy || isLocked)
          this.#problems.push(`${join(this.real, path)}: ${isLocked ? "it is locked" : messageOf(error)}`);
      }
    }
  }

  #syncEntry(pair: Pair, name: string, path: string): void {
    const stats = { real: pair.real.inspect(name), mirror: pair.mirror.inspect(name) };
    const now = { real: versionOf(stats.real), mirror: versionOf(stats.mirror) };
    const before = this.#agreed.get(path) ?? { real: "", mirror: "" };
    const [byHost, byCommand] = [now.real !== before.real, now.mirror !== before.mirror];
    const isFixed = this.#state.fixed.includes(path);
    if (!byHost && !byCommand && now.real !== "folder") return;
    const isConfig = Object.hasOwn(this.#state.configs ?? {}, path);
    if (isConfig && stats.real?.isFile()) {
      if (this.#isSettling || !byCommand) this.#syncConfig(pair, path, byCommand);
      return;
    }
    if (byCommand && !this.#isSettling && isHalfDone(pair.mirror, path, stats.mirror)) return;
    const goesOut = byCommand && (!byHost || this.#winner === "mirror") && this.#mayGoOut(pair, name, path, stats);
    const [from, to]: [Side, Side] = goesOut ? ["mirror", "real"] : ["real", "mirror"];
    const source = stats[from];
    const agree = (versions?: Record<Side, string>) => {
      if (versions) this.#agreed.set(path, versions);
      else this.#agreed.delete(path);
      this.#changed ||= byHost || byCommand;
    };
    const descend = () =>
      pair.real.enter(name, (real) => pair.mirror.enter(name, (mirror) => this.#syncFolder({ real, mirror }, path)));

    if (isFixed && !source && stats.mirror?.isDirectory() && pair.real.inspect("HEAD")) {
      // A placeholder, or a folder that the host has removed. It is emptied, and stays for the mount on it.
      pair.mirror.enter(name, (mirror) => {
        for (const entry of mirror.names()) rmSync(mirror.at(entry), { recursive: true });
      });
      agree(now);
    } else if (source?.isDirectory()) {
      if (stats[to] && !stats[to].isDirectory()) unlinkSync(pair[to].at(name));
      // Git may remove it at any moment. It must not be made again then: an empty `rebase-merge` is a rebase under way.
      if (!stats[to]?.isDirectory()) pair[to].make(name);
      agree({ real: "folder", mirror: "folder" });
      descend();
    } else if (stats[to]?.isDirectory()) {
      // Its files go one by one, so that any which is new, or protected, stays.
      if (source) throw new Error("it is a folder on one side and a file on the other");
      for (const side of [from, to]) pair[side].make(name);
      descend();
      rmdirSync(pair[from].at(name));
      agree(now);
      rmdirSync(pair[to].at(name));
      agree();
    } else if (isFixed && stats.mirror?.isFile() && (source ? source.isFile() : pair.real.inspect("HEAD"))) {
      pair.mirror.overwrite(name, source ? pair.real.read(name) : Buffer.from(name === "commondir" ? "./\n" : ""));
      agree({ real: now.real, mirror: versionOf(pair.mirror.inspect(name)) });
    } else if (source?.isFile()) {
      const isMerge = name === "packed-refs" && byHost && byCommand && Boolean(stats[to]?.isFile());
      const { versions, echo } = this.#copy(pair, path, from, now[to], isMerge);
      agree(echo ? { ...versions, [to]: "" } : versions);
      if (echo) this.#syncEntry(pair, name, path);
    } else {
      if (stats[to]) unlinkSync(pair[to].at(name));
      if (source?.isSymbolicLink()) symlinkSync(readlinkSync(pair.real.at(name)), pair.mirror.at(name));
      agree(source && { real: now.real, mirror: versionOf(pair.mirror.inspect(name)) });
    }
  }

  #syncConfig(pair: Pair, path: string, byCommand: boolean): void {
    const { git = "", configs = {} } = this.#state;
    const name = basename(path);
    const copy = pair.mirror.inspect(name);
    if (byCommand && copy?.isFile() && copy.size < MAX_CONFIG_BYTES) {
      const before = Buffer.from(configs[path] ?? "", "latin1");
      this.#discarded.push(...keepTracking(git, join(this.real, path), before, pair.mirror.read(name)));
    } else if (byCommand) {
      this.#discarded.push("the whole file");
      if (copy) renameSync(pair.mirror.at(name), join(this.folder, randomUUID()));
    }
    const remember = (data: Buffer) => {
      configs[path] = data.toString("latin1");
      return data;
    };
    const [real, mirror] = pair.mirror.replace(name, pair.real, () => {}, remember);
    this.#agreed.set(path, { real: versionOf(real), mirror: versionOf(mirror) });
    this.#changed = true;
  }

  /** With `echo`, the copy holds something that the source lacks, and has to go back. */
  #copy(pair: Pair, path: string, from: Side, expected: string, isMerge: boolean) {
    const [name, to] = [basename(path), from === "real" ? "mirror" : "real"] as const;
    const check = () => {
      if (versionOf(pair[to].inspect(name)) !== expected) throw Object.assign(new Error("changed"), { code: "EEXIST" });
    };
    let echo = isMerge;
    let refs: string | undefined;
    const editRefs = (data: Buffer) => {
      refs = data.toString("latin1");
      if (!isMerge) return data;
      const base = this.#state.packedRefs[path] ?? "";
      return Buffer.from(mergedRefs(base, pair[to].read(name).toString("latin1"), refs), "latin1");
    };
    const top = name === "index" ? workTreeFor(join(this.real, dirname(path))) : undefined;
    const hidden = this.#state.hidden.flatMap((one) => (top && isWithin(top, one) ? relative(top, one) : []));
    const editIndex = (data: Buffer) => {
      const algorithm = hashOf(join(this.real, dirname(path)));
      const isHidden = (entry: string) => hidden.some((one) => isWithin(one, entry));
      const marked = withSkipWorktree(data, algorithm, true, isHidden);
      if (from === "real") {
        this.#state.skipped[path] = marked.changed;
        return marked.index;
      }
      echo = marked.changed.length > 0;
      // The flags that the user set stay.
      const ours = new Set(this.#state.skipped[path]);
      return withSkipWorktree(data, algorithm, false, (entry) => ours.has(entry)).index;
    };
    const edit = name === "packed-refs" ? editRefs : hidden.length > 0 ? editIndex : undefined;
    const [original, copy] = pair[to].replace(name, pair[from], check, edit);
    if (refs !== undefined) this.#state.packedRefs[path] = refs;
    return { versions: { [from]: versionOf(original), [to]: versionOf(copy) } as Record<Side, string>, echo };
  }

  #mayGoOut(pair: Pair, name: string, path: string, { real, mirror }: Partial<Record<Side, Stats>>): boolean {
    if ([real, mirror].some((stats) => stats && !stats.isFile() && !stats.isDirectory())) return false;
    if (this.#state.fixed.some((fixed) => isWithin(fixed, path))) return false;
    if (isWorkTreeFile(path)) {
      // A new work tree may say where it is, and that it belongs to this repository.
      if (/^gitdir$/i.test(name)) return !real || !mirror;
      if (name === "commondir" && !real) return mirror?.size === 6 && pair.mirror.read(name).toString() === "../..\n";
      if (name === "commondir" && !mirror) return !pair.mirror.inspect("HEAD");
    }
    // A submodule may have any name, so only the part of the path in its own git folder counts.
    const start = this.#state.shared.map(dirname).findLast((folder) => isWithin(folder, path));
    const rest = relative(start ?? ".", path);
    return REF_FOLDER.test(rest) || !rest.split("/").some((part) => SETTING.test(part));
  }
}

const isWorkTreeFile = (path: string) => /^worktrees$/i.test(basename(dirname(dirname(path))));

/** Git makes and removes a work tree's files one by one, so a sync can find one empty, or gone before the rest. */
function isHalfDone(folder: OpenFolder, path: string, stats?: Stats): boolean {
  const name = basename(path);
  if (!isWorkTreeFile(path) || !["gitdir", "commondir"].includes(name)) return false;
  return stats ? stats.size === 0 : name === "commondir" && folder.inspect("HEAD") !== undefined;
}

/** Each side's changes to the packed refs, so that no branch is lost when both have packed or deleted some. */
function mergedRefs(...versions: [base: string, ours: string, theirs: string]): string {
  const [base, merged, theirs] = versions.map(
    (text) => new Map([...text.matchAll(/^[0-9a-f]+ (.+)\n(\^.+\n)?/gm)].map(([lines, name = ""]) => [name, lines])),
  ) as [Refs, Refs, Refs];
  for (const name of new Set([...base.keys(), ...theirs.keys()])) {
    if (theirs.get(name) !== base.get(name)) merged.set(name, theirs.get(name) ?? "");
  }
  // With no header, git assumes nothing about their order.
  return [...merged.values()].join("");
}

/** Distinguishes a process from a later one with the same pid. */
const ownerName = (pid: number) => `${pid}-${smallText(`/proc/${pid}/stat`)?.split(") ").at(-1)?.split(" ")[19]}`;

function sharedFolders(folder: string): string[] {
  const folders = entriesOf(folder).filter((path) => inspect(path)?.isDirectory());
  // A submodule's name may have several parts.
  if (!existsSync(join(folder, "HEAD"))) return folders.flatMap(sharedFolders);
  return folders.flatMap((path) => {
    if (basename(path) === "modules") return sharedFolders(path);
    return MIRRORED.test(basename(path)) || SETTING.test(basename(path)) ? [] : [path];
  });
}
