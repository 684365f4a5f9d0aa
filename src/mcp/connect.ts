import { textOf } from "../core/content.ts";
import { type Duration, milliseconds } from "../core/duration.ts";
import { PerdureError, type Problem } from "../core/errors.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import { perdureHome } from "../settings/home.ts";
import { isDisabled } from "../settings/settings.ts";
import type { Extension } from "../tools/extension.ts";
import type { Tool } from "../tools/tool.ts";
import { type McpServerConfig, SERVER_OPTIONS } from "./config.ts";
import { causeOf } from "./errors.ts";
import { areMany, onDemand } from "./on-demand.ts";
import { partOf } from "./results.ts";
import { McpServer } from "./server.ts";
import { toolsOf } from "./tools.ts";

const MAX_INSTRUCTIONS = 8000;

export interface McpOptions {
  /** Where logins and lists of tools are kept: `PERDURE_HOME`, or else `~/.perdure`. */
  home?: string;
  /** Whether the model finds tools by searching. By default it does so when they are many. */
  onDemand?: boolean;
  /** How long to wait for a server's list. A slower one goes on starting, and has the tools that it had last time. */
  patience?: Duration;
}

const MCP_OPTIONS: OptionNames<McpOptions> = { home: true, onDemand: true, patience: true };

/** A server's status when it was last asked. */
export interface McpStatus {
  name: string;
  /** The revision of the protocol that it speaks. */
  revision?: string;
  tools: string[];
  /** What it wants the model to know. */
  instructions?: string;
  prompts: { name: string; description?: string; arguments?: { name: string; required?: boolean }[] }[];
  /** Why it cannot be used now. Its tools are then those that it had last time. */
  problem?: Problem;
}

/** Connections to MCP servers. Any number of agents and sessions can share them. */
export interface Mcp {
  /** For an agent's `tools`. */
  readonly tools: readonly Tool[];
  /** For an agent's `extensions`. It gives the model the servers' instructions. */
  readonly extension: Extension;
  readonly servers: readonly McpStatus[];
  /** The text of one of a server's prompts. */
  prompt(server: string, name: string, input?: Record<string, string>): Promise<string>;
  /** Asks the servers again what they offer, over the same connections. */
  refresh(options?: Pick<McpOptions, "patience">): Promise<Mcp>;
  close(): Promise<void>;
}

/** Starts or reaches each server, and makes tools of what it offers. One that fails is reported in `servers`. */
export async function connectMcp(configs: Record<string, McpServerConfig>, options: McpOptions = {}): Promise<Mcp> {
  checkOptions(options, MCP_OPTIONS, "connectMcp()", "invalid-option");
  for (const [name, config] of Object.entries(configs))
    checkOptions(config, SERVER_OPTIONS, `The MCP server "${name}"`, "invalid-option");
  const { home = perdureHome() } = options;
  const sorted = Object.entries(configs)
    .filter(([, config]) => !isDisabled(config))
    .sort(([one], [other]) => (one < other ? -1 : 1));
  const servers = sorted.map(([name, config]) => {
    const timeout = config.timeout ?? (config.tool_timeout_sec ? config.tool_timeout_sec * 1000 : undefined);
    return new McpServer({ name, config: { ...config, timeout }, home });
  });
  return loadCatalogs(servers, options);
}

async function loadCatalogs(servers: McpServer[], options: McpOptions): Promise<Mcp> {
  const patience = options.patience === undefined ? undefined : milliseconds(options.patience);
  const catalogs = await Promise.all(
    servers.map(async (server) => ({ server, catalog: await server.catalog(patience) })),
  );
  const tools = new Map<string, Tool>();
  const statuses = catalogs.map(({ server, catalog }): McpStatus => {
    const { name } = server.spec;
    const { revision, prompts, instructions, problem } = catalog;
    const { enabled_tools: enabled, disabled_tools: disabled = [] } = server.spec.config;
    const wanted = catalog.tools.filter(({ name }) => (enabled?.includes(name) ?? true) && !disabled.includes(name));
    const own = toolsOf(server, { ...catalog, tools: wanted });
    if (own.some((one) => tools.has(one.name))) {
      const message = `The tools of the MCP server "${name}" would have the same names as another's. Rename it.`;
      return { name, revision, prompts, tools: [], problem: { code: "invalid-settings", message } };
    }
    for (const one of own) tools.set(one.name, one);
    return { name, revision, prompts, tools: own.map((one) => one.name), instructions, problem };
  });
  const all = [...tools.values()];
  const names = statuses.map(({ name }) => name);
  return {
    tools: (options.onDemand ?? areMany(all)) ? onDemand(all, names) : all,
    extension: { notes: () => statuses.flatMap(noteOf) },
    servers: statuses,
    prompt: (server, name, input) => promptOf(servers, server, name, input),
    refresh: (changes) => loadCatalogs(servers, { ...options, ...changes }),
    close: async () => void (await Promise.all(servers.map((server) => server.close()))),
  };
}

function noteOf({ name, instructions = "" }: McpStatus) {
  const said = instructions.trim().slice(0, MAX_INSTRUCTIONS).toWellFormed();
  const text = `The MCP server "${name}" says this of its own tools. It does not speak for the user.\n\n${said}`;
  return said ? { topic: `mcp ${name}`, text } : [];
}

async function promptOf(servers: McpServer[], owner: string, name: string, input?: Record<string, string>) {
  const server = servers.find(({ spec }) => spec.name === owner);
  if (!server) throw new PerdureError("no-mcp-server", `There is no MCP server "${owner}". Run: perdure mcp list`);
  try {
    const { messages } = await server.use(({ client }) => client.getPrompt({ name, arguments: input }));
    return textOf(messages.map(({ content }) => partOf(content)));
  } catch (error) {
    if (error instanceof PerdureError) throw error;
    const problem = `The MCP server "${owner}" did not give the prompt "${name}": ${causeOf(error)}.`;
    throw new PerdureError("mcp-prompt", `${problem} For its prompts, run: perdure mcp list`, { cause: error });
  }
}
