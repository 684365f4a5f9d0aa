import { mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { applyEdits, modify } from "jsonc-parser";
import { parseSettingsText, readSettingsText } from "./file.ts";
import { realPath } from "./paths.ts";
import { SETTINGS, type Settings } from "./settings.ts";
import { writeAtomically } from "./write-atomically.ts";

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
  // It may be a link into a folder of dotfiles.
  writeAtomically(realPath(file), edited);
  return before;
}
