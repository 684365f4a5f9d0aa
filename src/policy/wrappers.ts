// Programs that run another command, and where that command is in their arguments.

import { UNKNOWN } from "./wildcard.ts";

/** One word of a command, without its quotes. `splits` means that it may become any number of words. */
export interface Argument {
  text: string;
  splits?: boolean;
}

export type Wrapped =
  | { kind: "command"; words: Argument[]; assignments?: Argument[] }
  | { kind: "script"; text: string }
  /** A shell that reads its commands from standard input. */
  | { kind: "input" };

interface Syntax {
  /** The letters of the short options that take a value. */
  short?: string;
  /** The letters of the short options whose value is optional, and must be in the same word. */
  optional?: string;
  /** The long options that take a value, separated by spaces. */
  long?: string;
  /** How many words stand between the options and the command. */
  operands?: number;
}

type Unwrap = (words: Argument[]) => Wrapped[];

const ANY_WORDS: Argument = { text: UNKNOWN, splits: true };
const ANY_COMMAND: Wrapped = { kind: "command", words: [ANY_WORDS] };

/** Separates options from operands, as `getopt` does. After a word that splits, the operands are unknown. */
function parseOptions(words: Argument[], { short = "", optional = "", long = "", operands = 0 }: Syntax) {
  const options = new Map<string, string>();
  let index = 0;
  while (words[index]?.text.startsWith("-")) {
    const text = words[index++]?.text ?? "";
    if (text === "--") break;
    if (text.includes(UNKNOWN) && !text.split(UNKNOWN)[0]?.includes("=")) return { options, rest: [ANY_WORDS] };
    const next = () => words[index++]?.text ?? "";
    if (text.startsWith("--")) {
      const [name = "", ...value] = text.slice(2).split("=");
      const valued = long.split(" ").find((full) => full.startsWith(name));
      options.set(valued ?? name, valued && value.length === 0 ? next() : value.join("="));
      continue;
    }
    for (const [position, letter] of text.slice(1).split("").entries()) {
      const attached = text.slice(position + 2);
      options.set(letter, short.includes(letter) ? attached || next() : attached);
      if ((short + optional).includes(letter)) break;
    }
  }
  index += operands;
  return { options, rest: words.slice(0, index).some((word) => word.splits) ? [ANY_WORDS] : words.slice(index) };
}

const joined = (words: Argument[]) => words.map((word) => word.text).join(" ");
const script = (text: string): Wrapped[] => [{ kind: "script", text }];
const replacing = (mark: string, words: Argument[]) =>
  words.map((word) => ({ ...word, text: word.text.replaceAll(mark, UNKNOWN) }));

function command(words: Argument[]): Wrapped[] {
  const start = words.findIndex(({ text, splits }) => splits || !/^[^\0=]+=/.test(text));
  return start < 0 ? [] : [{ kind: "command", assignments: words.slice(0, start), words: words.slice(start) }];
}

const after =
  (syntax: Syntax = {}): Unwrap =>
  (words) =>
    command(parseOptions(words, syntax).rest);

/** A script file is opaque, like any program. One that is generated at run time could run anything. */
const sourced: Unwrap = ([file]) => {
  if (file?.text === "/dev/stdin") return [{ kind: "input" }];
  return file && (programOf(file).includes(UNKNOWN) || /^\/(dev|proc)\//.test(file.text)) ? [ANY_COMMAND] : [];
};

const shell: Unwrap = (words) => {
  const flags = words.map((word) => ({ ...word, text: word.text.replace(/^\+(?=[a-z]*$)/i, "-") }));
  // Unlike getopt, a shell takes the value of `-o` from the next word even in the middle of `-oc`.
  const apart = flags.map((word) => ({
    ...word,
    text: word.text.replace(/^-([a-z]{0,20})(o)([a-z]{1,20})$/i, "-$1$3$2"),
  }));
  const { options, rest } = parseOptions(apart, { short: "oO", long: "rcfile init-file" });
  // Only a lone `-n` is trusted to mean that nothing runs, since `+n`, `+o noexec` and `-i` each undo it.
  const onlyChecks = words[0]?.text === "-n" && options.size === 1 && !words.some(({ text }) => text.startsWith("+"));
  if (options.has("version") || options.has("help") || onlyChecks) return [];
  if (options.has("c")) return script(rest[0]?.text ?? "");
  return options.has("s") || rest.length === 0 ? [{ kind: "input" }] : sourced(rest);
};

const env: Unwrap = (words) => {
  const { options, rest } = parseOptions(words, { short: "uCSa", long: "unset chdir split-string argv0" });
  const split = options.get("S") ?? options.get("split-string");
  return split === undefined ? command(rest) : script(`env ${split} ${joined(rest)}`);
};

const xargs: Unwrap = (words) => {
  const long = "arg-file delimiter max-args max-procs max-chars process-slot-var";
  const { options, rest } = parseOptions(words, { short: "adEILnPs", optional: "eil", long });
  const mark = options.get("I") ?? options.get("i") ?? options.get("replace");
  if (rest.length === 0) return [];
  return command(mark === undefined ? [...rest, ANY_WORDS] : replacing(mark || "{}", rest));
};

const find: Unwrap = (words) => {
  const commands: Argument[][] = [];
  let open: Argument[] | undefined;
  for (const word of words) {
    if (word.text === ";" || (word.text === "+" && open?.at(-1)?.text === "{}")) open = undefined;
    else if (open) open.push(word);
    else if (/^-(exec|ok)(dir)?$/.test(word.text)) {
      open = [];
      commands.push(open);
    }
  }
  return commands.flatMap((found) => command(replacing("{}", found)));
};

/** For programs whose `-c` takes a script, at any position. */
const commandOption: Unwrap = (words) => {
  const index = words.findIndex(({ text }) => /^(-[a-z]*c|--command)$/.test(text));
  if (index >= 0) return script(words[index + 1]?.text ?? "");
  return words.flatMap(({ text }) => (text.startsWith("--command=") ? script(text.replace(/^.*?=/, "")) : []));
};

const SHELLS = ["sh", "bash", "dash", "ash", "ksh", "zsh"];
const FLOCK = { short: "wE", long: "timeout wait conflict-exit-code", operands: 1 };
const SUDO = { short: "CDghpRrTtUu", long: "chdir chroot close-from command-timeout group host prompt role type user" };

const WRAPPERS = new Map<string, Unwrap>([
  ...SHELLS.map((name) => [name, shell] as const),
  [".", sourced],
  ["alias", (words) => words.flatMap(({ text }) => script(text.replace(/^[^=\0]*=?/, "")))],
  ["builtin", after()],
  ["busybox", after()],
  ["chroot", after({ long: "userspec groups", operands: 1 })],
  ["chrt", after({ short: "DPT", long: "sched-runtime sched-period sched-deadline", operands: 1 })],
  ["command", (words) => (/^-p?[vV]/.test(words[0]?.text ?? "") ? [] : after()(words))],
  ["doas", after({ short: "Cu" })],
  ["env", env],
  ["eval", (words) => script(joined(words).replace(/^-- /, ""))],
  ["exec", after({ short: "a" })],
  ["find", find],
  ["flock", (words) => [...after(FLOCK)(words), ...commandOption(words)]],
  ["ionice", after({ short: "cn", long: "class classdata" })],
  // It expands its words once more, as arithmetic.
  ["let", (words) => (/\$\(|`/.test(joined(words)) ? [ANY_COMMAND] : [])],
  ["nice", after({ short: "n", long: "adjustment" })],
  ["nohup", after()],
  ["prlimit", after({ short: "op", optional: "cdefilmnqrstuvxy", long: "output pid" })],
  ["script", commandOption],
  ["setsid", after()],
  ["source", sourced],
  ["stdbuf", after({ short: "ioe", long: "input output error" })],
  ["strace", after({ short: "abeEIoOpPsSuX" })],
  ["su", commandOption],
  ["sudo", after(SUDO)],
  ["taskset", after({ operands: 1 })],
  ["time", after({ short: "fo", long: "format output" })],
  ["timeout", after({ short: "ks", long: "kill-after signal", operands: 1 })],
  ["trap", (words) => script(parseOptions(words, {}).rest.slice(0, -1)[0]?.text ?? "")],
  ["unshare", after({ short: "GRSw", long: "root wd setuid setgid propagation setgroups" })],
  ["watch", (words) => script(joined(parseOptions(words, { short: "nq", long: "interval equexit" }).rest))],
  ["xargs", xargs],
]);

/** Wrappers that add no privileges, so that allowing the wrapped command is enough. */
const PLAIN = new Set([...SHELLS, "builtin", "command", "env", "eval", "exec", "nice", "nohup", "timeout", "xargs"]);

export const programOf = (name: Argument) => name.text.slice(name.text.lastIndexOf("/") + 1);

export function unwrap(name: Argument, words: Argument[]): { wrapped: Wrapped[]; plain: boolean } {
  const wrapped = WRAPPERS.get(programOf(name))?.(words) ?? [];
  return { wrapped, plain: wrapped.length > 0 && PLAIN.has(name.text) };
}

/** The arguments from the subcommand on, for git, which takes options before it. */
export function fromSubcommand(program: string, words: Argument[]): Argument[] {
  return program === "git"
    ? parseOptions(words, { short: "Cc", long: "git-dir work-tree namespace config-env" }).rest
    : words;
}

/** The files that git is asked to show from its history, where the sandbox cannot hide them. */
export function filesShown(name: Argument, words: Argument[]): string[] {
  if (programOf(name) !== "git") return [];
  const [action = "", ...rest] = fromSubcommand("git", words).map(({ text }) => text);
  if (!/^(show|cat-file|diff|grep)$/.test(action)) return [];
  return rest.flatMap((word) => /^(?!-)[^:\s]*:(?:\d:)?([^/].*)$/.exec(word)?.[1] ?? []);
}

const EACH_OPERAND = new Map([
  ["mkdir", "m"],
  ["tee", ""],
  ["touch", "drt"],
]);

/**
 * The files that simple programs such as `touch` and `cp` are asked to create. The sandbox can only protect a name that
 * matches a wildcard once it exists, so new files are checked here.
 */
export function filesWritten(name: Argument, words: Argument[]): string[] {
  const program = programOf(name);
  const short = EACH_OPERAND.get(program);
  const isPath = (text: string) => !text.startsWith("-") && !text.startsWith("/dev/");
  const operandsOf = (syntax: Syntax) =>
    parseOptions(words, syntax)
      .rest.map(({ text }) => text)
      .filter(isPath);
  if (short !== undefined) return operandsOf({ short, long: "date mode reference" });
  if (!["cp", "mv", "ln"].includes(program) || words.some(({ text }) => /^(-\w*t|--target)/.test(text))) return [];
  return operandsOf({ short: "S", long: "suffix" }).slice(1).slice(-1);
}
