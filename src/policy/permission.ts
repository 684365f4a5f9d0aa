import { PerdureError } from "../core/errors.ts";

/** The record that holds the rules which people granted for the session. */
export const GRANTS = "grants";

/** The rule kinds that name an exception to the coding agent's sandbox, rather than a tool. */
export const SANDBOX_RULE_KINDS = ["outside", "network", "registry_token", "read_outside", "git_push", "git_fetch"];

/** From the fewest approvals to the most. */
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

/** What a rule's bracketed pattern is matched against. */
export type Subject =
  /** `root` is the command's working directory. With it, redirected files are checked against path rules too. */
  | { kind: "command"; text: string; root?: string }
  /** A real, absolute path. Relative patterns start from `root`. */
  | { kind: "path"; path: string; root: string; access: "read" | "write" }
  | { kind: "text"; text: string };

/** A verdict on one call. */
export type Permission =
  | { verdict: "allow" }
  /** `rules` would allow such calls for the session. Without them, every such call needs a person's approval. */
  | {
      verdict: "ask";
      reason: string;
      rules?: string[];
      /** @internal Rules to match deny rules against, for a request that cannot be granted for the session. */
      sandboxRules?: string[];
    }
  | { verdict: "deny"; reason: string };

/** A parsed rule. */
export interface Rule {
  text: string;
  /** A tool's name in lower case, where `*` is a wildcard. */
  tool: string;
  /** The text in brackets. A rule without a pattern covers the whole tool. */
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

/** Rejects malformed permissions, which would otherwise drop a rule silently. */
export function checkPermissions({ when = "needed", ...lists }: Permissions = {}): void {
  const refuse = (problem: string) => new PerdureError("invalid-rule", `The permissions ${problem}.`);
  if (!ASK_LEVELS.includes(when)) throw refuse(`have when: "${when}". Use ${ASK_LEVELS.join(", ")}`);
  for (const [name, rules = []] of Object.entries(lists)) {
    if (!["allow", "ask", "deny"].includes(name)) throw refuse(`have no "${name}". Use allow, ask, deny or when`);
    if (!Array.isArray(rules)) throw refuse(`need a list of rules for "${name}"`);
    rules.forEach(parseRule);
  }
}
