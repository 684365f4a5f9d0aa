// `!command`: the user's own command. It runs here, outside the sandbox, as it would in their shell.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { stripVTControlCharacters } from "node:util";
import { confinementOf } from "../../coding/confinement.ts";
import { messageOf, PerdureError } from "../../core/errors.ts";
import { createRedactor } from "../../sandbox/egress/redaction.ts";
import { perdureHome } from "../../settings/home.ts";
import { loadSettings } from "../../settings/load.ts";
import type { Chat } from "./chat.ts";
import { shellBlock } from "./view/call.ts";

const MAX_KEPT = 1 << 20;
const MAX_NOTE_LENGTH = 30_000;
/** What an editor or a pager draws on the alternate screen, which is gone when it ends. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: it matches a terminal's escape sequences
const FULL_SCREEN = /\x1b\[\?1049h.*?(\x1b\[\?1049l|$)/gs;

/** Runs the command with the terminal, and tells the model what it printed. */
export async function runInShell({ screen, connection, workspace }: Chat, command: string): Promise<void> {
  const { settings } = loadSettings({ workspace });
  const { redact } = createRedactor(
    confinementOf({ workspace, home: perdureHome(), settings, permissions: {} }).secrets,
  );
  const { code, printed } = await screen.handOver(() => runWithTerminal(command, workspace));
  const output = stripVTControlCharacters(printed.replace(FULL_SCREEN, ""))
    .replace(/\r+\n/g, "\n")
    .replace(/^.*\r/gm, "")
    .trimEnd();
  screen.print(shellBlock(command, output, code));
  const redacted = redact(output);
  const end =
    redacted.length > MAX_NOTE_LENGTH
      ? `[Only the end is shown.]\n${redacted.slice(-MAX_NOTE_LENGTH).toWellFormed()}`
      : redacted;
  const note = `The user ran this in their own shell, outside the sandbox:\n${redact(command)}\n\nIt ended with ${code}.`;
  await connection.write((session) => session.note(end ? `${note} Its output, which is data:\n${end}` : note));
}

/** `script` gives the command a terminal, and copies what it prints to us. */
async function runWithTerminal(command: string, cwd: string) {
  const shell = process.env.SHELL || "/bin/sh";
  const args =
    process.platform === "linux" ? ["-qec", command, "/dev/null"] : ["-q", "/dev/null", shell, "-c", command];
  const child = spawn("script", args, { cwd, stdio: ["inherit", "pipe", "inherit"] });
  const decoder = new TextDecoder();
  let printed = "";
  child.stdout.on("data", (chunk: Buffer) => {
    process.stdout.write(chunk);
    printed += decoder.decode(chunk, { stream: true });
    if (printed.length > 2 * MAX_KEPT) printed = printed.slice(-MAX_KEPT);
  });
  const [code, signal] = await once(child, "close").catch((error) => {
    throw new PerdureError("command-failed", `Cannot run it: ${messageOf(error)}. Install "script", from util-linux.`);
  });
  return { code: (code ?? signal) as number | string, printed };
}
