import { Argument, type Command, type Option } from "commander";
import { DEFAULT_TENANT } from "../../core/tenant.ts";
import { expandHome } from "../../settings/paths.ts";
import { print } from "../output.ts";
import { withStore } from "../with-store.ts";

// Each script passes the words typed so far, and falls back to file names if we return nothing.
const SCRIPTS = {
  bash: `_perdure() {
  local IFS=$'\\n'
  COMPREPLY=($(perdure completions bash --for -- "\${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _perdure perdure`,
  zsh: `#compdef perdure
_perdure() {
  local -a found=(\${(f)"$(perdure completions zsh --for -- "\${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _perdure perdure`,
  fish: `function __perdure
  set -l typed (commandline -ct)
  set -l found (perdure completions fish --for -- (commandline -opc)[2..] "$typed" 2>/dev/null)
  if set -q found[1]; printf '%s\\n' $found; else; __fish_complete_path "$typed"; end
end
complete -c perdure -f -a '(__perdure)'`,
};

const SET_UP = `
Add one of these to your shell's start-up file:
  eval "$(perdure completions bash)"
  eval "$(perdure completions zsh)"    # after compinit
  perdure completions fish | source`;

export default (command: Command) =>
  command
    .description("Print a shell completion script")
    .addArgument(new Argument("<shell>").choices(Object.keys(SCRIPTS)))
    .argument("[words...]", "with --for, what has been typed")
    .option("--for", "print the completions of the last word, as the scripts ask")
    .addHelpText("after", SET_UP)
    .action(async (shell: keyof typeof SCRIPTS, words: string[], flags: { for?: boolean }) => {
      if (!flags.for) return print(SCRIPTS[shell]);
      // Bash makes three words of --flag=value, and the others leave it one.
      const [, flag, typed = ""] = /^(?:(--[^=]+)=|=$)?(.*)$/s.exec(words.at(-1) ?? "") ?? [];
      const before = words
        .slice(0, -1)
        .flatMap((word) => /^(--[^=]+)=(.*)$/s.exec(word)?.slice(1) ?? (word === "=" ? [] : word));
      const candidates = await completionsAfter(
        command.parent ?? command,
        before.concat(flag ?? []),
        typed.startsWith("-"),
      );
      for (const offer of candidates) if (offer.startsWith(typed)) await print(flag ? `${flag}=${offer}` : offer);
    });

async function completionsAfter(program: Command, words: string[], wantsFlag: boolean): Promise<readonly string[]> {
  let command = program;
  let operands = 0;
  let pendingOption: Option | undefined;
  let store = process.env.PERDURE_STORE;
  for (const word of words) {
    const subcommand = command.commands.find((one) => one.name() === word);
    if (pendingOption) {
      if (pendingOption.long === "--store") store = word;
      pendingOption = undefined;
    } else if (word.startsWith("-"))
      pendingOption = command.options.find((one) => one.required && [one.long, one.short].includes(word));
    else if (subcommand) command = subcommand;
    else operands++;
  }
  const help = command.createHelp();
  if (pendingOption) return pendingOption.long === "--session" ? sessionNames(store) : (pendingOption.argChoices ?? []);
  if (wantsFlag) return help.visibleOptions(command).flatMap((option) => option.long ?? []);
  if (command.commands.length > 0) return help.visibleCommands(command).map((one) => one.name());
  const operand = command.registeredArguments.find(({ variadic }, position) => position === operands || variadic);
  return operand?.name().startsWith("session") ? sessionNames(store) : (operand?.argChoices ?? []);
}

/** Uses `withStore`, since pressing Tab must not create a store. */
async function sessionNames(typed: string | undefined): Promise<string[]> {
  const store = typed && expandHome(typed);
  const query = { tenant: DEFAULT_TENANT, parent: null, archived: false, limit: 1000 };
  return (await withStore({ store }, (opened) => opened.list(query))).map(({ name }) => name);
}
