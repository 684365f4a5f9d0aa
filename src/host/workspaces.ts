import { mkdirSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, isAbsolute, join, resolve } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { repositoryOf } from "../sandbox/layout/git.ts";
import { folderName } from "../workspace/folder-name.ts";

export interface WorkspaceOptions {
  /** Where the default tenant's sessions work, unless they name a workspace. */
  workspace: string;
  /** Holds a folder for each tenant, with its workspaces side by side. Without it, sessions have none. */
  workspaces?: string;
}

const NAME = /^[\p{L}\p{M}\p{N}_-]{1,128}$/u;

/**
 * The directory of a new session, made if need be. No workspace lies inside another: a session in the outer one could
 * replace the inner with a link, and so move the other session's sandbox to anywhere on the machine.
 */
export function workspaceFor(options: WorkspaceOptions, tenant: string, session: string, requested?: string) {
  if (!options.workspaces) return undefined;
  if (tenant === DEFAULT_TENANT && resolve(options.workspace, requested ?? ".") === resolve(options.workspace)) {
    return existingDirectory(options.workspace);
  }
  const own = join(options.workspaces, folderName(tenant));
  mkdirSync(own, { recursive: true, mode: 0o700 });
  const top = realpathSync.native(own);
  if (tenant !== DEFAULT_TENANT && repositoryOf(top, homedir())) {
    const cause = "The server keeps workspaces inside a git repository, all of which a sandbox would see";
    throw new PerdureError("sandbox-unavailable", `${cause}. Its operator must set "workspaces" to a folder outside.`);
  }
  // A status shows a workspace by its path, so that may be given back.
  if (requested && isAbsolute(requested) && dirname(requested) === top && NAME.test(basename(requested)))
    return existingDirectory(requested);
  const name = requested ?? session;
  if (!NAME.test(name)) {
    const remedy = 'Leave it out, or give a name of letters, digits, "-" and "_".';
    throw new PerdureError(
      "forbidden",
      `${JSON.stringify(name.slice(0, 200))} is not one of your workspaces. ${remedy}`,
    );
  }
  const path = join(top, folderName(name));
  mkdirSync(path, { recursive: true });
  return path;
}

export function existingDirectory(path: string): string {
  try {
    // With the slash, a file is refused too.
    return realpathSync.native(`${path}/`);
  } catch {
    throw new PerdureError("invalid-workspace", `There is no directory ${path}. Make it, or name another.`);
  }
}
