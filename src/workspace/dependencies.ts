// Links installed packages into a copy of the workspace, instead of copying them.

import * as fs from "node:fs";
import { basename, dirname, isAbsolute, join } from "node:path";
import { rawPath } from "./paths.ts";

const DEPENDENCIES = /^(node_modules|bower_components|vendor|Pods|\.?venv)$/;
const CACHES = /^\.(cache|vite.*|tmp|package-lock\.json)$/;
/** These folders are recreated with one link for each entry. Any other folder becomes a single link. */
const LINKED_BY_ENTRY = { packages: /^(@.*|\.bin)$/, python: /^(bin|lib|(python|pypy)\d.*|site-packages)$/ };
/** The files of a Python environment that contain its absolute path, or the project's. */
export const HAS_ABSOLUTE_PATHS = /\/bin\/[^/]+$|\.(pth|egg-link)$|\/__editable__[^/]*\.py$|\/pyvenv\.cfg$/;
const MAX_REWRITTEN_BYTES = 2 ** 18;

interface Relocation {
  root: string;
  work: string;
}

export const isPythonEnvironment = (folder: string) => fs.existsSync(join(folder, "pyvenv.cfg"));

export const isDependencyFolder = (folder: string) =>
  DEPENDENCIES.test(basename(folder)) || isPythonEnvironment(folder);

/**
 * A folder of links to another's entries, so that packages can be added and caches written. A relative link stays as it
 * is, and Python's paths are rewritten, so that a package of the repository's own is found in the copy.
 */
export function linkDependencies(
  from: string,
  to: string,
  relocation: Relocation,
  python = isPythonEnvironment(from),
): void {
  fs.mkdirSync(to, { recursive: true });
  for (const entry of fs.readdirSync(from, { withFileTypes: true })) {
    const [source, target] = [join(from, entry.name), join(to, entry.name)];
    // Already checked out from the snapshot.
    if (python && fs.lstatSync(target, { throwIfNoEntry: false })) continue;
    const link = entry.isSymbolicLink() ? fs.readlinkSync(source) : undefined;
    const hasPaths = python && entry.isFile() && HAS_ABSOLUTE_PATHS.test(source);
    if (hasPaths && copyWithNewPaths(source, target, relocation)) continue;
    if (entry.isDirectory() && LINKED_BY_ENTRY[python ? "python" : "packages"].test(entry.name))
      linkDependencies(source, target, relocation, python);
    else if (link && (python || !isAbsolute(link))) fs.symlinkSync(link, target);
    else if (!CACHES.test(entry.name)) fs.symlinkSync(source, target);
  }
}

/** Returns false, and writes nothing, for a binary or large file. */
function copyWithNewPaths(source: string, target: string, { root, work }: Relocation): boolean {
  const { size, mode } = fs.statSync(source);
  const text = size <= MAX_REWRITTEN_BYTES ? fs.readFileSync(source, "latin1") : "\0";
  if (text.includes("\0")) return false;
  fs.writeFileSync(target, replaceFolder(text, root, work), { encoding: "latin1", mode });
  return true;
}

/** Replaces a folder's path in a file's bytes, given as Latin-1. A longer name that starts the same is left alone. */
export function replaceFolder(text: string, from: string, to: string): string {
  const whole = new RegExp(`${rawPath(from).replace(/[^\w/]/g, "\\$&")}(?![\\w.-])`, "g");
  return text.replace(whole, () => rawPath(to));
}

/** Where Node finds packages above a workspace that is one folder of a repository, the nearest first. */
export function hoistedPackages(root: string): string[] {
  const found: string[] = [];
  for (let folder = root; !fs.existsSync(join(folder, ".git")); ) {
    if (folder === dirname(folder)) return [];
    folder = dirname(folder);
    if (fs.existsSync(join(folder, "node_modules"))) found.push(join(folder, "node_modules"));
  }
  return found;
}

/** Adds a link for each package that `to` lacks. */
export function linkMissing(from: string, to: string): void {
  const found = fs.lstatSync(to, { throwIfNoEntry: false });
  // Nothing is written through a link, which may lead out of the copy.
  if (found && !found.isDirectory()) return;
  fs.mkdirSync(to, { recursive: true });
  for (const entry of fs.readdirSync(from, { withFileTypes: true })) {
    const [source, target] = [join(from, entry.name), join(to, entry.name)];
    if (entry.isDirectory() && LINKED_BY_ENTRY.packages.test(entry.name)) linkMissing(source, target);
    else if (!CACHES.test(entry.name) && !fs.lstatSync(target, { throwIfNoEntry: false }))
      fs.symlinkSync(source, target);
  }
}
