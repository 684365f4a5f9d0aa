import { posix } from "node:path";
import { shellQuote } from "../core/shell-quote.ts";
import { escapeGlob } from "../policy/path.ts";
import { parseRule } from "../policy/permission.ts";
import type { Settings } from "./settings.ts";

/** Rewrites a parent folder's settings so that their relative paths and commands still refer to that folder. */
export function relocateSettings(settings: Settings, folder: string): Settings {
  const { permissions, hooks, mcpServers } = settings;
  const enter = `cd ${shellQuote(folder)} || exit; `;
  return {
    ...settings,
    ...(permissions && { permissions: mapValues(permissions, (rules) => rules?.map((rule) => ruleIn(folder, rule))) }),
    ...(hooks && {
      hooks: mapValues(hooks, (list) => list?.map((hook) => ({ ...hook, command: enter + hook.command }))),
    }),
    ...(mcpServers && {
      mcpServers: mapValues(mcpServers, (server) => (server.command ? { cwd: folder, ...server } : server)),
    }),
  };
}

function ruleIn(folder: string, rule: string): string {
  const { tool, pattern } = parseRule(rule);
  // A pattern that is absolute, or matches at any depth, needs no change.
  if (!pattern || !["read", "write", "edit"].includes(tool) || /^(\/|~\/|\*\*\/|[^/]*\/?$)/.test(pattern)) return rule;
  return `${tool}(${posix.join(escapeGlob(folder), pattern)})`;
}

const mapValues = <T extends object>(values: T, change: (value: T[keyof T]) => T[keyof T]) =>
  Object.fromEntries(Object.entries(values).map(([key, value]) => [key, change(value)])) as T;
