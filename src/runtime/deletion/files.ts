// Removes a session's local files, apart from snapshots and memory.

import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, readdirSync, readFileSync, realpathSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { opaqueId } from "../../core/session-id.ts";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import { ownerOf } from "../../store/session-owners.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { folderName, privateWorkspace } from "../../workspace/folder-name.ts";
import type { Footprint, Kept } from "./footprint.ts";

/** Some tools, such as Go's, make their folders read-only. */
function removeFolder(path: string): Promise<void> {
  const remove = () => rm(path, { recursive: true, force: true });
  return remove().catch(() => promisify(execFile)("chmod", ["-R", "u+rwX", path]).then(remove));
}

/** Removes saved command output and long results. A tree of sessions stores them under its root's key. */
export async function removeReceipts(home: string, { key }: Footprint): Promise<void> {
  const sandboxes = join(home, "sandboxes");
  for (const folder of existsSync(sandboxes) ? readdirSync(sandboxes) : []) {
    if (!folder.startsWith(`${opaqueId(key)}-`)) continue;
    // Rename it first. A sandbox that is still running would mirror each removal to the user's `.git`.
    const doomed = join(sandboxes, `${opaqueId(key)}-${randomUUID()}`);
    renameSync(join(sandboxes, folder), doomed);
    await removeFolder(doomed);
  }
}

/**
 * The terminal's input history has no session names, so lines are matched by text. If a guardrail may have changed the
 * text, all of it is removed.
 */
export function removeFromInputHistory(
  home: string,
  { userTexts, maybeRewritten }: Pick<Footprint, "userTexts" | "maybeRewritten">,
): void {
  const file = join(home, "history.jsonl");
  if (!existsSync(file)) return;
  const all = userTexts.map((text) => `${text}\n${JSON.stringify(text)}`).join("\n");
  const wasSent = (line: string) => {
    // Each line is a JSON string. Strip its quotes and any leading command to get the text that was sent.
    const text = line
      .slice(1, -1)
      .replace(/^(!+|\/\S+ ) */, "")
      .trim();
    return all.includes(text);
  };
  const lines = readFileSync(file, "utf8").split("\n").filter(Boolean);
  const left = maybeRewritten ? [] : lines.filter((line) => !wasSent(line));
  if (!left.length) rmSync(file, { force: true });
  else if (left.length < lines.length) writeFileSync(file, `${left.join("\n")}\n`);
}

/** Removes the workspace that a server created for this session. Named and shared workspaces are kept. */
export async function removeWorkspace(
  store: Store,
  { tenant, id, workspace: path }: SessionRow,
  { names }: Footprint,
  workspaces: string,
): Promise<Kept[]> {
  if (!path || !existsSync(path)) return [];
  const keep = (why: string): Kept[] => [{ kind: "workspace", path, message: `The workspace ${path}, ${why}.` }];
  const own = join(workspaces, folderName(tenant));
  if (!existsSync(own) || dirname(path) !== realpathSync.native(own)) {
    if (names.some((name) => `${path}/`.includes(`.worktrees/${name}/`)))
      return keep("a worktree with its branch. Once you have what you need of it, use git worktree remove");
    return tenant === DEFAULT_TENANT ? [] : keep('which is not in the folder "workspaces". Remove it yourself');
  }
  const other = (await store.list({ workspace: path, parent: null, limit: 2 })).find((row) => row.id !== id);
  if (other) return keep(`in which ${other.name} works too`);
  const owner = await ownerOf(store.documents, { tenant, id });
  const made = names.flatMap((name) => [folderName(name), owner && privateWorkspace(owner, name)]);
  if (!made.includes(basename(path))) return keep("which was named, so that it would last");
  await removeFolder(path);
  return [];
}
