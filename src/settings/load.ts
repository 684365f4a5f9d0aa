import { realpathSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseText, printable, readText } from "./file.ts";
import { perdureHome } from "./home.ts";
import { MCP_FILE, SETTINGS, type Settings } from "./settings.ts";
import { type Held, screen } from "./shape.ts";
import { type Trust, trustOf } from "./trust.ts";

export interface LoadedSettings {
  /** The user's settings, with as much of the workspace's as holds. */
  settings: Settings;
  /** For the user to see, such as what was ignored for lack of trust. */
  warnings: string[];
  trust: Trust;
}

export { perdureHome };

/** Reads the user's settings and the workspace's. A mistake in either throws `invalid-settings`. */
export function loadSettings(options: { workspace?: string; home?: string } = {}): LoadedSettings {
  const home = options.home ?? perdureHome();
  const workspace = realPath(options.workspace ?? ".");
  const user = readSettings(join(home, "config.json"), home);
  const folder = join(workspace, ".perdure");
  // In the home directory, the user's own file is where a repository's would be.
  const repository = realPath(folder) === realPath(home) ? {} : readSettings(join(folder, "config.json"), workspace);

  const parts: Held = {};
  const safe = screen(SETTINGS, repository, user, "", parts) ?? {};
  const mcpFile = join(workspace, ".mcp.json");
  const mcpText = readText(mcpFile)?.replaceAll("\r\n", "\n");
  if (mcpText?.trim()) parts[".mcp.json"] = mcpText;

  const trust = trustOf({ home, workspace, parts });
  if (trust.state !== "trusted") return { settings: merged(user, safe), warnings: warningsOf(trust), trust };
  const shared = parseText(MCP_FILE, mcpText ?? "", mcpFile, workspace) ?? {};
  return { settings: merged(merged(user, shared), repository), warnings: [], trust };
}

const merged = (base: Settings, over: Settings) => SETTINGS.merge?.(base, over) ?? over;

function readSettings(file: string, folder: string): Settings {
  const text = readText(file);
  return (text && parseText(SETTINGS, text, file, folder)) || {};
}

function warningsOf({ state, workspace, parts }: Trust): string[] {
  if (state === "not-needed") return [];
  const why = state === "changed" ? "have changed since you trusted them" : "are not trusted";
  const names = Object.keys(parts).join(", ");
  return [printable(`Ignoring settings of ${workspace} that ${why}: ${names}. To use them, run there: perdure trust`)];
}

function realPath(path: string): string {
  try {
    return realpathSync.native(path);
  } catch {
    return resolve(path);
  }
}
