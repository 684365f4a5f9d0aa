import { PerdureError } from "../../../core/errors.ts";
import { excerpt } from "../../output.ts";
import type { Chat } from "../chat.ts";
import { glossary, note } from "../view/blocks.ts";
import { AGENT_COMMANDS, skillCommands } from "./agent.ts";
import { CHANGE_COMMANDS } from "./changes.ts";
import type { SlashCommand } from "./command.ts";
import { SESSION_COMMANDS } from "./sessions.ts";

const KEYS = Object.entries({
  Enter: "Send. During a turn, steer it",
  "Alt+Enter": "Queue a message for after the turn",
  "Ctrl+J": "New line (also Shift+Enter, or \\ then Enter)",
  Esc: "Interrupt. Twice: go back to an earlier message",
  "Ctrl+O": "Unfold or fold output and reasoning",
  "Ctrl+R": "Search what you have typed",
  "Ctrl+G": "Write the message in $EDITOR",
  "Shift+Tab": "Turn plan mode on or off",
  "Ctrl+D": "Quit (also Ctrl+C twice)",
  "@file": "Complete a path. A picture's path attaches it",
  "!command": "Run it in the sandbox, with no model",
});

const help: SlashCommand = {
  name: "help",
  description: "List the commands and keys",
  run({ screen }) {
    screen.print(
      glossary(COMMANDS.map(({ name, operands = "", description }) => [`/${name} ${operands}`, description])),
    );
    screen.print(glossary(KEYS));
  },
};

const COMMANDS: SlashCommand[] = [help, ...AGENT_COMMANDS, ...CHANGE_COMMANDS, ...SESSION_COMMANDS];

/** The built-in commands, and a command for each skill whose name is free. */
export async function commandsOf(chat: Chat): Promise<SlashCommand[]> {
  const skills = await skillCommands(chat);
  return [...COMMANDS, ...skills.filter((skill) => !COMMANDS.some(({ name }) => name === skill.name))];
}

export async function runCommand(chat: Chat, name: string, words: string): Promise<void> {
  const named = (command: SlashCommand) => command.name === name.toLowerCase().replace(/^(exit|detach)$/, "quit");
  const command = COMMANDS.find(named) ?? (await skillCommands(chat)).find(named);
  if (!command) throw new PerdureError("invalid-command", `There is no command /${excerpt(name)}. To list them: /help`);
  chat.screen.print(note(`/${command.name} ${excerpt(words)}`));
  await command.run(chat, words);
}
