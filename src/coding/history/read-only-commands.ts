import { type ShellPart, shellParts } from "../../policy/shell.ts";

/** Programs that write no file, whatever their arguments. */
const READ_ONLY_PROGRAMS = new Set(
  `: [ basename cat cd cmp cut date df diff dirname du echo egrep false fgrep grep head id jq ls md5sum nl printenv printf
  ps pwd readlink realpath seq sha256sum sleep stat tac tail test tr true type uname wc which whoami`.split(/\s+/),
);

/** Programs that write no file if their arguments match. */
const READ_ONLY_ARGUMENTS = new Map([
  ["find", /^(?!.*-(exec|ok|delete|fprint|fls))/s],
  ["git", /^(status|log|diff|show|blame|ls-files|rev-parse)( |$)(?!.*--ou)/s],
  ["rg", /^(?!.*--pre)/s],
  ["sed", /^-n \d+(,(\d+|\$))?p( [^- ]\S*)*$/],
]);

/** Whether a command is known to change no file, so that whatever changes while it runs is somebody else's. */
export const isReadOnlyCommand = (command: string) => shellParts(command).every(isHarmless);

function isHarmless(part: ShellPart): boolean {
  if (part.kind === "redirect") return part.access === "read" || part.path === "/dev/null";
  if (part.kind !== "run" || part.assignments.length) return false;
  const [program = "", ...words] = part.words.map(({ text }) => text);
  if (part.plain || READ_ONLY_PROGRAMS.has(program)) return true;
  // The parser marks with a NUL what is only known at run time.
  const rest = words.join(" ");
  return !rest.includes("\0") && (READ_ONLY_ARGUMENTS.get(program)?.test(rest) ?? false);
}
