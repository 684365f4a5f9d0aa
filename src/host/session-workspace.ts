import { statSync } from "node:fs";
import { relative, resolve } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { isWithin, realPath } from "../sandbox/protocol/file-rules.ts";
import type { Store } from "../store/store.ts";
import { LAUNCH, type Launch } from "./launch.ts";
import { copyFor, storedSession } from "./stored-session.ts";

/** Where a session's files are: in `cwd` if that is given, and in a `copy` made here if they move between machines. */
export async function workspaceOf(store: Store, name: string, { tenant, cwd }: { tenant?: string; cwd?: string }) {
  const stored = await storedSession(store, name, tenant);
  const workspace = cwd ? resolve(cwd) : stored?.recall<Launch>(LAUNCH)?.cwd;
  const copy = stored && (await copyFor(stored, workspace ?? "."));
  if (workspace && !copy && !statSync(workspace, { throwIfNoEntry: false })) {
    throw new PerdureError("invalid-workspace", `The workspace ${workspace} is gone. Give its new place with --cwd.`);
  }
  return { workspace, copy: copy?.folder };
}

/** A path that a person gave, from the workspace's top. Inside the workspace it starts from `cwd`, and elsewhere from the top. */
export function pathIn(workspace: string, given: string, cwd: string): string {
  const root = realPath(workspace);
  const absolute = resolve(isWithin(root, cwd) ? cwd : root, given);
  return isWithin(root, absolute) ? relative(root, absolute) || "." : absolute;
}
