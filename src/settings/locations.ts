// Where settings are looked for.

import { readdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import { printable } from "./file.ts";
import { orUndefined } from "./paths.ts";

const SETTINGS_FILE = /^config\.jsonc?$/i;
/** A file with such a name is meant as settings. Ignoring it silently would drop its rules. */
const LOOKS_LIKE_SETTINGS = /^(config|settings)\.(jsonc?|json5|ya?ml|toml)(\.txt)?$/i;

/** The settings file of a folder: the one that is there, or else the one to make. */
export function settingsFileIn(folder: string): string {
  const names = orUndefined(() => readdirSync(folder))?.filter((name) => LOOKS_LIKE_SETTINGS.test(name)) ?? [];
  const file = names.find((name) => name === "config.json") ?? names.find((name) => SETTINGS_FILE.test(name));
  const other = names.find((name) => name !== file);
  if (!other) return join(folder, file ?? "config.json");
  const remedy = file ? `Move what it holds into ${file}, and remove it.` : "Save it as config.json, in JSON.";
  throw new PerdureError("invalid-settings", printable(`${join(folder, other)} would not be read. ${remedy}`));
}

/**
 * The folders whose settings apply in a workspace, outermost first: each from the top of its repository down. The
 * repository around a submodule counts too, and one that holds the user's home directory does not.
 */
export function projectFolders(workspace: string, userHome: string): string[] {
  const folders = [workspace];
  let depth = 1;
  for (let folder = workspace; ; folders.push(folder)) {
    const git = orUndefined(() => statSync(join(folder, ".git")));
    if (git) depth = folders.length;
    // A linked work tree has its own copy of the settings, even if it lies in the main one.
    const link = git?.isFile() && git.size < 4096 && orUndefined(() => readFileSync(join(folder, ".git"), "utf8"));
    folder = dirname(folder);
    if (/\/worktrees\/[^/]+\s*$/.test(link || "") || `${userHome}/`.startsWith(join(folder, "/"))) break;
    if (folder === dirname(folder)) break;
  }
  return folders.slice(0, depth).reverse();
}
