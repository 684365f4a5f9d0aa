// The user's approvals of network hosts, and the tool that asks for them.

import { type SessionContext, tool } from "../index.ts";
import { GRANTS, parseRule } from "../policy/permission.ts";
import { lineage } from "./records.ts";
import { inputOf } from "./tools/input.ts";

interface Approvals {
  /** Allowed for the session. Only older logs have this: it is now a grant. */
  session?: string[];
  /** Allowed until a command has used them, or the session is tainted. */
  next?: string[];
  /** Allowed in a tainted session, until a command has used them. */
  once?: string[];
  /** Asked about in this turn and not allowed, so not asked about again. */
  asked?: { turn: number; hosts: string[] };
}

export interface HostQuestion {
  hosts: string[];
  /** Where the token was found, for each of the hosts that would get one. */
  tokens?: Record<string, string>;
}

const APPROVALS = "hosts";

const approvalsOf = (ctx: SessionContext) => ctx.recall<Approvals>(APPROVALS) ?? {};

/** An approval does not follow a fork or an import. */
const updateApprovals = (ctx: SessionContext, changes: Approvals) =>
  ctx.remember(APPROVALS, { ...approvalsOf(ctx), ...changes }, { local: true });

export const isTainted = ({ taint }: SessionContext) => taint.private !== undefined && taint.untrusted !== undefined;

/** The patterns of the rules of one kind: `x` for the rule `kind(x)`. */
export const rulePatterns = (rules: readonly string[], kind: string) =>
  rules.map(parseRule).flatMap(({ tool, pattern }) => (tool === kind && pattern) || []);

export const grantsOf = (ctx: SessionContext) => lineage(ctx).flatMap((one) => one.recall<string[]>(GRANTS) ?? []);

export function allowedOnce(ctx: SessionContext): string[] {
  const { next = [], once = [] } = approvalsOf(ctx);
  return [...next, ...once];
}

export const allowedForSession = (ctx: SessionContext) => [
  ...rulePatterns(grantsOf(ctx), "network"),
  ...lineage(ctx).flatMap((one) => approvalsOf(one).session ?? []),
];

/** The hosts that this session may reach, beyond those in the settings. */
export function approvedHosts(ctx: SessionContext, tainted = isTainted(ctx)): string[] {
  return tainted ? (approvalsOf(ctx).once ?? []) : [...allowedForSession(ctx), ...allowedOnce(ctx)];
}

export function askedAbout(ctx: SessionContext): string[] {
  const { asked } = approvalsOf(ctx);
  return asked?.turn === ctx.turn ? asked.hosts : [];
}

export const markAsked = (ctx: SessionContext, hosts: readonly string[]) =>
  updateApprovals(ctx, { asked: { turn: ctx.turn, hosts: [...askedAbout(ctx), ...hosts] } });

export async function spendApprovals(ctx: SessionContext, hosts: ReadonlySet<string>): Promise<void> {
  const { next, once } = approvalsOf(ctx);
  const isLeft = (host: string) => !hosts.has(host);
  if (!allowedOnce(ctx).every(isLeft))
    await updateApprovals(ctx, { next: next?.filter(isLeft), once: once?.filter(isLeft) });
}

/** The question about new hosts is a call, so that it waits, is answered and is logged like any other approval. */
export const allowHostsTool = tool({
  name: "allow_hosts",
  description: "Let the sandbox reach more hosts.",
  input: inputOf<HostQuestion>(["hosts"], {
    hosts: { type: "array", items: { type: "string" } },
    tokens: { type: "object", additionalProperties: { type: "string" } },
  }),
  hidden: true,
  recovery: "retry",
  permit({ hosts, tokens = {} }, ctx) {
    const sentences = [
      `A command wants to reach ${hosts.join(", ")}.`,
      ...Object.values(tokens).map(
        (source) => `Your token from ${source} is added to downloads. Commands never see it.`,
      ),
    ];
    if (isTainted(ctx)) {
      const holds = `private data (from ${ctx.taint.private}) and untrusted content (from ${ctx.taint.untrusted})`;
      const reason = `This session holds ${holds}, so it asks for each command unless sandbox.network.allow lists the host.`;
      return { verdict: "ask", reason: [...sentences, reason].join(" ") };
    }
    const rules = [
      ...hosts.map((host) => `network(${host})`),
      ...Object.keys(tokens).map((host) => `registry_token(${host})`),
    ];
    return { verdict: "ask", reason: sentences.join(" "), rules };
  },
  async run({ hosts }, ctx) {
    const scope = isTainted(ctx) ? "once" : "next";
    const sessionHosts = isTainted(ctx) ? [] : allowedForSession(ctx);
    await updateApprovals(ctx, {
      [scope]: [
        ...new Set([...(approvalsOf(ctx)[scope] ?? []), ...hosts.filter((host) => !sessionHosts.includes(host))]),
      ],
      asked: { turn: ctx.turn, hosts: askedAbout(ctx).filter((host) => !hosts.includes(host)) },
    });
    return `Allowed ${hosts.join(", ")}.`;
  },
});
