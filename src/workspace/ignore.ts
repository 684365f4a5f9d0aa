import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import picomatch from "picomatch";
import { isSafePath, joinNul, parentFolders, pathUnder, type RawPath, splitNul, statOf } from "./paths.ts";
import type { SnapshotStore } from "./store.ts";

/** The repository that contains a workspace. It is only read, and its own git config is never used. */
export interface Repository {
  top: string;
  gitDirectory: string;
}

const GITIGNORE_GLOB_OPTIONS = { dot: true, nobrace: true, noextglob: true, nonegate: true, posix: true };
const MAX_RULES_SIZE = 1024 * 1024;

/** A small file's text. A link or a pipe, which the agent may have put there, counts as empty. */
export function readSmallFile(path: string): string {
  const stat = statOf(path);
  if (typeof stat === "string" || !stat.isFile() || stat.size > MAX_RULES_SIZE) return "";
  return new TextDecoder().decode(readFileSync(path));
}

export function repositoryOf(root: string): Repository | undefined {
  for (let top = root; ; top = dirname(top)) {
    const marker = join(top, ".git");
    if (typeof statOf(marker) !== "string") {
      const elsewhere = /^gitdir: (.+)/.exec(readSmallFile(marker))?.[1];
      return { top, gitDirectory: elsewhere ? resolve(top, elsewhere) : marker };
    }
    if (top === dirname(top)) return undefined;
  }
}

/** Where the objects are. All the worktrees of a repository share it. */
export const commonDirectoryOf = ({ gitDirectory }: Repository) =>
  resolve(gitDirectory, readSmallFile(join(gitDirectory, "commondir")).trim());

/** The ignore rules from outside the workspace, weakest first: the user's, the repository's, parent folders'. */
export function inheritedIgnoreRules(root: string, repository: Repository | undefined): string {
  const files = [{ base: root, path: join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "git/ignore") }];
  if (repository) {
    const { top } = repository;
    files.push({ base: top, path: join(commonDirectoryOf(repository), "info/exclude") });
    for (let base = root; base !== top; ) {
      base = dirname(base);
      files.splice(2, 0, { base, path: join(base, ".gitignore") });
    }
  }
  return files.flatMap(({ base, path }) => rebaseRules(readSmallFile(path), relative(base, root))).join("\n");
}

/** Rewrites a folder's ignore rules to be relative to one of its subfolders. */
export function rebaseRules(text: string, below: string): string[] {
  const rules = text.split(/\r?\n/).filter((line) => line && !line.startsWith("#"));
  if (!below) return rules;
  return rules.flatMap((rule) => {
    const sign = rule.startsWith("!") ? "!" : "";
    let end = rule.length;
    while (rule[end - 1] === " " && rule[end - 2] !== "\\") end--;
    const slash = rule[end - 1] === "/" ? "/" : "";
    const pattern = rule.slice(sign.length, end - slash.length);
    const segments = pattern.includes("/") ? pattern.replace(/^\//, "").split("/") : ["**", pattern];
    return (
      remainders(segments, below.split("/"))
        // A home directory kept in git often ignores everything, which says nothing about a project inside it.
        .filter((rest) => slash || !/^(\*\*\/)*\*+$/.test(rest))
        .map((rest) => `${sign}/${rest}${slash}`)
    );
  });
}

/** Every suffix of a pattern that can remain after it has matched these folders. */
function remainders(segments: string[], folders: string[]): string[] {
  const isAny = (at: number) => /^\*\*+$/.test(segments[at] ?? "");
  let positions = new Set([0]);
  for (const folder of folders) {
    const next = new Set<number>();
    for (const at of positions) {
      if (isAny(at)) {
        next.add(at);
        positions.add(at + 1);
      } else if (segments[at] && picomatch.isMatch(folder, segments[at], GITIGNORE_GLOB_OPTIONS)) next.add(at + 1);
    }
    positions = next;
  }
  return Array.from(positions, (at) => segments.slice(at).join("/")).filter(Boolean);
}

/** The files that the repository tracks although its rules ignore them. */
export async function trackedButIgnored(
  store: SnapshotStore,
  root: string,
  { top, gitDirectory }: Repository,
  config: Record<string, string>,
): Promise<RawPath[]> {
  // With the store as the common directory, git takes the index from the repository and all settings from the store.
  const env = { GIT_DIR: gitDirectory, GIT_COMMON_DIR: store.directory, GIT_WORK_TREE: top };
  const args = ["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"];
  return splitNul(await store.git(args, { cwd: root, env, config, accept: [128], timeout: 60_000 }));
}

/** Which of these paths were ignored when a snapshot was taken. Such a file may have been there all along. */
export async function ignoredAt(store: SnapshotStore, id: string, paths: readonly RawPath[]): Promise<Set<RawPath>> {
  if (!paths.length) return new Set();
  const [{ rules }, files] = await Promise.all([store.notes(id), store.files(id)]);
  const folders = new Set(paths.flatMap(parentFolders));
  const lists = [".gitignore", ...Array.from(folders, (folder) => `${folder}/.gitignore`)].flatMap((path) => {
    const entry = files.get(path);
    return entry && entry.mode !== "link" && isSafePath(path) ? [{ path, blob: entry.blob }] : [];
  });
  return store.withScratch(async (scratch) => {
    const cwd = join(scratch, "tree");
    mkdirSync(cwd);
    writeFileSync(join(scratch, "rules"), rules);
    let position = 0;
    for await (const bytes of store.read(lists.map(({ blob }) => blob))) {
      const path = lists[position++]?.path ?? "";
      mkdirSync(pathUnder(cwd, dirname(path)), { recursive: true });
      writeFileSync(pathUnder(cwd, path), bytes);
    }
    return checkIgnore(store, cwd, { "core.excludesFile": join(scratch, "rules") }, paths);
  });
}

/** Which of these paths the workspace ignores now, and its repository does not track. */
export function ignoredNow(store: SnapshotStore, root: string, paths: readonly RawPath[]): Promise<Set<RawPath>> {
  return store.withScratch(async (scratch) => {
    const repository = repositoryOf(root);
    const config = { "core.excludesFile": join(scratch, "rules") };
    writeFileSync(join(scratch, "rules"), inheritedIgnoreRules(root, repository));
    const ignored = await checkIgnore(store, root, config, paths);
    if (repository && ignored.size) {
      for (const path of await trackedButIgnored(store, root, repository, config)) ignored.delete(path);
    }
    return ignored;
  });
}

async function checkIgnore(
  store: SnapshotStore,
  cwd: string,
  config: Record<string, string>,
  paths: readonly RawPath[],
) {
  // Without "./", git reads a leading colon as pathspec magic. It exits 128 for a path through a symlink.
  const input = joinNul(paths.map((path) => `./${path}`));
  const output = await store.git(["check-ignore", "--no-index", "-z", "--stdin"], {
    cwd,
    config,
    input,
    accept: [1, 128],
  });
  return new Set(splitNul(output).map((path) => path.slice(2)));
}
