import { existsSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve, sep } from "node:path";
import type { SessionContext } from "../../index.ts";
import { isWithin } from "../../sandbox/protocol/file-rules.ts";
import { perdureHome } from "../../settings/load.ts";
import { DEFAULT_TENANT } from "../records.ts";

export interface PlaceOptions {
  /** The current directory by default. */
  workspace?: string;
  /** `PERDURE_HOME` by default. */
  home?: string;
  /** The user's home directory. */
  userHome?: string;
  /** The patterns of the `read(...)` rules that deny. */
  denyRead?: readonly string[];
  /** The repository's words count as untrusted content, and taint a session that is given them. */
  untrusted?: boolean;
}

/** Where knowledge is looked for. Each path has its links resolved. */
export interface Places extends Required<PlaceOptions> {
  /** The top of the git repository around the workspace, or else the workspace. */
  repository: string;
  /** Whether the user's own files count, beside the repository's. */
  personal: boolean;
}

/** The places as one session may know them. A tenant is not the user whose files these are. */
export const placesFor = (places: Places, ctx: SessionContext): Places =>
  ctx.session.tenant === DEFAULT_TENANT ? places : { ...places, personal: false };

/** The folders that may hold an `.agents` folder, from the most general to the most particular. */
export function ownersOfFiles({ personal, userHome, repository, workspace }: Places): string[] {
  const folders = [...new Set([userHome, ...foldersDown(repository, workspace)])];
  return personal ? folders : folders.slice(1);
}

export function placesOf(options: PlaceOptions): Places {
  const workspace = realPath(options.workspace ?? ".");
  const userHome = realPath(options.userHome ?? homedir());
  // A home directory that is itself a repository holds settings, and is not the project of all that lies under it.
  const repository = foldersDown(sep, workspace).findLast(
    (folder) => folder !== userHome && existsSync(join(folder, ".git")),
  );
  const home = realPath(options.home ?? perdureHome());
  const { denyRead = [], untrusted = false } = options;
  return {
    workspace,
    repository: repository ?? workspace,
    home,
    userHome,
    denyRead,
    untrusted,

    personal: true,
  };
}

/** With links resolved, if the path exists. */
export function realPath(path: string): string {
  try {
    return realpathSync.native(path);
  } catch {
    return resolve(path);
  }
}

/** From `top` down to `bottom`, with both. None, if `bottom` lies elsewhere. */
export function foldersDown(top: string, bottom: string): string[] {
  if (!isWithin(top, bottom)) return [];
  return top === bottom ? [top] : [...foldersDown(top, dirname(bottom)), bottom];
}
