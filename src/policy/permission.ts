import { PerdureError } from "../core/errors.ts";

/** The record that holds the rules which people granted for the session. */
export const GRANTS = "grants";

/** The kinds of rule that name a way across the coding agent's sandbox, and not a tool. */
export const CROSSINGS = ["outside", "network", "registry_token", "read_outside", "git_push", "git_fetch"];

/** From least to most asking. */
export const ASK_LEVELS = ["never", "needed", "changes", "always"] as const;

/**
 * When a person is asked. `needed`, the default, is when a rule or a tool says so, and `never` refuses those calls
 * instead. `changes` adds every call that is not read-only, and `always` every call, unless a rule allows it.
 */
export type AskLevel = (typeof ASK_LEVELS)[number];

/** Rules such as `bash(npm test *)` and `mcp__files__*`. Deny beats ask, and ask beats allow. */
export interface Permissions {
  allow?: readonly string[];
  ask?: readonly string[];
  deny?: readonly string[];
  /** When a person is asked. */
  when?: AskLevel;
}

/** What the brackets of a rule are matched against. */
export type Subject =
  /** With `root`, the folder that it starts in, the files that it redirects to and from are judged as paths too. */
  | { kind: "command"; text: string; root?: string }
  /** A real, absolute path. Relative patterns start from `root`. */
  | { kind: "path"; path: string; root: string; access: "read" | "write" }
  | { kind: "text"; text: string };

/** A verdict on one call. */
export type Permission =
  | { verdict: "allow" }
  /** `rules` would let such calls through for the session. Without them, no rule or grant can stand in for a person. */
  | {
      verdict: "ask";
      reason: string;
      rules?: string[];
      /** @internal What a deny rule is held against, where no grant may stand in for a person. */
      crosses?: string[];
    }
  | { verdict: "deny"; reason: string };

/** A rule, taken apart. */
export interface Rule {
  text: string;
  /** A tool's name in lower case, in which `*` stands for anything. */
  tool: string;
  /** What is in the brackets. A rule without any names whole tools. */
  pattern?: string;
}

const RULE = /^([^\s(),]+)\s*(?:\(\s*([^\s].*)\))?$/s;

export const isRule = (text: string) => RULE.test(text.trim());

export function parseRule(text: string): Rule {
  const [, tool, pattern] = (typeof text === "string" && RULE.exec(text.trim())) || [];
  if (tool === undefined) {
    const remedy = `Write a tool's name, alone or with a pattern in brackets, as in "bash(npm test *)".`;
    throw new PerdureError("invalid-rule", `${JSON.stringify(text)} is not a rule. ${remedy}`);
  }
  return { text: text.trim(), tool: tool.toLowerCase(), pattern: pattern?.trim() };
}

/** Refuses permissions that would otherwise lose a rule unnoticed. */
export function checkPermissions({ when = "needed", ...lists }: Permissions = {}): void {
  const refuse = (fault: string) => new PerdureError("invalid-rule", `The permissions ${fault}.`);
  if (!ASK_LEVELS.includes(when)) throw refuse(`have when: "${when}". Use ${ASK_LEVELS.join(", ")}`);
  for (const [name, rules = []] of Object.entries(lists)) {
    if (!["allow", "ask", "deny"].includes(name)) throw refuse(`have no "${name}". Use allow, ask, deny or when`);
    if (!Array.isArray(rules)) throw refuse(`need a list of rules for "${name}"`);
    rules.forEach(parseRule);
  }
}
