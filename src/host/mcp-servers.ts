// The MCP servers of the settings. This file is light, and loads the client only when there is a server.

import type { Mcp, McpServerConfig } from "../mcp/index.ts";
import type { Settings } from "../settings/settings.ts";
import type { AgentOptions } from "../tools/agent.ts";
import type { Tool } from "../tools/tool.ts";

/** How long a process that launches many sessions caches the servers' tool lists. */
const FRESH_MS = 60_000;
/** A server that hangs holds up a process's first session for this long, and later ones hardly at all. */
const LIST_TIMEOUTS = { first: "12s", again: "2s", asked: "30s" };

/** Kept for the life of the process, with which the servers end. */
const connected = new Map<string, { mcp: Promise<Mcp>; at: number }>();

/** The settings' servers. A program starts in the workspace, unless it says otherwise. */
export function configsOf({ mcpServers = {} }: Settings, workspace: string): Record<string, McpServerConfig> {
  const placed = (config: McpServerConfig) => (config.command ? { cwd: workspace, ...config } : config);
  return Object.fromEntries(Object.entries(mcpServers).map(([name, config]) => [name, placed(config)]));
}

/** The connections that this process's sessions in a workspace share, if any. `maxAge` 0 forces a refresh. */
export async function mcpOf(
  settings: Settings,
  workspace: string,
  { maxAge = FRESH_MS, scope }: { maxAge?: number; scope?: string } = {},
): Promise<Mcp | undefined> {
  const configs = configsOf(settings, workspace);
  if (!Object.keys(configs).length) return undefined;
  const key = JSON.stringify({ scope, configs });
  const known = connected.get(key);
  if (known && Date.now() - known.at < maxAge) return known.mcp;
  const patience = LIST_TIMEOUTS[maxAge === 0 ? "asked" : known ? "again" : "first"];
  const mcp = known
    ? known.mcp.then((earlier) => earlier.refresh({ patience }))
    : import("../mcp/index.ts").then(({ connectMcp }) => connectMcp(configs, { patience }));
  connected.set(key, { mcp, at: Date.now() });
  return mcp;
}

/** Ends the connections of a scope, or the programs that were started in a workspace which is about to be deleted. */
export async function closeMcp(where: { cwd: string } | { scope: string }): Promise<void> {
  for (const [key, { mcp }] of connected) {
    if (key.includes(JSON.stringify(where).slice(1, -1)) && connected.delete(key)) await (await mcp).close();
  }
}

/** An agent's options with the servers' tools after its own. A server that fails adds a warning. */
export function withMcp<T extends Partial<AgentOptions>>(base: T, mcp: Mcp | undefined, warnings: string[]): T {
  if (!mcp) return base;
  warnings.push(...mcp.servers.flatMap(({ problem }) => problem?.message ?? []));
  const { permissions } = base;
  const tools = (base.tools ?? []) as readonly Tool[];
  const added = mcp.tools.filter(({ name }) => !tools.some((own) => own.name === name));
  // The nested call is checked by itself, so asking about both would ask twice.
  const allow = [...(permissions?.allow ?? []), ...added.flatMap(({ name }) => (name === "mcp_call" ? name : []))];
  return {
    ...base,
    tools: [...tools, ...added],
    extensions: [...(base.extensions ?? []), mcp.extension],
    permissions: { ...permissions, allow },
  };
}
