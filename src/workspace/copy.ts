// A copy of a workspace for one isolated subagent. The files are in `work`. Beside that, out of the subagent's reach,
// is a git index of the workspace's snapshot store, which is used to find what changed.

import {
  appendFileSync,
  copyFileSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import {
  hoistedPackages,
  isDependencyFolder,
  isPythonEnvironment,
  linkDependencies,
  linkMissing,
} from "./dependencies.ts";
import { git, lineOf } from "./git.ts";
import {
  isReadable,
  parentFolders,
  pathUnder,
  type RawPath,
  rawPath,
  readablePath,
  splitNul,
  stampOf,
  statOf,
} from "./paths.ts";
import type { Snapshots } from "./snapshots.ts";
import type { FileEntry } from "./store.ts";

/** Ignored files such as `.env` are copied too, up to these limits. */
const IGNORED_FILE_LIMITS = { files: 200, bytes: 2 ** 20 };
const LIST_IGNORED = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];

export class WorkspaceCopy {
  readonly work: string;
  readonly #snapshots: Snapshots;
  readonly #index: string;
  readonly #rules: string;
  /** The file that lists the ignored files that were copied, each with its stamp. */
  readonly #copied: string;

  constructor(snapshots: Snapshots, folder: string) {
    this.#snapshots = snapshots;
    this.work = join(folder, "work");
    this.#index = join(folder, "index");
    this.#rules = join(folder, "rules");
    this.#copied = join(folder, "copied.json");
  }

  /** Fills an empty folder from a snapshot. Returns the folders that it links to, which must stay readable. */
  async fill(base: string): Promise<string[]> {
    mkdirSync(this.work, { recursive: true, mode: 0o700 });
    writeFileSync(this.#rules, (await this.#snapshots.context.store.notes(base)).rules);
    const [borrowed] = await Promise.all([this.#makeRepository(), this.#git(["read-tree", `${base}:files`])]);
    const [ignored] = await Promise.all([
      this.#git(LIST_IGNORED, this.#snapshots.root),
      this.#git(["checkout-index", "--all", "--index"]),
    ]);
    return [...borrowed, ...this.#addIgnored(splitNul(ignored))];
  }

  /** Returns a snapshot of the copy as it now is. Nothing may be running in it. */
  async collect(base: string): Promise<string> {
    const { store } = this.#snapshots.context;
    if (!existsSync(this.#index))
      throw new PerdureError("no-copy", "Its copy of the workspace is gone, or is on another machine.");
    await this.#addAll();
    const items = splitNul(await this.#git(["diff-index", "--cached", "-z", "--no-renames", `${base}:files`]));
    const { modes } = await store.notes(base);
    const entries = new Map<string, FileEntry | undefined>();
    for (let at = 0; at < items.length; at += 2) {
      const [header = "", path = ""] = items.slice(at, at + 2);
      const [old, mode, , blob = ""] = header.slice(1).split(" ");
      const bits = (old === mode && modes.get(path)) || (mode === "100755" ? 0o755 : 0o644);
      entries.set(path, mode === "000000" ? undefined : { blob, mode: mode === "120000" ? "link" : bits });
    }
    const end = await store.amend(base, entries);
    this.#snapshots.claim(end);
    return end;
  }

  /** The ignored files and folders that were made, changed or deleted, other than dependencies. Call `collect` first. */
  async changedIgnored(): Promise<string[]> {
    const copied = new Map(this.#copiedFiles());
    const listed = splitNul(await this.#git(LIST_IGNORED));
    // Git also lists a folder that is not ignored itself, if all of its entries are.
    const parents = new Set(listed.flatMap((path) => parentFolders(path.replace(/\/$/, ""))));
    const deleted = [...copied.keys()].filter((path) => statOf(pathUnder(this.work, path)) === "absent");
    return [...listed, ...deleted]
      .filter((path) => !parents.has(path.replace(/\/$/, "")) && this.#stampOf(path) !== copied.get(path))
      .map(readablePath)
      .filter((path) => !isDependencyFolder(join(this.work, path)));
  }

  /** Resets the copy to a snapshot. Call `collect` first. Nothing may be running in it. */
  async reset(id: string): Promise<void> {
    await this.#addAll();
    await this.#git(["read-tree", "--reset", "-u", `${id}:files`]);
  }

  /** A repository that the subagent created or cloned counts as plain files, as it does in a snapshot. */
  async #addAll(): Promise<void> {
    for (let found = true; found; ) {
      const others = splitNul(await this.#git(["ls-files", "-z", "--others", "--exclude-standard"]));
      const repositories = others.filter((path) => path.endsWith("/"));
      for (const path of repositories) rmSync(pathUnder(this.work, `${path}.git`), { recursive: true });
      found = repositories.length > 0;
    }
    await this.#git(["add", "--all"]);
    // An ignored file that the subagent left alone is not its work, even if it removed the rule.
    const untouched = this.#copiedFiles().filter(([path, stamp]) => this.#stampOf(path) === stamp);
    await this.#snapshots.context.store.stage(this.#index, new Map(untouched.map(([path]) => [path, undefined])));
  }

  #copiedFiles(): [RawPath, string][] {
    return existsSync(this.#copied) ? JSON.parse(readFileSync(this.#copied, "utf8")) : [];
  }

  #stampOf(path: RawPath): string {
    return stampOf(statOf(pathUnder(this.work, path)));
  }

  #git(args: string[], cwd = this.work): Promise<Buffer> {
    const config = { "core.excludesFile": this.#rules, "checkout.workers": "0" };
    return this.#snapshots.context.store.git(args, { cwd, index: this.#index, config });
  }

  /** Creates a repository at the same commit. It shares the workspace's objects, but not its refs. */
  async #makeRepository(): Promise<string[]> {
    const { root } = this.#snapshots;
    const run = async (cwd: string, ...args: string[]) =>
      lineOf(await git(args, { cwd, accept: [1, 128], env: { GIT_ALLOW_PROTOCOL: "none" } }));
    const [output] = await Promise.all([
      existsSync(join(root, ".git"))
        ? run(root, "rev-parse", "--path-format=absolute", "--git-path", "objects", "--verify", "--quiet", "HEAD")
        : "",
      run(this.work, "init", "--quiet", "--template="),
    ]);
    const [objects, head] = output.split("\n");
    if (!objects || !head) return [];
    writeFileSync(join(this.work, ".git/objects/info/alternates"), `${objects}\n`);
    await Promise.all([run(this.work, "update-ref", "HEAD", head), run(this.work, "read-tree", head)]);
    return [objects];
  }

  #addIgnored(paths: string[]): string[] {
    const { root, hides } = this.#snapshots.context;
    const linked: string[] = [];
    const copied: [RawPath, string][] = [];
    for (const listed of paths.filter((path) => !hides(path.replace(/\/$/, ""))).map(readablePath)) {
      // For a Python environment that has its own `.gitignore`, git lists the entries instead of the folder.
      const path =
        dirname(listed) !== "." && isPythonEnvironment(join(root, dirname(listed))) ? `${dirname(listed)}/` : listed;
      const [from, to] = [join(root, path).replace(/\/$/, ""), join(this.work, path)];
      if (linked.some((folder) => `${from}/`.startsWith(`${folder}/`))) continue;
      // A container that runs as root may have left files that the user cannot read.
      const stat = isReadable(from) ? lstatSync(from, { throwIfNoEntry: false }) : undefined;
      if (stat?.isDirectory() && isDependencyFolder(from)) {
        linkDependencies(from, to, { root, work: this.work });
        this.#ignore(path);
        linked.push(from);
      } else if (
        stat?.isFile() &&
        stat.size <= IGNORED_FILE_LIMITS.bytes &&
        copied.length < IGNORED_FILE_LIMITS.files
      ) {
        mkdirSync(dirname(to), { recursive: true });
        copyFileSync(from, to);
        copied.push([rawPath(path), stampOf(lstatSync(to))]);
      }
    }
    writeFileSync(this.#copied, JSON.stringify(copied));
    for (const hoisted of hoistedPackages(root)) {
      linkMissing(hoisted, join(this.work, "node_modules"));
      this.#ignore("node_modules/");
      linked.push(hoisted);
    }
    return linked;
  }

  /** Keeps the links out of the subagent's change, even if it edits the rule that ignored their folder. */
  #ignore(folder: string): void {
    appendFileSync(this.#rules, `\n/${folder.replace(/[\\*?[]/g, "\\$&").replaceAll("\n", "?")}\n`);
  }
}
