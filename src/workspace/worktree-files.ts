// A fresh checkout cannot run: its dependencies and local settings are ignored files. These are copied over.

import { constants, existsSync, lstatSync, readdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { cp, rename, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { HAS_ABSOLUTE_PATHS, isPythonEnvironment, replaceFolder } from "./dependencies.ts";
import { isReadable } from "./paths.ts";

const ESSENTIALS = /^(node_modules|bower_components|vendor|Pods|\.?venv|\.env(\..+)?|\.envrc)$/;

/** Copies each essential one of `ignored` atomically. The paths are relative to `top`. */
export async function copyIgnoredEssentials(
  top: string,
  worktree: string,
  ignored: string[],
  isDenied: (path: string) => boolean,
) {
  const isCopied = (path: string) => {
    const stat = lstatSync(path);
    return !isDenied(path) && (stat.isSymbolicLink() || ((stat.isFile() || stat.isDirectory()) && isReadable(path)));
  };
  for (const name of ignored.map((path) => path.replace(/\/$/, "")).filter((path) => ESSENTIALS.test(basename(path)))) {
    const [from, to] = [join(top, name), join(worktree, name)];
    const hasPlace = existsSync(dirname(to)) && realpathSync(dirname(to)) === dirname(to);
    if (!hasPlace || lstatSync(to, { throwIfNoEntry: false }) || !isCopied(from)) continue;
    const temporary = `${to}.partial`;
    await rm(temporary, { recursive: true, force: true });
    await cp(from, temporary, {
      recursive: true,
      verbatimSymlinks: true,
      mode: constants.COPYFILE_FICLONE,
      filter: isCopied,
    });
    if (isPythonEnvironment(temporary) && lstatSync(temporary).isDirectory())
      relocatePythonEnvironment(temporary, top, worktree);
    await rename(temporary, to);
  }
}

/** Without this, the worktree's tests would import the main checkout's code, and installs would go there. */
function relocatePythonEnvironment(folder: string, top: string, worktree: string): void {
  for (const file of filesWithAbsolutePaths(folder)) {
    const text = lstatSync(file).isFile() && realpathSync(file) === file ? readFileSync(file, "latin1") : "";
    const moved = replaceFolder(text, top, worktree);
    if (moved !== text && !text.includes("\0")) writeFileSync(file, moved, "latin1");
  }
}

/** The files of a Python environment that contain its absolute path, or the project's. */
function filesWithAbsolutePaths(environment: string): string[] {
  const within = (folder: string) => (existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : []);
  const packages = within(join(environment, "lib")).flatMap((python) => within(join(python, "site-packages")));
  return [join(environment, "pyvenv.cfg"), ...within(join(environment, "bin")), ...packages].filter((path) =>
    HAS_ABSOLUTE_PATHS.test(path),
  );
}
