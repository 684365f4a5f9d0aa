// Renders a program's terminal as text. It replays the receipt, so it needs no state and survives a crash.

import xterm from "@xterm/headless";
import { type Receipt, type Sandbox, TERMINAL_SIZE } from "../../sandbox/sandbox.ts";

const REPLAYED_BYTES = 256 * 1024;
const SCROLLBACK = 5000;
const MAX_LINES = 500;

function linesOf({ buffer: { active } }: xterm.Terminal): string[] {
  const lines: string[] = [];
  for (let row = 0; row < active.length; row++) {
    const line = active.getLine(row);
    // A line that wrapped is joined again, so that a secret in it is still found.
    lines.push((line?.isWrapped ? (lines.pop() ?? "") : "") + line?.translateToString(true));
  }
  return lines.join("\n").replace(/ +$/gm, "").trimEnd().split("\n");
}

/** The whole screen of a full-screen program. Of any other, the lines from the first that changed after byte `seen`. */
export async function screenOf(sandbox: Sandbox, { output: { path, bytes } }: Receipt, seen: number): Promise<string> {
  if (!bytes) return "";
  const offset = Math.max(bytes - REPLAYED_BYTES, 0);
  const { data } = await sandbox.read(path, { offset, length: bytes - offset });
  const terminal = new xterm.Terminal({
    ...TERMINAL_SIZE,
    scrollback: SCROLLBACK,
    allowProposedApi: true,
    logLevel: "off",
  });
  const write = (part: Buffer) => new Promise<void>((done) => terminal.write(part, done));
  try {
    const split = Math.max(seen - offset, 0);
    await write(data.subarray(0, split));
    const before = terminal.buffer.active.type === "normal" ? linesOf(terminal) : [];
    await write(data.subarray(split));
    const lines = linesOf(terminal);
    if (terminal.buffer.active.type === "alternate") {
      const { cursorY, cursorX } = terminal.buffer.active;
      return `${lines.join("\n")}\n[The cursor is in row ${cursorY + 1}, column ${cursorX + 1}.]`;
    }
    const changed = lines.findIndex((line, row) => line !== before[row]);
    const fresh = lines.slice(changed);
    const gap = fresh.length > MAX_LINES || seen < offset ? [`[Earlier output is in ${path} ]`] : [];
    return [...gap, ...fresh.slice(-MAX_LINES)].join("\n");
  } finally {
    terminal.dispose();
  }
}
