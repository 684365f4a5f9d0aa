// What only the local user's own words can do: name a custom command, and attach files with `@`.

import { statSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { loadSettings } from "../settings/load.ts";

const MENTION = /(?<![^\s(])@(?:"([^"\n]{1,1000})"|((?:\\ |\S){1,1000}))/g;
const MAX_ATTACHED = 20;

/** The input of `read` for each file that a message names with `@`, and that exists. `#10-20` picks lines. */
export function attachmentsIn(text: string, workspace: string): { path: string; offset?: number; limit?: number }[] {
  const reads = [...text.matchAll(MENTION)].flatMap(([, quoted, bare = ""]) => {
    const whole = quoted ?? bare.replaceAll("\\ ", " ");
    const [, name = "", from, to = from] = /^(.*?)(?:[#:]L?(\d+)(?:-L?(\d+))?)?[.,:;?!)]*$/s.exec(whole) ?? [];
    const [exact, trimmed] = [whole, name].map((one) => one.replace(/^~(?=\/)/, homedir)) as [string, string];
    if (isFile(resolve(workspace, exact))) return { path: exact };
    if (!isFile(resolve(workspace, trimmed))) return [];
    return { path: trimmed, ...(from && { offset: Number(from), limit: Math.max(1, Number(to) - Number(from) + 1) }) };
  });
  const distinct = [...new Map(reads.map((read) => [JSON.stringify(read), read])).values()];
  if (distinct.length <= MAX_ATTACHED) return distinct;
  throw new PerdureError("invalid-prompt", `A message attaches at most ${MAX_ATTACHED} files. Name the rest without @.`);
}

export function isFile(path: string): boolean {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** The custom commands and skills of a workspace. */
export async function customCommands(workspace: string) {
  const { findCommands } = await import("../coding/knowledge/commands.ts");
  const { placesOf } = await import("../coding/knowledge/places.ts");
  const { parseRule } = await import("../policy/permission.ts");
  const denied = (loadSettings({ workspace }).settings.permissions?.deny ?? []).map(parseRule);
  const denyRead = denied.flatMap(({ tool, pattern }) => (tool === "read" && pattern) || []);
  return findCommands(placesOf({ workspace, denyRead }));
}

/** The name and the words of a message that is a command. */
export function parseCommand(text: string): { name: string; words: string } | undefined {
  const [, name, words = ""] = /^\/([\p{L}\p{N}_:-]+)(?:\s+(.*))?$/su.exec(text.trim()) ?? [];
  return name ? { name: name.toLowerCase(), words } : undefined;
}
