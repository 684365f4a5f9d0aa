// The MCP servers that the user has given to Claude Code and to Codex.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { messageOf } from "../core/errors.ts";
import { parseSettingsText, readSettingsFile } from "./file.ts";
import { settingsFileIn } from "./locations.ts";
import { MCP_FILE, SETTINGS, type Settings } from "./settings.ts";

type Servers = NonNullable<Settings["mcpServers"]>;
type Folders = Record<"home" | "userHome" | "claudeHome" | "codexHome" | "repository", string>;

/** Returns the servers that are not in the user's settings yet, and any problems in reading them. */
export async function missingServers({ home, userHome, claudeHome, codexHome, repository }: Folders) {
  const servers: Servers = {};
  const problems: string[] = [];
  const inClaude = (text: string) => {
    const { mcpServers, projects } = JSON.parse(text);
    return { ...mcpServers, ...projects?.[repository]?.mcpServers };
  };
  const inCodex = async (text: string) => (await import("smol-toml")).parse(text).mcp_servers;
  const readers = [
    [join(codexHome, "config.toml"), inCodex],
    [join(userHome, ".claude.json"), inClaude],
    [join(claudeHome, ".claude.json"), inClaude],
  ] as const;
  for (const [file, read] of readers.filter(([file]) => existsSync(file))) {
    let listed = {};
    try {
      listed = Object(await read(new TextDecoder().decode(readFileSync(file))));
    } catch {
      // A parser's message quotes the file, which holds keys.
      problems.push(`Skipped ${file}: it cannot be read or parsed.`);
    }
    for (const [name, server] of Object.entries(listed)) {
      try {
        const text = JSON.stringify({ mcpServers: { [name]: server } });
        Object.assign(servers, parseSettingsText(MCP_FILE, text, file, repository)?.mcpServers);
      } catch (error) {
        problems.push(`Skipped a server of ${messageOf(error).replace(/:\d+:\d+/, "")}`);
      }
    }
  }
  if (Object.keys(servers).length === 0) return { servers, problems };
  const own = settingsFileIn(home);
  for (const name of Object.keys(readSettingsFile(SETTINGS, own, home)?.mcpServers ?? {})) delete servers[name];
  return { servers, problems };
}
