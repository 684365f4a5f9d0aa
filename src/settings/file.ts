import { readFileSync, statSync } from "node:fs";
import { type ParseError, parseTree, printParseErrorCode } from "jsonc-parser";
import { messageOf, PerdureError } from "../core/errors.ts";
import { type Schema, SettingError } from "./schema.ts";

const MAX_BYTES = 1 << 20;

/** The text of a settings file, if there is one. */
export function readSettingsText(file: string): string | undefined {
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

/** Parses JSON with comments and trailing commas. Any error rejects the whole file, and names the line. */
export function parseSettingsText<T>(shape: Schema<T>, text: string, file: string, folder: string): T | undefined {
  try {
    const errors: ParseError[] = [];
    const tree = parseTree(text, errors, { allowTrailingComma: true, allowEmptyContent: true });
    const [first] = errors;
    if (first) {
      const description = printParseErrorCode(first.error).replace(/\B[A-Z]/g, " $&");
      throw new SettingError(first.offset, `This is not valid JSON: ${description.toLowerCase()}. Fix it there.`);
    }
    return tree && shape.read(tree, { name: "", folder });
  } catch (error) {
    if (error instanceof RangeError) throw new PerdureError("invalid-settings", `${file} is nested too deeply.`);
    if (!(error instanceof SettingError)) throw error;
    const lines = text.slice(0, error.offset).split(/\r\n?|\n/);
    const where = `${file}:${lines.length}:${(lines.at(-1)?.length ?? 0) + 1}`;
    throw new PerdureError("invalid-settings", `${where}: ${printable(error.message)}`);
  }
}

/** Undefined if the file is missing or empty. Relative paths in it start at `folder`. */
export const readSettingsFile = <T>(shape: Schema<T>, file: string, folder: string) =>
  parseSettingsText(shape, readSettingsText(file) ?? "", file, folder);

/** Escapes control and direction characters in a repository's text, so that it is safe to print. */
export const printable = (text: string) =>
  text.replace(/[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
