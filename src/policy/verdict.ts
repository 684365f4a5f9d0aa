// Combines rules and session grants into the verdict on a whole call.

import { isRule, type Permission, type Permissions, parseRule, type Rule } from "./permission.ts";
import {
  ALLOW,
  allows,
  covers,
  namesTool,
  rulesOf,
  strictest,
  suggestRules,
  targetVerdict,
  wholeToolRule,
} from "./rules.ts";
import type { Target } from "./target.ts";
import { escapePattern } from "./wildcard.ts";

export interface PolicyCall {
  tool: string;
  readOnly: boolean;
  targets: readonly Target[];
  /** The tool has no `subjects`, so the targets are just the values in its input. */
  opaque?: boolean;
}

/** Whether the `when` level by itself requires approval for this call. */
export const levelAsks = ({ when }: Permissions, readOnly: boolean) =>
  when === "always" || (when === "changes" && !readOnly);

/** One agent's verdict on a call. A session grant can override an ask, but never a deny. */
export function ruleVerdict(permissions: Permissions, call: PolicyCall, grants: readonly Rule[]): Permission {
  const { tool, targets } = call;
  const denied = wholeToolRule(permissions.deny, tool);
  if (denied) return { verdict: "deny", reason: `The rule ${denied.text} denies the tool ${tool}.` };

  const verdicts = targets.map((target) => unlessCovered(targetVerdict(permissions, tool, target), grants));
  const asked = wholeToolRule(permissions.ask, tool);
  if (asked) verdicts.push(askUnlessAllowed(call, grants, `The rule ${asked.text} asks about the tool ${tool}.`));
  if (levelAsks(permissions, call.readOnly)) {
    const reason = `No rule allows this call, and asking is set to "${permissions.when}".`;
    verdicts.push(askUnlessAllowed(call, [...rulesOf(permissions.allow), ...grants], reason));
  }
  return strictest(verdicts);
}

/**
 * For a tool that requires approval. Only rules that name the tool count: being allowed to write a file does not allow
 * deleting it.
 */
export function approvalVerdict(call: PolicyCall, allowed: readonly Rule[]): Permission {
  const own = allowed.filter((rule) => namesTool(rule, call.tool) || call.targets.some((target) => target.redirected));
  return askUnlessAllowed(call, own, `${call.tool} needs approval.`);
}

function askUnlessAllowed({ tool, targets, opaque }: PolicyCall, allowed: readonly Rule[], reason: string): Permission {
  if (allows(allowed, tool, targets)) return ALLOW;
  const rules = opaque || targets.length === 0 ? [escapePattern(tool)] : suggestRules(tool, targets);
  return { verdict: "ask", reason, ...(rules?.every(isRule) && { rules }) };
}

/** Turns an ask into an allow if each of its rules is covered by an allowed one. */
export function unlessCovered(permission: Permission | undefined, allowed: readonly Rule[]): Permission | undefined {
  if (permission?.verdict !== "ask" || !permission.rules?.length) return permission;
  const covered = (text: string) => isRule(text) && allowed.some((rule) => covers(rule, parseRule(text)));
  return permission.rules.every(covered) ? ALLOW : permission;
}

/**
 * A tool may ask with rules of its own kind, such as `outside(...)`. A matching deny rule turns that ask into a deny.
 */
export function deniedByRule(
  permission: Permission | undefined,
  policies: readonly Permissions[],
): Permission | undefined {
  const asked =
    permission?.verdict === "ask" ? rulesOf((permission.rules ?? permission.sandboxRules)?.filter(isRule)) : [];
  const denied = policies.flatMap(({ deny }) => rulesOf(deny)).find((rule) => asked.some((one) => covers(rule, one)));
  return denied && { verdict: "deny", reason: `The rule ${denied.text} denies this call.` };
}

export function denyInsteadOfAsking(permission: Permission): Permission {
  if (permission.verdict !== "ask") return permission;
  return { verdict: "deny", reason: `${permission.reason} That needs a person, and asking is set to "never".` };
}
