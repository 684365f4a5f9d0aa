import { homedir } from "node:os";
import { GRANTS, isRule, type Permission, type Permissions } from "../policy/permission.ts";
import { needsTargets, rulesOf, strictest, wholeToolRule } from "../policy/rules.ts";
import { inputTargets, targetsOf } from "../policy/target.ts";
import {
  approvalVerdict,
  deniedByRule,
  denyInsteadOfAsking,
  levelAsks,
  type PolicyCall,
  ruleVerdict,
  unlessCovered,
} from "../policy/verdict.ts";
import type { SessionContext, Taint } from "./context.ts";
import type { Extension } from "./extension.ts";
import { settingFor, type Tool } from "./tool.ts";

/** A source of permissions for a call: the session's own agent, or that of an ancestor. */
export interface Authority {
  permissions?: Permissions;
  extensions: readonly Extension[];
  ctx: SessionContext;
}

/** The strictest verdict on a call, from its tool, the rules, the session's taint and the extensions. */
export async function permissionFor(
  tool: Tool,
  input: unknown,
  ctx: SessionContext,
  authorities: readonly Authority[],
): Promise<Permission> {
  const masked = maskOf(tool, authorities);
  if (masked !== undefined) return { verdict: "deny", reason: masked };

  const policies = authorities.flatMap(({ permissions }) => permissions ?? []);
  const approval = settingFor(tool.approval, input) ?? false;
  const call = await policyCallOf(tool, input, ctx, policies, approval);
  const grants = grantsOf(ctx, authorities);
  const verdicts: (Permission | undefined)[] = policies.map((policy) => ruleVerdict(policy, call, grants));
  const ruled = strictest(verdicts);
  if (ruled.verdict === "deny") return ruled;

  const opinions = [await tool.permit?.(input, ctx)];
  for (const authority of authorities) {
    for (const extension of authority.extensions)
      opinions.push(await extension.permit?.({ tool, input }, authority.ctx));
  }
  if (approval || opinions.some((opinion) => opinion?.verdict === "ask")) {
    // Only the root agent's allow rules replace an approval, so that a child can only tighten.
    const allowed = [...rulesOf(authorities.at(-1)?.permissions?.allow), ...grants];
    if (approval) verdicts.push(approvalVerdict(call, allowed));
    verdicts.push(...opinions.map((opinion) => deniedByRule(opinion, policies) ?? unlessCovered(opinion, allowed)));
  } else verdicts.push(...opinions);

  if (settingFor(tool.irreversible, input)) verdicts.push({ verdict: "ask", reason: `${tool.name} cannot be undone.` });
  if (settingFor(tool.traits, input)?.sends) verdicts.push(taintVerdict(tool, ctx.taint));

  const verdict = withEveryReason(strictest(verdicts), opinions);
  return policies.some(({ when }) => when === "never") ? denyInsteadOfAsking(verdict) : verdict;
}

/** A grant may have covered one reason to ask. If a person is asked anyway, they should see that reason too. */
function withEveryReason(verdict: Permission, opinions: readonly (Permission | undefined)[]): Permission {
  if (verdict.verdict !== "ask") return verdict;
  const reasons = opinions.flatMap((one) => (one?.verdict === "ask" ? one.reason : []));
  const missing = reasons.filter((reason) => !verdict.reason.includes(reason));
  return { ...verdict, reason: [...missing, verdict.reason].join(" ") };
}

/** Why the tool cannot be used now, if it cannot. */
export function maskOf(tool: Tool, authorities: readonly Authority[]): string | undefined {
  for (const { extensions, ctx } of authorities) {
    for (const extension of extensions) {
      const reason = extension.mask?.(tool, ctx);
      if (typeof reason === "string") return reason;
      // Plain JavaScript may give `true` or a promise, and neither must let the call through.
      if (reason) return `${tool.name} cannot be used now.`;
    }
  }
  return undefined;
}

/** No rule or hook applies to this tool, so the permission check can be skipped. */
export function needsNoPermission(tool: Tool, authorities: readonly Authority[]): boolean {
  if (tool.approval || tool.permit || tool.irreversible || tool.traits) return false;
  return authorities.every(({ permissions, extensions }) => !permissions && !extensions.some(hasPermissionHook));
}

const hasPermissionHook = ({ mask, permit }: Extension) => mask !== undefined || permit !== undefined;

/** Finding the targets can cost a parse or a disk access, so it is skipped if no rule needs them. */
async function policyCallOf(
  tool: Tool,
  input: unknown,
  ctx: SessionContext,
  policies: readonly Permissions[],
  approval: boolean,
): Promise<PolicyCall> {
  const call = { tool: tool.name, readOnly: settingFor(tool.readOnly, input) ?? false, opaque: !tool.subjects };
  const reads = (policy: Permissions) =>
    needsTargets(policy, tool.name, !call.opaque) ||
    wholeToolRule(policy.ask, tool.name) ||
    levelAsks(policy, call.readOnly);
  if (!approval && !policies.some(reads)) return { ...call, targets: [] };
  const subjects = await tool.subjects?.(input, ctx);
  return { ...call, targets: subjects ? await targetsOf(subjects, homedir()) : inputTargets(input) };
}

/** What a person granted to a session holds for its children too. */
function grantsOf(ctx: SessionContext, authorities: readonly Authority[]) {
  const sessions = new Set([ctx, ...authorities.map((authority) => authority.ctx)]);
  return rulesOf([...sessions].flatMap((session) => session.recall<string[]>(GRANTS) ?? []).filter(isRule));
}

function taintVerdict(tool: Tool, taint: Taint): Permission | undefined {
  if (taint.private === undefined || taint.untrusted === undefined) return undefined;
  const holds = `private data (from ${taint.private}) and untrusted content (from ${taint.untrusted})`;
  return { verdict: "ask", reason: `${tool.name} sends data out, and this session holds both ${holds}.` };
}
