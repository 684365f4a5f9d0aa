import type { Ending, Receipt } from "../../sandbox/sandbox.ts";

/** A command's output as the model reads it, followed by how it ended and any other remarks. */
export function describeReceipt({ output, ending }: Receipt, remarks: string[] = []): string {
  const { head, tail, omittedBytes, path } = output;
  const gap = omittedBytes ? `\n[${omittedBytes} bytes left out. The whole output is in ${path} ]\n` : "";
  const notes = [describeEnding(ending), ...remarks].filter(Boolean).map((remark) => `[${remark}]`);
  return [`${plain(head)}${gap}${plain(tail)}`.trimEnd(), ...notes].filter(Boolean).join("\n");
}

function describeEnding(ending: Ending): string {
  switch (ending.kind) {
    case "exited":
      return ending.code ? `Exit code ${ending.code}` : "";
    case "timeout":
      return "Killed at its timeout. Give a longer one, or run it in the background.";
    case "aborted":
      return "Stopped before it ended.";
    case "limit":
      return ending.message;
    case "running":
      return "Still running.";
    case "lost":
      return "Killed part way, when its sandbox ended. This is how far it got.";
  }
}

/** Colours and cursor moves cost tokens, and tell a model nothing. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it removes
const plain = (text: string) => text.replace(/\x1B\[[\d;?]*[A-Za-z]/g, "");
