import { homedir } from "node:os";
import { join } from "node:path";
import { agentModelsIn } from "./agent-models.ts";
import { parseSettingsText, printable, readSettingsFile, readSettingsText } from "./file.ts";
import { perdureHome } from "./home.ts";
import { withOrigin } from "./live.ts";
import { projectFolders, settingsFileIn } from "./locations.ts";
import { realPath, stampAt } from "./paths.ts";
import { relocateSettings } from "./relocate.ts";
import { keepSafe, type NeedsTrust } from "./schema.ts";
import { isDisabled, MCP_FILE, SETTINGS, type Settings } from "./settings.ts";
import { combinedTrust, type FolderTrust, type Trust, trustFile, trustOf } from "./trust.ts";

export interface LoadedSettings {
  /** The user's settings, merged with those of the workspace that are safe or trusted. */
  settings: Settings;
  /** For the user to see, such as what was ignored for lack of trust. */
  warnings: string[];
  trust: Trust;
}

/** Reads the user's settings and the repository's. An error in any file throws `invalid-settings`. */
export function loadSettings(options: { workspace?: string; home?: string } = {}): LoadedSettings {
  const home = options.home ?? perdureHome();
  const workspace = realPath(options.workspace ?? ".");
  const stamps = new Map<string, string>();
  const watched = (path: string) => {
    if (!stamps.has(path)) stamps.set(path, stampAt(path));
    return path;
  };
  const read = (folder: string, base: string) => {
    const file = watched(settingsFileIn(watched(folder)));
    const { $schema: _, ...values } = readSettingsFile(SETTINGS, file, base) ?? {};
    return values;
  };
  let settings: Settings = {};
  const disabled = new Set<string>();
  const add = (layer: Settings, folder = workspace) => {
    for (const [name, server] of Object.entries(layer.mcpServers ?? {})) if (isDisabled(server)) disabled.add(name);
    settings = merged(settings, folder === workspace ? layer : relocateSettings(layer, folder));
  };
  add(read(home, home));

  const folders = projectFolders(workspace, realPath(homedir())).map((folder) => {
    // In the home directory, the user's own file is where a repository's would be.
    const isUsers = realPath(join(folder, ".perdure")) === realPath(home);
    const repository = isUsers ? {} : read(join(folder, ".perdure"), folder);
    const parts: NeedsTrust = {};
    const safeValues = keepSafe(SETTINGS, repository, settings, "", parts) ?? {};
    const mcpFile = watched(join(folder, ".mcp.json"));
    const mcpText = readSettingsText(mcpFile)?.replaceAll("\r\n", "\n");
    if (mcpText?.trim()) parts[".mcp.json"] = mcpText;
    if (folder !== realPath(homedir())) Object.assign(parts, agentModelsIn(folder));
    const subject = { home, workspace: folder, parts };
    watched(trustFile(subject));
    const trust = trustOf(subject);
    if (trust.state === "trusted") add(parseSettingsText(MCP_FILE, mcpText ?? "", mcpFile, folder) ?? {}, folder);
    add(trust.state === "trusted" ? repository : safeValues, folder);
    return trust;
  });

  if (settings.mcpServers) {
    const servers = Object.entries(settings.mcpServers).filter(([name]) => !disabled.has(name));
    settings.mcpServers = Object.fromEntries(servers.map(([name, { disabled, enabled, ...rest }]) => [name, rest]));
  }
  const load = () => loadSettings({ workspace, home }).settings;
  return {
    settings: withOrigin(settings, { stamps, load }),
    warnings: folders.flatMap(warningsOf),
    trust: combinedTrust(home, workspace, folders),
  };
}

const merged = (base: Settings, over: Settings) => SETTINGS.merge?.(base, over) ?? over;

function warningsOf({ state, workspace, parts }: FolderTrust): string[] {
  if (state === "not-needed" || state === "trusted") return [];
  const why = state === "changed" ? "have changed since you trusted them" : "are not trusted";
  const names = Object.keys(parts).join(", ");
  return [printable(`Ignoring settings of ${workspace} that ${why}: ${names}. To use them, run there: perdure trust`)];
}
