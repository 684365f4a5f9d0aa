import { hash } from "node:crypto";
import { PerdureError } from "../core/errors.ts";
import { type AgentResolver, asAgent, type StoredSession } from "../runtime/agents.ts";
import type { OpenOptions } from "../runtime/runtime.ts";
import type { Documents } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";

/** The percentage of new sessions that each version gets. */
export type Shares = Record<string, number>;

/** Rollouts are the operator's. No caller can be this tenant, since a tenant's name has no `$`. */
const OPERATOR = "$cluster";
const ROLLOUT = "rollout/";
const MAX_HISTORY = 20;

/** An agent's rollouts, the one in force first. */
async function rolloutsOf(documents: Documents, agent: string): Promise<Shares[]> {
  return JSON.parse((await documents.get(OPERATOR, ROLLOUT + agent)) ?? "[]");
}

async function change(documents: Documents, agent: string, edit: (past: Shares[]) => Shares[]): Promise<Shares[]> {
  for (;;) {
    const stored = await documents.get(OPERATOR, ROLLOUT + agent);
    const rollouts = edit(JSON.parse(stored ?? "[]")).slice(0, MAX_HISTORY);
    if (await documents.swap(OPERATOR, ROLLOUT + agent, stored, JSON.stringify(rollouts))) return rollouts;
  }
}

/** The rollout in force for each agent that has one. */
export async function listRollouts(documents: Documents): Promise<Map<string, Shares>> {
  const stored = await documents.list(OPERATOR, ROLLOUT);
  return new Map(stored.map(({ key, value }) => [key.slice(ROLLOUT.length), JSON.parse(value)[0]]));
}

export async function rollOut(documents: Documents, agent: string, shares: Shares): Promise<void> {
  const percentages = Object.values(shares);
  const total = percentages.reduce((sum, share) => sum + share, 0);
  if (total !== 100 || percentages.some((share) => !Number.isInteger(share) || share < 0)) {
    const remedy = "Give whole percentages that add up to 100, as in: v1=90 v2=10";
    throw new PerdureError("invalid-rollout", `The shares add up to ${total}. ${remedy}`);
  }
  // Setting the same rollout twice must not replace the one to roll back to.
  const isRepeat = (past: Shares[]) => JSON.stringify(past[0]) === JSON.stringify(shares);
  await change(documents, agent, (past) => (isRepeat(past) ? past : [shares, ...past]));
}

/** Restores the previous rollout, and returns it. */
export async function rollBack(documents: Documents, agent: string): Promise<Shares> {
  const [shares = {}] = await change(documents, agent, (past) => {
    if (past.length > 1) return past.slice(1);
    const remedy = `Name the version to go back to: perdure versions rollout ${agent} VERSION=100`;
    throw new PerdureError("invalid-rollout", `The agent "${agent}" has no earlier rollout. ${remedy}`);
  });
  return shares;
}

/** Every worker draws the same version for a session, so one that lacks it cannot tilt the shares by trying again. */
function draw(shares: Shares, { tenant, name }: StoredSession): string | undefined {
  let place = hash("sha256", `${tenant}/${name}`, "buffer").readUInt32BE() % 100;
  for (const [version, share] of Object.entries(shares)) {
    place -= share;
    if (place < 0) return version;
  }
  return undefined;
}

const isNew = ({ model, version }: StoredSession) => model === undefined && version === undefined;

function lacking({ name, agent }: StoredSession, version?: string): PerdureError {
  const wanted = `"${agent}"${version === undefined ? "" : ` at version ${version}`}`;
  const remedy = "Start a worker that has it, or move the session with: perdure versions migrate";
  return new PerdureError("no-agent", `The session ${name} needs the agent ${wanted}. ${remedy}`);
}

/** Once an agent has a rollout, every process holds its sessions to their versions, as a worker always does. */
export async function rolloutError(documents: Documents, session: StoredSession, agent: Pick<Agent, "version">) {
  const [shares] = await rolloutsOf(documents, session.agent);
  const version = shares && isNew(session) ? draw(shares, session) : session.version;
  return shares && version !== agent.version ? lacking(session, version) : undefined;
}

/**
 * Gives a session the version that it is on, or if it has not begun, the one that the rollout draws. With any other it
 * gives nothing, which leaves the session untouched for a worker that has the right one.
 */
export function byVersion(documents: Documents, { agents = [], resolve }: Omit<OpenOptions, "store">): AgentResolver {
  const known = agents.map(asAgent);
  return async (session) => {
    const [shares] = isNew(session) ? await rolloutsOf(documents, session.agent) : [];
    const version = shares ? draw(shares, session) : session.version;
    const fits = (agent: Agent) => (isNew(session) && !shares) || agent.version === version;
    const given = known.findLast((agent) => agent.name === session.agent && fits(agent));
    const found = given ?? (await resolve?.({ ...session, version }));
    if (found && fits(asAgent(found))) return found;
    throw lacking(session, version);
  };
}
