import { existsSync, mkdirSync, realpathSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { readText } from "../../settings/file.ts";
import { perdureHome } from "../../settings/load.ts";
import { jsonc } from "../../settings/settings.ts";

export const settingsFile = () => join(perdureHome(), "config.json");

/** Sets one value in the user's settings, keeping their comments. An index of -1 adds to a list. */
export function saveSetting(path: (string | number)[], value: unknown): void {
  mkdirSync(perdureHome(), { recursive: true, mode: 0o700 });
  const exists = existsSync(settingsFile());
  const file = exists ? realpathSync(settingsFile()) : settingsFile();
  const text = readText(file) ?? "{}\n";
  const edits = jsonc().modify(text, path, value, { formattingOptions: { insertSpaces: true, tabSize: 2 } });
  const draft = `${file}.${process.pid}`;
  writeFileSync(draft, jsonc().applyEdits(text, edits), { mode: exists ? statSync(file).mode : 0o600, flush: true });
  renameSync(draft, file);
}
