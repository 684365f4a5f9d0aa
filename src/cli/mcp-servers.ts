// The MCP servers of the settings. This file is light, and loads the client only when there is a server.

import { spawn } from "node:child_process";
import { PerdureError } from "../core/errors.ts";
import type { Mcp, McpServerConfig, McpStatus } from "../mcp/index.ts";
import type { Settings } from "../settings/settings.ts";
import type { AgentOptions } from "../tools/agent.ts";
import { commandLine } from "./command-line.ts";

/** For how long a process that launches many sessions takes the servers' word for what they offer. */
const FRESH_MS = 60_000;
/** A server that hangs holds up a process's first session for this long, and later ones hardly at all. */
const PATIENCE = { first: "12s", again: "2s", asked: "30s" };

/** Kept for the life of the process, with which the servers end. */
const connected = new Map<string, { mcp: Promise<Mcp>; at: number }>();

/** The settings' servers. A program starts in the workspace, unless it says otherwise. */
export function configsOf({ mcpServers = {} }: Settings, workspace: string): Record<string, McpServerConfig> {
  const placed = (config: McpServerConfig) => (config.command ? { cwd: workspace, ...config } : config);
  return Object.fromEntries(Object.entries(mcpServers).map(([name, config]) => [name, placed(config)]));
}

export function configNamed(name: string, configs: Record<string, McpServerConfig>): McpServerConfig {
  const config = Object.hasOwn(configs, name) && configs[name];
  if (config) return config;
  throw new PerdureError("no-mcp-server", `There is no MCP server "${name}". Run: ${commandLine(["mcp", "list"])}`);
}

/** The connections that this process's sessions in a workspace share, if any. A person who asks gives `maxAge` 0. */
export async function mcpOf(settings: Settings, workspace: string, maxAge = FRESH_MS): Promise<Mcp | undefined> {
  const configs = configsOf(settings, workspace);
  if (!Object.keys(configs).length) return undefined;
  const key = JSON.stringify(configs);
  const known = connected.get(key);
  if (known && Date.now() - known.at < maxAge) return known.mcp;
  const patience = PATIENCE[maxAge === 0 ? "asked" : known ? "again" : "first"];
  const mcp = known
    ? known.mcp.then((earlier) => earlier.refresh({ patience }))
    : import("../mcp/index.ts").then(({ connectMcp }) => connectMcp(configs, { patience }));
  connected.set(key, { mcp, at: Date.now() });
  return mcp;
}

/** Ends the programs that were started in a workspace which is about to be deleted. */
export async function closeMcpIn(workspace: string): Promise<void> {
  for (const [key, { mcp }] of connected) {
    if (key.includes(`"cwd":${JSON.stringify(workspace)}`) && connected.delete(key)) await (await mcp).close();
  }
}

/** An agent's options with the servers' tools after its own. A server that fails adds a warning. */
export function withMcp<T extends Partial<AgentOptions>>(base: T, mcp: Mcp | undefined, warnings: string[]): T {
  if (!mcp) return base;
  warnings.push(...mcp.servers.flatMap(({ problem }) => problem?.message ?? []));
  const { tools = [], permissions } = base;
  const added = mcp.tools.filter(({ name }) => !tools.some((own) => own.name === name));
  // The call that it makes is judged by itself, so asking about both would ask twice.
  const allow = [...(permissions?.allow ?? []), ...added.flatMap(({ name }) => (name === "mcp_call" ? name : []))];
  return { ...base, tools: [...tools, ...added], permissions: { ...permissions, allow } };
}

/** A line for each server, and one for each of its prompts. They hold the servers' own words. */
export function describeServers(servers: readonly McpStatus[]): string[] {
  return servers.flatMap(({ name, revision, tools, prompts, problem }) => {
    if (problem) return [`${name} · ${problem.message}`];
    const usages = prompts.map((prompt) => {
      const inputs = prompt.arguments?.map((one) => (one.required ? `${one.name}=…` : `[${one.name}=…]`));
      return ["  prompt", prompt.name, ...(inputs ?? [])].join(" ");
    });
    return [`${name} · ready · revision ${revision} · ${tools.length} tool${tools.length === 1 ? "" : "s"}`, ...usages];
  });
}

/** Only tries, since the address is always shown too. */
export function openBrowser(url: string): void {
  const opener = spawn(process.platform === "darwin" ? "open" : "xdg-open", [url], { stdio: "ignore", detached: true });
  opener.on("error", () => {}).unref();
}
