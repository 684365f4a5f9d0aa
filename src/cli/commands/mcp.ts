import { type Command, InvalidArgumentError } from "commander";
import { resolveLocations } from "../../coding/knowledge/locations.ts";
import { PerdureError } from "../../core/errors.ts";
import { configsOf } from "../../host/mcp-servers.ts";
import type { McpServerConfig } from "../../mcp/index.ts";
import { editSettings } from "../../settings/edit.ts";
import { perdureHome } from "../../settings/home.ts";
import { loadSettings } from "../../settings/load.ts";
import { missingServers } from "../../settings/mcp-import.ts";
import { openBrowser } from "../browser.ts";
import { commandLine } from "../command-line.ts";
import { withWorkspaceFlag } from "../flags.ts";
import { configNamed, describeServers } from "../mcp-servers.ts";
import { inform, print, printable, printJson, warn } from "../output.ts";
import { settingsFile } from "../save-setting.ts";

interface Flags {
  cwd?: string;
  json?: boolean;
}

interface AddFlags {
  env?: Record<string, string>;
  header?: Record<string, string>;
  sse?: boolean;
  trusted?: boolean;
}

export default (command: Command) => {
  command.description("Add, list, log in to and remove MCP servers").enablePositionalOptions();
  const inWorkspace = (name: string, isDefault = false) => withWorkspaceFlag(command.command(name, { isDefault }));
  command
    .command("add")
    .description("Add a server to your settings")
    .usage("[options] <name> (<url> | -- <program> [arguments...])")
    .argument("<name>", "what its tools and rules will be named after")
    .argument("<target...>", "a URL, or a program and its arguments")
    .option("-e, --env <NAME=value>", "a variable for the program (repeatable)", pairs("="))
    .option("-H, --header <Name: value>", "a header for the URL (repeatable)", pairs(":"))
    .option("--sse", "use the older HTTP+SSE transport")
    .option("--trusted", "trust its tool annotations, such as read-only hints")
    .action(add);
  inWorkspace("import").description("Add the servers that you have in Claude Code and Codex").action(importServers);
  inWorkspace("list", true)
    .description("Start each server, and show what it offers")
    .option("--json", "print JSON, with the tools' names")
    .allowExcessArguments(false)
    .action(list);
  inWorkspace("login").description("Log in to a server, in a browser").argument("<name>").action(login);
  inWorkspace("logout").description("Forget a server's tokens").argument("<name>").action(logout);
  inWorkspace("prompt")
    .description("Print one of a server's prompts")
    .argument("<name>", "the server")
    .argument("<prompt>")
    .argument("[inputs...]", "as name=value", pairs("="), {})
    .action(prompt);
  command.command("remove").description("Remove a server from your settings").argument("<name>").action(remove);
};

const pairs =
  (separator: string) =>
  (text: string, earlier: Record<string, string> = {}) => {
    const at = text.indexOf(separator);
    if (at < 1) throw new InvalidArgumentError(`Give a name, "${separator}" and a value.`);
    return { ...earlier, [text.slice(0, at).trim()]: text.slice(at + 1).trimStart() };
  };

const usage = (message: string) => new PerdureError("invalid-usage", message);

async function add(name: string, [first = "", ...args]: string[], { env, header, sse, trusted }: AddFlags) {
  if (!/^[a-z\d]+([_-][a-z\d]+)*$/i.test(name)) {
    throw usage(`"${name}" cannot name a server. Use letters and digits, with single - or _ between them.`);
  }
  const remote = /^[a-z]+:\/\//i.test(first);
  if (remote && (env || args.length)) throw usage("A URL takes no arguments and no --env. Give a key with --header.");
  if (!remote && (header || sse)) throw usage("--header and --sse are for a URL. Give a program its key with --env.");
  const server = remote
    ? { type: sse && "sse", url: first, headers: header, trusted }
    : { command: first, args, env, trusted };
  editSettings(settingsFile(), ["mcpServers", name], ({ mcpServers = {} }) => {
    if (!Object.hasOwn(mcpServers, name)) return server;
    throw usage(`There is an MCP server "${name}" already. First run: ${commandLine(["mcp", "remove", name])}`);
  });
  await print(`Added ${name} to ${printable(settingsFile())}. To try it, run: ${commandLine(["mcp", "list"])}`);
}

async function importServers({ cwd }: Flags): Promise<void> {
  const { servers, problems } = await missingServers(resolveLocations({ workspace: cwd }));
  for (const problem of problems) warn(problem);
  for (const [name, server] of Object.entries(servers))
    editSettings(settingsFile(), ["mcpServers", name], () => server);
  const names = Object.keys(servers).join(", ");
  if (!names) return print("Claude Code and Codex have no server that your settings lack.");
  await print(printable(`Added ${names} to ${settingsFile()}. To try them, run: ${commandLine(["mcp", "list"])}`));
}

async function remove(name: string): Promise<void> {
  const before = editSettings(settingsFile(), ["mcpServers", name], ({ mcpServers = {} }) => {
    if (Object.hasOwn(mcpServers, name)) return undefined;
    const remedy = "If it is a workspace's, remove it from .mcp.json or .perdure/config.json there.";
    throw new PerdureError("no-mcp-server", `${settingsFile()} has no MCP server "${name}". ${remedy}`);
  });
  const config = before.mcpServers?.[name];
  // Its URL may need a variable that is not set now.
  if (config?.url) await forget(name, config).catch((error) => warn(`Any login was kept. ${error.message}`));
  await print(printable(`Removed ${name}.`));
}

function configsIn({ cwd }: Flags) {
  const { settings, warnings, trust } = loadSettings({ workspace: cwd });
  for (const warning of warnings) warn(warning);
  return configsOf(settings, trust.workspace);
}

const configOf = (name: string, flags: Flags) => configNamed(name, configsIn(flags));

async function list(flags: Flags): Promise<void> {
  const mcp = await (await import("../../mcp/index.ts")).connectMcp(configsIn(flags));
  const none = `No MCP servers. To add one, run: ${commandLine(["mcp", "add"], ["--help"])}`;
  if (flags.json) await printJson({ servers: mcp.servers });
  else await print(printable(describeServers(mcp.servers).join("\n") || none));
  await mcp.close();
}

async function prompt(name: string, title: string, inputs: Record<string, string>, flags: Flags): Promise<void> {
  const mcp = await (await import("../../mcp/index.ts")).connectMcp({ [name]: configOf(name, flags) });
  const text = await mcp.prompt(name, title, inputs);
  await print(process.stdout.isTTY ? printable(text) : text);
  await mcp.close();
}

async function login(name: string, flags: Flags): Promise<void> {
  const { loginMcp } = await import("../../mcp/index.ts");
  await loginMcp(name, configOf(name, flags), { visit });
  await print(printable(`Logged in to ${name}.`));
}

function visit(url: string): void {
  inform(`Log in at this address, in a browser on this machine:\n${printable(url)}`);
  if (process.stderr.isTTY) openBrowser(url);
}

async function logout(name: string, flags: Flags): Promise<void> {
  await forget(name, configOf(name, flags));
  await print(printable(`Logged out of ${name}.`));
}

async function forget(name: string, config: McpServerConfig): Promise<void> {
  const { loginFile } = await import("../../mcp/credentials.ts");
  if (config.url) loginFile({ name, config, home: perdureHome() }).remove();
}
