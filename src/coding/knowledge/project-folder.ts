// A project's memory folder is named after the path where it began. A random id in the repository's git directory leads
// back to that folder from a worktree, or after a move. Only the home maps ids to folders, so no repository can name another's.

import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { orUndefined, realPath } from "../../settings/paths.ts";

const ID_FILE = "perdure-id";
const MAX_BYTES = 4096;

export class ProjectFolder {
  readonly path: string;
  readonly #ids: string;
  /** Absent if the folder is this workspace's alone. */
  readonly #idFile?: string;

  /** `top` holds a tenant's memory, and `nameOf` names the folder of a path. */
  constructor(top: string, repository: string, nameOf: (path: string) => string) {
    const folderOf = (path: string) => join(top, "projects", nameOf(path));
    this.#ids = join(top, "repositories");
    const git = commonGitDirectory(repository);
    const main = git && basename(git) === ".git" ? dirname(git) : repository;
    this.path = folderOf(repository);
    // A worktree that already has a memory of its own keeps it.
    if (!git || (main !== repository && existsSync(this.path))) return;
    this.#idFile = join(git, ID_FILE);
    const id = this.#id();
    const known = id && readLine(join(this.#ids, id));
    this.path = known ? join(top, "projects", known) : folderOf(main);
    if (!known) this.link();
  }

  /** Links the memory folder, if it exists yet, to the repository's id. */
  link(): void {
    if (!this.#idFile || !existsSync(this.path)) return;
    try {
      if (!this.#id()) writeFileSync(this.#idFile, `${randomUUID()}\n`, { flag: "wx" });
      mkdirSync(this.#ids, { recursive: true });
      writeFileSync(join(this.#ids, this.#id() ?? ""), basename(this.path), { flag: "wx" });
    } catch {
      // It is linked already, or the repository is read-only and is still found by its path.
    }
  }

  #id(): string | undefined {
    return /^[\da-f-]{36}$/.exec(readLine(this.#idFile ?? "") ?? "")?.[0];
  }
}

/** Read from the files, since running git here would run it with the repository's configuration. */
function commonGitDirectory(repository: string): string | undefined {
  const entry = join(repository, ".git");
  const pointer = /^gitdir: (.+)/.exec(readLine(entry) ?? "")?.[1];
  const own = realPath(resolve(repository, pointer ?? entry));
  if (!existsSync(join(own, "HEAD"))) return undefined;
  if (own === entry) return own;
  const common = readLine(join(own, "commondir"));
  // A submodule's git directory counts, but a pointer to another repository's does not.
  if (!common) return basename(own) === ".git" ? undefined : own;
  // A worktree counts only if the repository lists it.
  const directory = realPath(resolve(own, common));
  const listed = dirname(own) === join(directory, "worktrees") && readLine(join(own, "gitdir"));
  return listed && realPath(resolve(own, listed)) === entry ? directory : undefined;
}

function readLine(path: string): string | undefined {
  const stats = orUndefined(() => statSync(path));
  return stats?.isFile() && stats.size <= MAX_BYTES ? orUndefined(() => readFileSync(path, "utf8").trim()) : undefined;
}
