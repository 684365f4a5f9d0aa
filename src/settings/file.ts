import { readFileSync, statSync } from "node:fs";
import { type ParseError, parseTree, printParseErrorCode } from "jsonc-parser";
import { messageOf, PerdureError } from "../core/errors.ts";
import { Mistake, type Shape } from "./shape.ts";

const MAX_BYTES = 1 << 20;

/** The text of a settings file, if there is one. */
export function readText(file: string): string | undefined {
  try {
    const stats = statSync(file, { throwIfNoEntry: false });
    if (!stats) return undefined;
    // A repository could make it a link to a pipe or a device, which would never end.
    if (!stats.isFile() || stats.size > MAX_BYTES) throw new Error("it is not a plain file of at most 1 MB");
    return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(file));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOTDIR") return undefined;
    const remedy = "Make it a readable file, saved as UTF-8, or remove it.";
    throw new PerdureError("invalid-settings", `Cannot read ${file}: ${messageOf(error)}. ${remedy}`);
  }
}

/** Reads JSON with comments and trailing commas. Any mistake refuses the whole file, with its line. */
export function parseText<T>(shape: Shape<T>, text: string, file: string, folder: string): T | undefined {
  try {
    const errors: ParseError[] = [];
    const tree = parseTree(text, errors, { allowTrailingComma: true, allowEmptyContent: true });
    const [first] = errors;
    if (first) {
      const words = printParseErrorCode(first.error).replace(/\B[A-Z]/g, " $&");
      throw new Mistake(first.offset, `This is not valid JSON: ${words.toLowerCase()}. Mend it there.`);
    }
    return tree && shape.read(tree, { name: "", folder });
  } catch (error) {
    if (error instanceof RangeError) throw new PerdureError("invalid-settings", `${file} is nested too deeply.`);
    if (!(error instanceof Mistake)) throw error;
    const lines = text.slice(0, error.offset).split(/\r\n?|\n/);
    const where = `${file}:${lines.length}:${(lines.at(-1)?.length ?? 0) + 1}`;
    throw new PerdureError("invalid-settings", `${where}: ${printable(error.message)}`);
  }
}

/** A repository's words on their way to a terminal, with control and direction characters spelt out. */
export const printable = (text: string) =>
  text.replace(/[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
