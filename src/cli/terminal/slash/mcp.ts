import { PerdureError } from "../../../core/errors.ts";
import { configsOf } from "../../../host/mcp-servers.ts";
import { loadSettings } from "../../../settings/load.ts";
import { openBrowser } from "../../browser.ts";
import { commandLine } from "../../command-line.ts";
import { configNamed, describeServers } from "../../mcp-servers.ts";
import type { Chat } from "../chat.ts";
import { listing, note } from "../view/blocks.ts";
import { type SlashCommand, splitArgs } from "./command.ts";

export const MCP_COMMAND: SlashCommand = {
  name: "mcp",
  operands: "[login|prompt …]",
  description: "List the MCP servers, log in to one, or send one's prompt",
  run(chat, args) {
    const [action = "list", server, prompt] = splitArgs(args);
    if (action === "list") return list(chat);
    if (action === "login" && server) return login(chat, server);
    if (action === "prompt" && server && prompt) return sendPrompt(chat, server, prompt, args);
    const forms = '/mcp, /mcp login <server>, or /mcp prompt <server> <prompt> name="value"';
    throw new PerdureError("invalid-usage", `Use ${forms}.`);
  },
};

const settingsOf = ({ workspace }: Chat) => loadSettings({ workspace }).settings;

/** Asks the session's own connections. Its next turn has whatever they offer now. */
async function list(chat: Chat): Promise<void> {
  const servers = await chat.app.host.mcpServers(chat.connection.session.name, chat.workspace);
  const none = `No MCP servers. To add one, run: ${commandLine(["mcp", "add"], ["--help"])}`;
  chat.screen.print(servers ? listing(describeServers(servers).join("\n")) : note(none));
}

async function login(chat: Chat, server: string): Promise<void> {
  const config = configNamed(server, configsOf(settingsOf(chat), chat.workspace));
  const { loginMcp } = await import("../../../mcp/index.ts");
  await loginMcp(server, config, {
    visit(url) {
      chat.screen.print(listing(`Log in at this address, in a browser on this machine:\n${url}`));
      openBrowser(url);
    },
  });
  await list(chat);
}

async function sendPrompt(chat: Chat, server: string, prompt: string, args: string): Promise<void> {
  const settings = settingsOf(chat);
  configNamed(server, configsOf(settings, chat.workspace));
  const pairs = [...args.matchAll(/([^\s=]+)=(?:"([^"]*)"|(\S*))/g)];
  const inputs = Object.fromEntries(pairs.map(([, name, quoted, bare]) => [name, quoted ?? bare]));
  const text = await chat.app.host.mcpPrompt(chat.connection.session.name, chat.workspace, server, prompt, inputs);
  if (text) await chat.connection.send(text);
}
