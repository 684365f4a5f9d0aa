// A program on `PATH` is often a link to, or a script for, something installed elsewhere in the home folder.

import { closeSync, openSync, readSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { isWithin, linkTarget, realPath } from "../protocol/file-rules.ts";
import { entriesOf, HOME_SECRETS, inspect, isProgram, prefixParts } from "./machine.ts";

const MAX_LINKS = 8;
/** Installers that keep programs under `.config`, which is otherwise hidden. */
const UNDER_CONFIG = [".config/nvm/versions", ".config/yarn/global", ".config/composer/vendor"];

/** What the programs in these folders need in order to run. Nothing that a command could have redirected counts. */
export function linkedPrograms(folders: readonly string[], home: string, writable: readonly string[]): string[] {
  const isIn = (names: readonly string[], path: string) => names.some((name) => isWithin(resolve(home, name), path));
  const mayShow = (path: string) =>
    !isIn(writable, path) && !isWithin(path, home) && (!isIn(HOME_SECRETS, path) || isIn(UNDER_CONFIG, path));
  const found = new Set<string>();

  function follow(program: string, links = 0): void {
    const path = join(realPath(dirname(program)), basename(program));
    if (links > MAX_LINKS || !mayShow(path) || !isProgram(path)) return;
    if (links > 0) for (const part of [program, ...installationOf(path, home)]) found.add(part);
    const target = linkTarget(path);
    const next = target ? resolve(dirname(path), target) : interpreterOf(path);
    if (next && (target || isWithin(home, next))) follow(next, links + 1);
  }

  for (const program of folders.flatMap(entriesOf)) {
    try {
      follow(program);
    } catch {
      // A loop of links, or a program that may not be read.
    }
  }
  return [...found].filter((path) => inspect(path) && mayShow(realPath(path)));
}

/** Only folders that an installer fills. The one around a lone script may be anything, such as the user's dotfiles. */
function installationOf(program: string, home: string): string[] {
  const modules = /^.*?\/node_modules(?=\/)/.exec(program)?.[0];
  if (modules) return [modules];
  const own = /^\/(\.local\/(share|opt)|opt|apps|sdk)\/[^/]+(?=\/)/.exec(program.slice(home.length))?.[0];
  const folder = dirname(program);
  if (basename(folder) === "bin") return [folder, ...prefixParts(folder, home)];
  // An application's own folder in `.local/share` also holds its data.
  return own && isWithin(home, program) && folder !== join(home, ".local/share", basename(own)) ? [folder] : [];
}

function interpreterOf(script: string): string | undefined {
  const file = openSync(script, "r");
  try {
    const start = Buffer.alloc(256);
    return /^#!\s*(\/\S+)/.exec(start.toString("utf8", 0, readSync(file, start)))?.[1];
  } finally {
    closeSync(file);
  }
}
