import { PerdureError } from "../../../core/errors.ts";
import { excerpt } from "../../output.ts";
import type { Chat } from "../chat.ts";
import { definitionList, note, warning } from "../view/blocks.ts";
import { AGENT_COMMANDS, customSlashCommands } from "./agent.ts";
import { CHANGE_COMMANDS } from "./changes.ts";
import type { SlashCommand } from "./command.ts";
import { MODE_COMMANDS } from "./modes.ts";
import { SESSION_COMMANDS } from "./sessions.ts";

const KEYS = Object.entries({
  Enter: "Send. During a turn, steer it",
  "Alt+Enter": "Queue a message for after the turn",
  "Ctrl+J": "New line (also Shift+Enter, or \\ then Enter)",
  Esc: "Interrupt. Twice: go back to an earlier message",
  "Ctrl+B": "Move the running command to the background",
  "Ctrl+O": "Unfold or fold output and reasoning",
  "Ctrl+R": "Search what you have typed",
  "Ctrl+G": "Write the message in $EDITOR",
  "Ctrl+V": "Paste an image",
  "Shift+Tab": "Turn plan mode on or off",
  "Ctrl+D": "Quit (also Ctrl+C twice)",
  "@file": "Attach a file",
  "!command": "Run it as in your shell, outside the sandbox",
});

const help: SlashCommand = {
  name: "help",
  description: "List the commands and keys",
  async run(chat) {
    const { screen } = chat;
    screen.print(
      definitionList(
        (await commandsOf(chat)).map(({ name, operands = "", description }) => [`/${name} ${operands}`, description]),
      ),
    );
    screen.print(definitionList(KEYS));
  },
};

const COMMANDS: SlashCommand[] = [help, ...AGENT_COMMANDS, ...MODE_COMMANDS, ...CHANGE_COMMANDS, ...SESSION_COMMANDS];

/** The built-in commands, and each custom one whose name is free. */
export async function commandsOf(chat: Chat): Promise<SlashCommand[]> {
  const own = await customSlashCommands(chat);
  return [...COMMANDS, ...own.filter((command) => !COMMANDS.some(({ name }) => name === command.name))];
}

export async function runCommand(chat: Chat, name: string, args: string): Promise<void> {
  const named = (command: SlashCommand) => command.name === name.replace(/^(exit|detach)$/, "quit");
  const own = (await customSlashCommands(chat)).find(named);
  const command = COMMANDS.find(named) ?? own;
  if (!command) throw new PerdureError("invalid-command", `There is no command /${excerpt(name)}. To list them: /help`);
  chat.screen.print(note(`/${command.name} ${excerpt(args)}`));
  if (own && own !== command)
    chat.screen.print(warning(`Your /${name} has a built-in command's name. To use it, rename its file.`));
  await command.run(chat, args);
}
