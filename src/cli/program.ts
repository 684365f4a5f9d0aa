import { Command, CommanderError } from "commander";
import { PerdureError } from "../core/errors.ts";
import { perdureHome } from "../settings/home.ts";
import { commandLine } from "./command-line.ts";
import { EXIT, exit, reportError } from "./exit.ts";
import { ALL_COMMANDS, configureHelp, DAILY_COMMANDS, type HelpGroups } from "./help.ts";

/** The package's version, which the build fills in. */
declare const VERSION: string;

/** The command that a bare `perdure`, or `perdure <prompt>`, stands for. */
const DEFAULT_COMMAND = "chat";

const NO_WINDOWS = 'The command does not run on Windows itself. Run "wsl --install", and install Perdure inside WSL.';

/**
 * The default export of a file in commands/. It defines the description, flags and action of that command. The process
 * exits when the action settles, with `process.exitCode`, or with the message of what it threw.
 */
export type DefineCommand = (command: Command) => unknown;

/** Each command's name, and how to load its file. */
type Commands = Record<string, () => Promise<{ default: DefineCommand }>>;

/** Runs the command that the arguments name, loading no other, and ends the process. */
export async function main(commands: Commands, given: string[]): Promise<void> {
  // Make it absolute, or after a change of directory a workspace's files could pass for the user's settings.
  if (process.env.PERDURE_HOME) process.env.PERDURE_HOME = perdureHome();
  const json = given.includes("--json");
  const fail = (error: unknown) =>
    exit(error instanceof CommanderError ? exitCodeOfCommander(error) : reportError(error, json));
  // A user's module can throw from a timer. That is a crash like any other, so the log has lost nothing.
  process.on("uncaughtException", fail);
  try {
    if (process.platform === "win32") throw new PerdureError("unsupported-system", NO_WINDOWS);
    const names = Object.keys(commands);
    const args = withCommand(given, names);
    const isShortHelp = args[0] === "--help" && !args.includes("--all");
    const groups = isShortHelp ? DAILY_COMMANDS : ALL_COMMANDS;
    const needed = isShortHelp ? Object.values(groups).flat() : neededBy(args, names);
    const program = await load(
      Object.entries(commands).filter(([name]) => needed.includes(name)),
      groups,
    );
    await program.parseAsync(args, { from: "user" });
  } catch (error) {
    return fail(error);
  }
  await exit(Number(process.exitCode ?? 0));
}

/** The commands to load: normally just the one that runs. Completion also needs the command being typed, or all. */
function neededBy([first = "", ...rest]: string[], names: string[]): string[] {
  if (first === "--version" || first === "-V") return [];
  const [typed = "", next] = rest.slice(rest.indexOf("--") + 1);
  if (first !== "completions" || !rest.includes("--for")) return names.includes(first) ? [first] : names;
  return next !== undefined && names.includes(typed) ? [first, typed] : names;
}

const exitCodeOfCommander = (error: CommanderError) => (error.exitCode === 0 ? 0 : EXIT.usage);

async function load(commands: [string, Commands[string]][], groups: HelpGroups): Promise<Command> {
  const program = new Command("perdure")
    .description("A coding agent, and an agent runtime, that can be killed at any moment.")
    .version(VERSION, undefined, "print the version")
    .helpOption("-h, --help", "show this help")
    .enablePositionalOptions()
    .exitOverride();
  const listed = Object.values(groups).flat();
  const position = (name: string) => (listed.includes(name) ? listed.indexOf(name) : listed.length);
  for (const [name, loadFile] of commands.toSorted(([one], [other]) => position(one) - position(other))) {
    const file = await loadFile();
    const [group = "More:"] = Object.entries(groups).find(([, members]) => members.includes(name)) ?? [];
    const hint = `For its flags, run: ${commandLine([name], ["--help"])}`;
    file.default(program.command(name).helpGroup(group).showHelpAfterError(hint));
  }
  configureHelp(program.helpCommand(false), groups);
  return program;
}

/** Puts the default command before arguments that name none. */
function withCommand(args: string[], names: string[]): string[] {
  const [first = ""] = args;
  if (["help", "-h", "--help"].includes(first)) return helpArguments(args.slice(1), names);
  if ([...names, "-V", "--version"].includes(first)) return args;
  const suggestion = /^\w[\w-]*$/.test(first) && suggest(first, names);
  if (!suggestion) return [DEFAULT_COMMAND, ...args];
  const asPrompt = `To send it as a prompt, run: ${commandLine([DEFAULT_COMMAND, first])}`;
  throw new PerdureError("invalid-command", `There is no command "${first}". ${suggestion} ${asPrompt}`);
}

/** Turns `help mcp add` into `mcp add --help`, and `help --all` into `--help --all`. */
function helpArguments(args: string[], names: string[]): string[] {
  const [topic = "help"] = args;
  if (topic === "help" || topic.startsWith("-")) return ["--help", ...args];
  if (names.includes(topic)) return [...args, "--help"];
  const remedy = suggest(topic, names) ?? `To list the commands, run: ${commandLine(["help"], ["--all"])}`;
  throw new PerdureError("invalid-command", `There is no command "${topic}". ${remedy}`);
}

/** Commander exposes its suggestion for a mistyped command only in its error message. */
function suggest(word: string, names: string[]): string | undefined {
  const probe = new Command().helpCommand(false).exitOverride();
  probe.configureOutput({ writeErr: () => {} });
  for (const name of names) probe.command(name);
  try {
    probe.parse([word], { from: "user" });
  } catch (error) {
    return /Did you mean .+\?/.exec(String(error))?.[0];
  }
}
