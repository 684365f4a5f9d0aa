import type { Command } from "commander";
import { PerdureError } from "../../core/errors.ts";
import { commandLine } from "../command-line.ts";
import { withLaunchFlags, withPromptFlags, withStoreFlags } from "../flags.ts";
import { hasTerminal } from "../output.ts";
import type { ChatFlags } from "../terminal/index.ts";

export default (command: Command) =>
  withPromptFlags(withLaunchFlags(withStoreFlags(command)))
    .description("Work with the agent in the terminal (the default)")
    .argument("[prompt...]", "a first message")
    .action((words: string[], flags: ChatFlags) => {
      const prompt = words.join(" ").trim();
      if (flags.image && !prompt) throw new PerdureError("invalid-usage", "--image needs a prompt to go with it.");
      return openTerminal(flags, commandLine(["run", prompt || "your prompt"]), prompt);
    });

/** Opens the terminal interface. Without a terminal, the error suggests the `alternative` command. */
export async function openTerminal(flags: ChatFlags, alternative: string, prompt?: string): Promise<void> {
  if (!hasTerminal() || flags.json) {
    const cause = flags.json ? "The interface has no JSON form" : "The interface needs a terminal";
    throw new PerdureError("no-terminal", `${cause}. Run this instead: ${alternative}`);
  }
  await (await import("../terminal/index.ts")).runChat(flags, prompt);
}
