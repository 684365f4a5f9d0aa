import { readlinkSync, realpathSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import picomatch from "picomatch";
import { orUndefined } from "../../settings/paths.ts";

export type Access = "write" | "read" | "hidden";

/** A glob beneath a real path, which is taken literally. An empty glob means that path itself. */
export interface Pattern {
  base: string;
  glob: string;
}

/** The policy as the file tools apply it. The sandbox enforces it too, but with less helpful errors. */
export interface FileRules {
  /** The deepest entry that holds a path decides for it. */
  areas: { path: string; access: Access }[];
  denyRead: Pattern[];
  denyWrite: Pattern[];
}

export const isWithin = (folder: string, path: string) =>
  path === folder || path.startsWith(folder.endsWith("/") ? folder : `${folder}/`);

/** The last of the deepest areas that hold `path`. */
export function areaOf<T extends { path: string }>(areas: readonly T[], path: string): T | undefined {
  let deepest: T | undefined;
  for (const area of areas) {
    if (isWithin(area.path, path) && area.path.length >= (deepest?.path.length ?? 0)) deepest = area;
  }
  return deepest;
}

/** A pattern that matches a folder covers all that is in it. As in the rules, an accent may be composed or not. */
export function matcher({ base, glob }: Pattern): (path: string) => boolean {
  const folder = base.normalize();
  if (glob === "") return (path) => isWithin(folder, path.normalize());
  // A line break in a name would otherwise slip past `**`.
  const options = { dot: true, nonegate: true, flags: process.platform === "darwin" ? "si" : "s" };
  const matches = picomatch([glob.normalize(), `${glob.normalize()}/**`], options);
  return (given) => {
    const path = given.normalize();
    return isWithin(folder, path) && matches(path.slice(folder === "/" ? 1 : folder.length + 1));
  };
}

/** Resolves every link, even in a path whose end, or whose link's target, does not exist. */
export function realPath(path: string): string {
  try {
    return realpathSync.native(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ELOOP") throw error;
  }
  if (path === dirname(path)) return path;
  const parent = realPath(dirname(path));
  const here = join(parent, basename(path));
  const target = linkTarget(here);
  return target === undefined ? here : realPath(resolve(parent, target));
}

/** Undefined if the path is not a link. */
export const linkTarget = (path: string) => orUndefined(() => readlinkSync(path));
