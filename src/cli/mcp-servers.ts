import { PerdureError } from "../core/errors.ts";
import type { McpServerConfig, McpStatus } from "../mcp/index.ts";
import { commandLine } from "./command-line.ts";
import { pluralise } from "./format.ts";

export function configNamed(name: string, configs: Record<string, McpServerConfig>): McpServerConfig {
  const config = Object.hasOwn(configs, name) && configs[name];
  if (config) return config;
  throw new PerdureError("no-mcp-server", `There is no MCP server "${name}". Run: ${commandLine(["mcp", "list"])}`);
}

/** A line for each server, and one for each of its prompts. They contain untrusted text. */
export function describeServers(servers: readonly McpStatus[]): string[] {
  return servers.flatMap(({ name, revision, tools, prompts, problem }) => {
    if (problem) return [`${name} · ${problem.message}`];
    const usages = prompts.map((prompt) => {
      const inputs = prompt.arguments?.map((one) => (one.required ? `${one.name}=…` : `[${one.name}=…]`));
      return ["  prompt", prompt.name, ...(inputs ?? [])].join(" ");
    });
    return [`${name} · ready · revision ${revision} · ${pluralise(tools.length, "tool")}`, ...usages];
  });
}
