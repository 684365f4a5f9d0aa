// Matches rules against the targets of a call.

import { isRule, type Permission, type Permissions, parseRule, type Rule } from "./permission.ts";
import type { Target } from "./target.ts";
import { escapePattern, matches, splitPattern, UNKNOWN } from "./wildcard.ts";

export const ALLOW: Permission = { verdict: "allow" };

const PATH_RULES = new Map<string, Target["access"]>([
  ["read", "read"],
  ["write", "write"],
  ["edit", "write"],
]);

export const rulesOf = (texts: readonly string[] = []) => texts.map(parseRule);

export const namesTool = (rule: Rule, tool: string) => matches(splitPattern(rule.tool), tool.toLowerCase());

/** The access that a path rule such as `read(*.pem)` governs, in any tool. */
export const accessOf = (rule: Rule) => (rule.pattern === undefined ? undefined : PATH_RULES.get(rule.tool));

const coversWholeTool = (rule: Rule, tool: string) => namesTool(rule, tool) && (rule.pattern ?? "*") === "*";

function appliesTo(rule: Rule, tool: string, target: Target): boolean {
  return (
    (target.access !== undefined && accessOf(rule) === target.access) || (!target.redirected && namesTool(rule, tool))
  );
}

/** Whether any rule needs the call's targets. Finding them can cost a parse or a disk access. */
export function needsTargets({ allow, ask, deny }: Permissions, tool: string, hasSubjects: boolean): boolean {
  const own = (rule: Rule) => rule.pattern !== undefined && namesTool(rule, tool);
  const tightens = [...rulesOf(deny), ...rulesOf(ask)].some((rule) => own(rule) || (hasSubjects && accessOf(rule)));
  return tightens || rulesOf(allow).some(own);
}

/** The first rule that covers the whole tool. */
export const wholeToolRule = (texts: readonly string[] | undefined, tool: string) =>
  rulesOf(texts).find((rule) => coversWholeTool(rule, tool));

/** The verdict of the deny and ask rules on one target, if any matches. */
export function targetVerdict(
  permissions: Permissions,
  tool: string,
  target: Target,
): Exclude<Permission, { verdict: "allow" }> | undefined {
  const [deny = [], ask = [], allow = []] = [permissions.deny, permissions.ask, permissions.allow].map((texts) =>
    rulesOf(texts).filter((rule) => rule.pattern !== undefined && appliesTo(rule, tool, target)),
  );
  const first = (rules: Rule[], answer: true | "maybe") =>
    rules.find((rule) => target.restrictedBy(rule.pattern ?? "") === answer);
  const label = `"${target.label.length > 200 ? `${target.label.slice(0, 200).toWellFormed()}…` : target.label}"`;

  const denied = first(deny, true);
  if (denied) return { verdict: "deny", reason: `The rule ${denied.text} denies ${label}.` };
  if (target.unanalysable && (deny.length + ask.length > 0 || allow.some((rule) => rule.pattern !== "*")))
    return target.unanalysable;
  const asked = first(ask, true);
  const maybeMatched = first(deny, "maybe") ?? (asked ? undefined : first(ask, "maybe"));
  if (maybeMatched)
    return { verdict: "ask", reason: `${label} may match the rule ${maybeMatched.text}, once it is expanded.` };
  if (!asked) return undefined;
  const own = suggestionFor(tool, target);
  const rules = own && isRule(own) && [covers(parseRule(own), asked) ? asked.text : own];
  return { verdict: "ask", reason: `The rule ${asked.text} asks about ${label}.`, ...(rules && { rules }) };
}

/** The first rule that allows the target. */
export const allowingRule = (rules: readonly Rule[], tool: string, target: Target) =>
  rules.find(
    (rule) =>
      coversWholeTool(rule, tool) ||
      (rule.pattern !== undefined && appliesTo(rule, tool, target) && target.allowedBy(rule.pattern)),
  );

/** The targets that each need an allow rule for the call to be allowed. */
function essential(targets: readonly Target[]): readonly Target[] {
  const some = targets.filter((target) => !target.incidental);
  return some.length > 0 ? some : targets;
}

export function allows(rules: readonly Rule[], tool: string, targets: readonly Target[]): boolean {
  if (targets.length === 0) return rules.some((rule) => coversWholeTool(rule, tool));
  return essential(targets).every((target) => allowingRule(rules, tool, target));
}

function suggestionFor(tool: string, { suggestion, redirected, access }: Target): string | undefined {
  return suggestion && `${redirected ? access : escapePattern(tool)}(${suggestion})`;
}

/** Rules that would allow this call and similar ones, if every target has a suggestion. */
export function suggestRules(tool: string, targets: readonly Target[]): string[] | undefined {
  const rules = essential(targets).map((target) => suggestionFor(tool, target));
  return rules.length > 0 && rules.every((rule) => rule !== undefined) ? [...new Set(rules)] : undefined;
}

/** Whether `wide` certainly matches everything that `narrow` does. */
export function covers(wide: Rule, narrow: Rule): boolean {
  if (wide.tool !== narrow.tool && !namesTool(wide, narrow.tool)) return false;
  if (wide.pattern === undefined || wide.pattern === "*" || wide.pattern === narrow.pattern) return true;
  // Wildcards mean something else in a path, and in a command these characters could hide a second command.
  if (narrow.pattern === undefined || accessOf(narrow) || /[;&|<>`$\n]|\.\.\//.test(narrow.pattern)) return false;
  const text = splitPattern(narrow.pattern).join(UNKNOWN);
  return matches(splitPattern(wide.pattern), text) || wide.pattern === `${narrow.pattern} *`;
}

/** Any deny wins. Asks are merged, and can be granted for the session only if each of them can. */
export function strictest(verdicts: readonly (Permission | undefined)[]): Permission {
  const denied = verdicts.find((one) => one?.verdict === "deny");
  if (denied) return denied;
  const asks = verdicts.filter((one) => one?.verdict === "ask");
  if (asks.length === 0) return ALLOW;
  const reasons = [...new Set(asks.map((one) => one.reason))];
  const reason = [...reasons.slice(0, 8), ...(reasons.length > 8 ? [`And ${reasons.length - 8} more.`] : [])].join(" ");
  if (!asks.every((one) => one.rules?.length)) {
    const sandboxRules = asks.flatMap((one) => one.sandboxRules ?? []);
    return { verdict: "ask", reason, ...(sandboxRules.length > 0 && { sandboxRules }) };
  }
  return { verdict: "ask", reason, rules: [...new Set(asks.flatMap((one) => one.rules ?? []))] };
}
