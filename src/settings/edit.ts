import { mkdirSync } from "node:fs";
import { dirname } from "node:path";
import {
  applyEdits,
  createScanner,
  findNodeAtLocation,
  type JSONPath,
  modify,
  type Node,
  parseTree,
} from "jsonc-parser";
import { PerdureError } from "../core/errors.ts";
import { parseSettingsText, readSettingsText } from "./file.ts";
import { realPath } from "./paths.ts";
import { SETTINGS, type Settings } from "./settings.ts";
import { writeAtomically } from "./write-atomically.ts";

/**
 * Sets one value in a settings file, or removes it for `undefined`, and keeps the comments. An invalid result is not
 * written. Returns the previous settings.
 */
export function editSettings(file: string, path: JSONPath, change: (settings: Settings) => unknown): Settings {
  const text = readSettingsText(file) ?? "";
  const before = parseSettingsText(SETTINGS, text, file, dirname(file)) ?? {};
  const value = change(before);
  const edited = value === undefined ? without(text, path) : withValue(text, path, value);
  parseSettingsText(SETTINGS, edited, `With this change, ${file}`, dirname(file));

  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  // It may be a link into a folder of dotfiles.
  writeAtomically(realPath(file), text ? edited : `${edited.trimEnd()}\n`);
  return before;
}

function withValue(text: string, path: JSONPath, value: unknown): string {
  const formattingOptions = { insertSpaces: true, tabSize: 2, insertFinalNewline: true };
  try {
    return applyEdits(text, modify(text, path, value, { formattingOptions }));
  } catch (cause) {
    const message = `There is no setting "${path.join(".")}". A list or a single value is set as a whole.`;
    throw new PerdureError("invalid-settings", message, { cause });
  }
}

/** The library's own removal also takes the neighbours' comments, and can leave a trailing comma by itself. */
function without(text: string, path: JSONPath): string {
  const tree = parseTree(text);
  const property = tree && findNodeAtLocation(tree, path)?.parent;
  if (property?.type !== "property") return text;
  const siblings = property.parent?.children ?? [];
  const comma = commaAfter(text, property) ?? commaAfter(text, siblings[siblings.indexOf(property) - 1]);
  const slice = (from: number, to = text.length) =>
    comma !== undefined && comma >= from && comma < to
      ? text.slice(from, comma) + text.slice(comma + 1, to)
      : text.slice(from, to);
  const [head, tail] = [slice(0, property.offset), slice(property.offset + property.length)];
  const [indent, lineEnd] = [/(?<=\n)[ \t]*$/, /^[ \t]*\r?\n/];
  return indent.test(head) && lineEnd.test(tail) ? head.replace(indent, "") + tail.replace(lineEnd, "") : head + tail;
}

/** The offset of the comma that follows a node, past any comments. */
function commaAfter(text: string, node: Node | undefined): number | undefined {
  if (!node) return undefined;
  const scanner = createScanner(text, true);
  scanner.setPosition(node.offset + node.length);
  scanner.scan();
  return text[scanner.getTokenOffset()] === "," ? scanner.getTokenOffset() : undefined;
}
