import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, realpathSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { applyEdits, modify } from "jsonc-parser";
import { parseSettingsText, readSettingsText } from "./file.ts";
import { SETTINGS, type Settings } from "./settings.ts";

/**
 * Sets one value in a settings file, or removes it for `undefined`, and keeps the comments. An invalid result is not
 * written. Returns the previous settings.
 */
export function editSettings(
  file: string,
  path: (string | number)[],
  change: (settings: Settings) => unknown,
): Settings {
  const text = readSettingsText(file) ?? "";
  const before = parseSettingsText(SETTINGS, text, file, dirname(file)) ?? {};
  const formattingOptions = { insertSpaces: true, tabSize: 2, insertFinalNewline: true };
  const edited = applyEdits(text, modify(text, path, change(before), { formattingOptions }));
  parseSettingsText(SETTINGS, edited, `With this change, ${file}`, dirname(file));

  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  // It may be a link into a folder of dotfiles, and may hold keys.
  const target = existsSync(file) ? realpathSync(file) : file;
  const temporary = `${target}.${randomUUID()}`;
  writeFileSync(temporary, edited, { mode: 0o600, flush: true });
  renameSync(temporary, target);
  return before;
}
