// Takes a command line apart into steps that mean the same when each runs in a shell of its own.

import { type Command, parse } from "unbash";

export interface ShellStep {
  /** The operator before it. A new line counts as `;`. */
  after: "&&" | "||" | ";";
  command: string;
}

const MAX_STEPS = 30;
const CHANGES_SHELL =
  /^(cd|pushd|popd|export|source|\.|set|unset|shopt|declare|typeset|readonly|let|read|mapfile|alias|trap|umask|ulimit|eval|exec|exit|builtin|command)$/;

const standsAlone = ({ name, redirects }: Command) =>
  name !== undefined && !CHANGES_SHELL.test(name.value) && redirects.every(({ type }) => type !== "HereDoc");

/** Undefined if any step could depend on the shell of an earlier one. */
export function stepsOf(line: string): ShellStep[] | undefined {
  const { commands, errors } = parse(line);
  if (errors?.length) return undefined;
  const steps: ShellStep[] = [];
  for (const { command, background } of commands) {
    const { commands: nodes, operators } = command.type === "AndOr" ? command : { commands: [command], operators: [] };
    for (const [index, node] of nodes.entries()) {
      const members = node.type === "Pipeline" ? node.commands : [node];
      if (background || !members.every((member) => member.type === "Command" && standsAlone(member))) return undefined;
      steps.push({ after: operators[index - 1] ?? ";", command: line.slice(node.pos, node.end) });
    }
  }
  return steps.length > MAX_STEPS ? undefined : steps;
}
