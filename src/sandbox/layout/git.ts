import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { isWithin, realPath } from "../protocol/file-rules.ts";
import type { Guard } from "./guards.ts";
import { entriesOf, inspect, smallText } from "./machine.ts";

export interface Repository {
  /** The top of the work tree, which may be above the workspace. */
  top: string;
  /** Where objects, config and hooks are. For a linked work tree or a submodule, that is outside `top`. */
  data: string;
}

export interface GitSetting {
  scope: string;
  file: string | undefined;
  key: string;
  value: string;
}

/** The repository that holds a folder. One that holds the home directory too is left alone. */
export function repositoryOf(folder: string, home: string): Repository | undefined {
  for (let top = folder; top === folder || !isWithin(top, home); top = dirname(top)) {
    const stats = inspect(join(top, ".git"));
    if (stats) return { top, data: (stats.isFile() && linkedData(top)) || join(top, ".git") };
    if (top === dirname(top)) break;
  }
  return undefined;
}

/** A command could write a `.git` file that points at any of the user's repositories, so the target must point back. */
function linkedData(top: string): string | undefined {
  const named = /^gitdir: (.+?)\r?$/m.exec(smallText(join(top, ".git")) ?? "")?.[1];
  if (!named) return undefined;
  const own = realPath(resolve(top, named));
  const back = smallText(join(own, "gitdir"))?.trim();
  const isWorkTree =
    back && basename(dirname(own)) === "worktrees" && realPath(resolve(own, back)) === join(top, ".git");
  if (isWorkTree) return dirname(dirname(own));
  return workTreeOf(own) === top ? own : undefined;
}

function workTreeOf(data: string): string | undefined {
  const named = /^\s*worktree = (.+?)\r?$/m.exec(smallText(join(data, "config")) ?? "")?.[1];
  return named && realPath(resolve(data, named));
}

/** The work tree that a git folder's index belongs to. */
export function workTreeFor(folder: string): string {
  const back = smallText(join(folder, "gitdir"))?.trim();
  return back ? dirname(realPath(resolve(folder, back))) : (workTreeOf(folder) ?? dirname(folder));
}

export function hashOf(folder: string): "sha1" | "sha256" {
  const config = smallText(join(folder, "config")) ?? smallText(join(folder, "../../config")) ?? "";
  return /^\s*objectformat\s*=\s*sha256/im.test(config) ? "sha256" : "sha1";
}

/** Git's settings as they apply in a folder, or why they cannot be read. Listing them runs nothing that they name. */
export async function gitSettings(
  git: string | undefined,
  folder: string,
): Promise<{ settings: GitSetting[]; problem?: string }> {
  if (!git) return { settings: [] };
  const args = ["-c", "safe.directory=*", "config", "--list", "--null", "--show-scope", "--show-origin"];
  try {
    const { stdout } = await promisify(execFile)(git, args, { cwd: folder, timeout: 10_000 });
    // A key with no value is true.
    const settings = [...stdout.matchAll(/([^\0]*)\0(?:file:([^\0]*)|[^\0]*)\0([^\n\0]*)(?:\n([^\0]*))?\0/g)].map(
      ([, scope = "", file, key = "", value = "true"]) => ({ scope, file, key, value }),
    );
    return { settings };
  } catch (error) {
    return { settings: [], problem: (error as { stderr?: string }).stderr?.trim() || String(error) };
  }
}

/** All that decides which programs git runs for the user in this repository. */
export function gitGuards({ top, data }: Repository, settings: readonly GitSetting[], home: string): Guard[] {
  const guards = dataGuards(
    data,
    settings.some(({ key }) => key === "extensions.worktreeconfig"),
  );
  if (!inspect(join(top, ".git"))?.isDirectory()) guards.push({ path: join(top, ".git") });
  for (const { file = ".", key, value } of settings) {
    const path = value.replace(/^~(?=\/)/, () => home);
    if (key === "core.hookspath" && path) guards.push(...hookGuards(resolve(top, path)));
    if (/^include(if\..*)?\.path$/.test(key)) guards.push({ path: resolve(top, dirname(file), path), placeholder: "" });
  }
  return guards;
}

function dataGuards(data: string, perWorkTree: boolean): Guard[] {
  if (!existsSync(join(data, "HEAD"))) return [];
  const ownConfig = (folder: string) =>
    perWorkTree ? [{ path: join(folder, "config.worktree"), placeholder: "" }] : [];
  const workTree = workTreeOf(data);
  return [
    { path: join(data, "config"), placeholder: "" },
    ...ownConfig(data),
    ...hookGuards(join(data, "hooks")),
    // A `commondir` file moves config and hooks elsewhere. Git dies on a folder of that name, so ours points at itself.
    { path: join(data, "commondir"), placeholder: "./\n" },
    ...(workTree && inspect(join(workTree, ".git"))?.isFile() ? [{ path: join(workTree, ".git") }] : []),
    ...entriesOf(join(data, "worktrees")).flatMap((folder) => [
      { path: join(folder, "commondir") },
      { path: join(folder, "gitdir") },
      ...ownConfig(folder),
    ]),
    ...submodules(join(data, "modules")).flatMap((folder) => dataGuards(folder, perWorkTree)),
  ];
}

/** A hook may be a link to a file in the work tree. */
function hookGuards(folder: string): Guard[] {
  const links = entriesOf(folder).filter((path) => inspect(path)?.isSymbolicLink());
  return [{ path: folder, placeholder: "folder" }, ...links.map((path) => ({ path }))];
}

function submodules(folder: string): string[] {
  if (!inspect(folder)?.isDirectory()) return [];
  return existsSync(join(folder, "HEAD")) ? [folder] : entriesOf(folder).flatMap(submodules);
}
