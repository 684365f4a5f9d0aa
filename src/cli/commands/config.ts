import type { Command } from "commander";
import { parse } from "jsonc-parser";
import { codeOf, PerdureError } from "../../core/errors.ts";
import { isObject } from "../../models/json.ts";
import { parseModelId } from "../../models/providers.ts";
import { parseSettingsText, readSettingsText } from "../../settings/file.ts";
import { perdureHome } from "../../settings/home.ts";
import { MODEL_SETTINGS, SETTINGS } from "../../settings/settings.ts";
import { print, printable, printJson } from "../output.ts";
import { jsonOrText } from "../prompt.ts";
import { saveSetting, settingsFile } from "../save-setting.ts";

const NAME = "as in model, sandbox.mode or models.openai/gpt-5.6.effort";

export default (command: Command) => {
  command.description("Read and change your settings");
  command
    .command("get", { isDefault: true })
    .description("Print a setting, or all of them")
    .argument("[name]", NAME)
    .option("--json", "print JSON")
    .action(async (name: string | undefined, { json }: { json?: boolean }) => {
      const value = valueAt(name === undefined ? [] : pathOf(name));
      if (value === undefined) throw new PerdureError("no-setting", `${name} is not set in ${settingsFile()}.`);
      if (json) return printJson(value);
      await print(printable(typeof value === "string" ? value : JSON.stringify(value, undefined, 2)));
    });
  command
    .command("set")
    .description("Change a setting")
    .argument("<name>", NAME)
    .argument("<value>", "text, or JSON")
    .action((name: string, text: string) => {
      const path = pathOf(name);
      if (name === "model") parseModelId(text);
      if (path[0] === "models" && path[1]) parseModelId(path[1]);
      const value = jsonOrText(text);
      try {
        saveSetting(path, value);
      } catch (error) {
        // A setting that takes text may be given text that looks like a number.
        if (codeOf(error) !== "invalid-settings" || !["number", "boolean"].includes(typeof value)) throw error;
        saveSetting(path, text);
      }
    });
  command
    .command("unset")
    .description("Remove a setting")
    .argument("<name>", NAME)
    .action((name: string) => {
      if (valueAt(pathOf(name)) !== undefined) saveSetting(pathOf(name), undefined);
    });
  command
    .command("path")
    .description("Print the path of the settings file")
    .action(() => print(settingsFile()));
};

/** The value as it is written, so that a duration stays "2m". */
function valueAt(path: string[]): unknown {
  const text = readSettingsText(settingsFile()) ?? "";
  parseSettingsText(SETTINGS, text, settingsFile(), perdureHome());
  const child = (value: unknown, key: string) =>
    isObject(value) && Object.hasOwn(value, key) ? value[key] : undefined;
  return path.reduce(child, parse(text) ?? {});
}

/** Splits a name at its dots. A model's id may contain dots, so it extends to the first known model setting. */
function pathOf(name: string): string[] {
  const segments = name.split(".");
  if (segments[0] !== "models" || segments.length < 3) return segments;
  const found = segments.findIndex((word, index) => index > 1 && Object.hasOwn(MODEL_SETTINGS, word));
  const end = found < 0 ? segments.length : found;
  return ["models", segments.slice(1, end).join("."), ...segments.slice(end)];
}
