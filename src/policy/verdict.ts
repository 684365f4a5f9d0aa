// From rules and grants to the verdict on a whole call.

import { isRule, type Permission, type Permissions, parseRule, type Rule } from "./permission.ts";
import { ALLOW, allows, covers, judge, namesTool, rulesOf, strictest, suggestRules, wholeRule } from "./rules.ts";
import type { Target } from "./target.ts";
import { literal } from "./wildcard.ts";

export interface JudgedCall {
  tool: string;
  readOnly: boolean;
  targets: readonly Target[];
  /** The tool names no subjects, so the targets are merely the values of its input. */
  opaque?: boolean;
}

/** Whether the dial alone has this call asked about. */
export const dialAsks = ({ when }: Permissions, readOnly: boolean) =>
  when === "always" || (when === "changes" && !readOnly);

/** What one agent's permissions say of a call. A grant stands in for an ask that it covers, and never for a deny. */
export function ruleVerdict(permissions: Permissions, call: JudgedCall, grants: readonly Rule[]): Permission {
  const { tool, targets } = call;
  const denied = wholeRule(permissions.deny, tool);
  if (denied) return { verdict: "deny", reason: `The rule ${denied.text} denies the tool ${tool}.` };

  const verdicts = targets.map((target) => unlessCovered(judge(permissions, tool, target), grants));
  const asked = wholeRule(permissions.ask, tool);
  if (asked) verdicts.push(askUnlessAllowed(call, grants, `The rule ${asked.text} asks about the tool ${tool}.`));
  if (dialAsks(permissions, call.readOnly)) {
    const reason = `No rule allows this call, and asking is set to "${permissions.when}".`;
    verdicts.push(askUnlessAllowed(call, [...rulesOf(permissions.allow), ...grants], reason));
  }
  return strictest(verdicts);
}

/** For a tool that wants approval. Only rules that name it count: leave to write a file is not leave to delete it. */
export function approvalVerdict(call: JudgedCall, allowed: readonly Rule[]): Permission {
  const own = allowed.filter((rule) => namesTool(rule, call.tool) || call.targets.some((target) => target.redirected));
  return askUnlessAllowed(call, own, `${call.tool} needs approval.`);
}

function askUnlessAllowed({ tool, targets, opaque }: JudgedCall, allowed: readonly Rule[], reason: string): Permission {
  if (allows(allowed, tool, targets)) return ALLOW;
  const rules = opaque || targets.length === 0 ? [literal(tool)] : suggestRules(tool, targets);
  return { verdict: "ask", reason, ...(rules?.every(isRule) && { rules }) };
}

/** Lifts an ask when each of its rules is covered by one that is already allowed. */
export function unlessCovered(permission: Permission | undefined, allowed: readonly Rule[]): Permission | undefined {
  if (permission?.verdict !== "ask" || !permission.rules?.length) return permission;
  const covered = (text: string) => isRule(text) && allowed.some((rule) => covers(rule, parseRule(text)));
  return permission.rules.every(covered) ? ALLOW : permission;
}

/** A tool may ask in rules of its own kind, such as `outside(...)`. A deny rule of that kind settles the question. */
export function deniedByRule(
  permission: Permission | undefined,
  policies: readonly Permissions[],
): Permission | undefined {
  const asked = permission?.verdict === "ask" ? rulesOf((permission.rules ?? permission.crosses)?.filter(isRule)) : [];
  const denied = policies.flatMap(({ deny }) => rulesOf(deny)).find((rule) => asked.some((one) => covers(rule, one)));
  return denied && { verdict: "deny", reason: `The rule ${denied.text} denies this call.` };
}

export function withNobodyToAsk(permission: Permission): Permission {
  if (permission.verdict !== "ask") return permission;
  return { verdict: "deny", reason: `${permission.reason} That needs a person, and asking is set to "never".` };
}
