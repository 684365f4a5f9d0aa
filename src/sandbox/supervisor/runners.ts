// The shell code that starts each kind of command. `$1` is a file with its text, which might not fit in an argument.

import { dirname, join } from "node:path";
import { shellQuote } from "../../core/shell-quote.ts";
import { type Runner, TERMINAL_SIZE } from "../sandbox.ts";
import { FETCHER } from "../tiers/launch.ts";

const IN_TERMINAL = shellQuote(
  `stty rows ${TERMINAL_SIZE.rows} cols ${TERMINAL_SIZE.cols}; eval "$(<"$PERDURE_SCRIPT")"`,
);

/** `script` makes the pseudo-terminal, since a supervisor is one file for any machine and can hold no native module. */
const TERMINAL = [
  "unset EDITOR VISUAL GIT_EDITOR",
  'export TERM=xterm-256color SHELL="$BASH" PERDURE_SCRIPT="$1"',
  // BSD's fails on a socket, which is what Node gives for a pipe.
  process.platform === "darwin"
    ? `exec script -q /dev/null bash -c ${IN_TERMINAL} < <(cat)`
    : `exec script -qec ${IN_TERMINAL} /dev/null`,
].join("; ");

export const RUNNERS: Record<Runner, string> = {
  shell: 'eval "$(<"$1")"',
  terminal: TERMINAL,
  fetch: `exec ${shellQuote(process.execPath)} ${shellQuote(join(dirname(process.argv[1] ?? ""), FETCHER))} "$(<"$1")"`,
};
