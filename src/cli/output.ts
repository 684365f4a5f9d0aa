import { fstatSync } from "node:fs";
import { stripVTControlCharacters, styleText } from "node:util";
import { eastAsianWidth } from "get-east-asian-width";

/** The real standard output, even after `serveStdio` has redirected `process.stdout`. */
export const standardOutput = process.stdout;

const closed = new AbortController();

/** Aborts when nobody reads standard output any more, as after `| head`. */
export const outputClosed: AbortSignal = closed.signal;

standardOutput.on("error", (error: NodeJS.ErrnoException) => {
  if (outputClosed.aborted) return;
  closed.abort();
  // A reader may leave when it has seen enough. Anything else, such as a full disk, means that output was lost.
  if (error.code === "EPIPE" || error.code === "EIO") return;
  inform(`error: Cannot write to standard output: ${error.message}. What was printed is incomplete.`);
  process.on("exit", (code) => {
    process.exitCode = code || 1;
  });
});
process.stderr.on("error", () => {});

/** Control characters other than tab and line feed, and the marks that reorder or hide text. */
const UNPRINTABLE = /[^\P{Cc}\t\n]|[\u2028-\u202e\u2066-\u2069]/gu;

/** Escapes control characters in untrusted text, so that a terminal shows them instead of obeying them. */
export function printable(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(UNPRINTABLE, (character) => {
    const hex = character.charCodeAt(0).toString(16);
    return hex.length > 2 ? `\\u${hex}` : `\\x${hex.padStart(2, "0")}`;
  });
}

/** The start of a text, as one printable line. */
export function excerpt(text: string, length = 100): string {
  const line = text.slice(0, length * 8).replace(/\s+/g, " ");
  const characters = [...printable(line.trim())];
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : characters.join("");
}

type Style = "bold" | "dim" | "red" | "green" | "yellow" | "cyan";

/** Styles text, if the stream that it is meant for is a terminal with colours. */
export function paint(style: Style, text: string, stream: NodeJS.WriteStream = process.stderr): string {
  return stream.isTTY && stream.hasColors() ? styleText(style, text, { validateStream: false }) : text;
}

/** Writes a line of the command's result to standard output. Resolves when the reader is ready for more. */
export function print(line: string): Promise<void> {
  return new Promise((resolve) => standardOutput.write(`${line}\n`, () => resolve()));
}

/** Prints one line of JSON, with control characters and Unicode line separators escaped. */
export function printJson(value: unknown): Promise<void> {
  const escaped = (character: string) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return print(JSON.stringify(value).replace(UNPRINTABLE, escaped));
}

/** Writes a line of progress or advice to standard error. */
export function inform(line = ""): void {
  process.stderr.write(`${line}\n`);
}

export function warn(message: string): void {
  inform(`${paint("yellow", "warning:")} ${printable(message)}`);
}

/** Rows of printable cells, with each column but the last padded to one width. */
export function table(rows: string[][]): string {
  const widths: number[] = [];
  for (const row of rows) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, widthOf(cell));
  }
  const pad = (cell: string, column: number) => cell + " ".repeat((widths[column] ?? 0) - widthOf(cell));
  return rows.map((row) => row.map(pad).join("  ").trimEnd()).join("\n");
}

function widthOf(cell: string): number {
  const characters = [...stripVTControlCharacters(cell).replace(/\p{Mn}/gu, "")];
  return characters.reduce((width, character) => width + eastAsianWidth(character.codePointAt(0) ?? 0), 0);
}

/** Whether an interface can be drawn, and can read keys. */
export const hasTerminal = () => process.stdin.isTTY && process.stdout.isTTY && process.env.TERM !== "dumb";

/** Whether standard output and error end up in one place, as at a terminal or after `2>&1`. */
export function outputsAreMerged(): boolean {
  const [output, error] = [fstatSync(1), fstatSync(2)];
  return output.ino !== 0 && output.ino === error.ino && output.dev === error.dev;
}

export async function flush(): Promise<void> {
  for (const stream of [standardOutput, process.stderr]) await new Promise((resolve) => stream.write("", resolve));
}
