// The top-level help: a short page of daily commands, and the full list for `perdure help --all`.

import type { Command } from "commander";
import { commandLine } from "./command-line.ts";

/** Headings, each with its commands in the order that they are listed. */
export type HelpGroups = Record<string, string[]>;

/** Its page must fit in 40 lines of 80 columns. */
export const DAILY_COMMANDS: HelpGroups = {
  "Work:": ["chat", "run", "resume", "approve", "deny"],
  "Review:": ["sessions", "agents", "diff", "undo", "console"],
  "Set up:": ["login", "doctor"],
};

/** A command that is not named here still works, and is listed last. */
export const ALL_COMMANDS: HelpGroups = {
  "Run:": ["chat", "agents", "run", "wait", "resume", "retry", "attach", "steer", "interrupt", "schedule"],
  "Answer a waiting session:": ["approve", "deny", "resolve", "answer", "signal"],
  "Review and undo:": ["console", "sessions", "status", "log", "context", "diff", "undo", "restore"],
  "Measure and improve:": ["usage", "trace", "replay", "eval", "dream"],
  "Manage sessions:": [
    "compact",
    "fork",
    "export",
    "import",
    "rename",
    "archive",
    "delete",
    "erase",
    "verify",
    "backup",
  ],
  "Serve:": ["serve", "worker", "cluster", "versions", "app-server", "acp", "token"],
  "Set up:": ["login", "logout", "models", "config", "demo", "doctor", "daemon", "completions"],
  "Configure the agent:": ["trust", "permissions", "skills", "memory", "mcp", "workspace"],
};

/** Lays out the top-level help. Call it after the commands are added, or they would inherit the layout. */
export function configureHelp(program: Command, groups: HelpGroups): void {
  const footer = [
    [commandLine(["help"], ["--all"]), "List every command"],
    [`${commandLine(["help"])} <command>`, "Show a command's arguments and flags"],
  ] as const;
  const width = Math.max(...footer.map(([line]) => line.length));
  const lines = footer
    .slice(groups === DAILY_COMMANDS ? 0 : 1)
    .map(([line, what]) => `  ${line.padEnd(width)}  ${what}`);
  program
    .usage("[prompt] | <command> [arguments] [flags]")
    .configureHelp({ subcommandTerm: (command) => command.name() })
    .addHelpText("after", `\nMore help:\n${lines.join("\n")}`);
}
