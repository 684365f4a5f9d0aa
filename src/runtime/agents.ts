import { PerdureError } from "../core/errors.ts";
import { recall, type State } from "../core/state.ts";
import type { SessionRow, Store } from "../store/store.ts";
import { type Agent, agent } from "../tools/agent.ts";
import { HANDOFF, type Handoff, handoffTargets } from "../tools/handoff.ts";
import type { Tool } from "../tools/tool.ts";

/** The record that moves a session to another version of its agent, the next time it runs. */
export const MIGRATION = "migration";

export const versionOf = (state: State) => recall<string>(state, MIGRATION) ?? state.config?.version;

/** What `resolve` is told about a stored session. */
export interface StoredSession {
  name: string;
  tenant: string;
  agent: string;
  version?: string;
  model?: string;
  workspace?: string;
  recall<T>(namespace: string): T | undefined;
  /** @internal */
  store?: Store;
}

export type AgentResolver = (session: StoredSession) => Agent | Tool | undefined | Promise<Agent | Tool | undefined>;

export const isWorkflow = (subject: Agent | Tool): subject is Tool => "run" in subject;

/** A workflow on its own is an agent with one tool and no model. */
export function asAgent(subject: Agent | Tool): Agent {
  if (!isWorkflow(subject)) return subject;
  const { name, context, version, limits } = subject;
  return agent({ name, context, version, limits, tools: [subject] });
}

/** The agents that a runtime can run, by name and version. */
export class Agents {
  readonly #byName = new Map<string, Agent[]>();
  readonly #resolve?: AgentResolver;

  constructor(agents: readonly (Agent | Tool)[], resolve?: AgentResolver) {
    this.#resolve = resolve;
    for (const subject of agents) this.#add(asAgent(subject));
  }

  #add(agent: Agent): void {
    this.#byName.set(agent.name, [...this.versions(agent.name), agent]);
  }

  /**
   * Lets the scheduler run an agent that was only passed to `runtime.session`. With `resolve`, that finds agents
   * instead.
   */
  registerIfMissing(agent: Agent): void {
    if (!this.#resolve && !this.versions(agent.name).some(({ version }) => version === agent.version)) this.#add(agent);
  }

  versions(name: string): readonly Agent[] {
    return this.#byName.get(name) ?? [];
  }

  /**
   * The agent to run a session with. The session keeps its version while the runtime has it. Otherwise it only changes
   * version if the caller passes an agent.
   */
  async of(row: SessionRow, state: State, given?: Agent): Promise<Agent> {
    const name = firstAgent(row, state);
    const version = versionOf(state);
    const hasSameVersion = (agent: Agent) => (version === undefined && !state.config) || agent.version === version;
    if (given && (given.name !== name || hasSameVersion(given))) return given;
    const known = this.versions(name).findLast(hasSameVersion) ?? given;
    if (known) return known;
    const { tenant, workspace } = row;
    const facts = { name: row.name, tenant, agent: name, version, model: state.config?.model, workspace };
    const resolved = await this.#resolve?.({ ...facts, recall: (namespace) => recall(state, namespace) });
    if (resolved) return asAgent(resolved);
    const wanted = version === undefined ? `"${name}"` : `"${name}" at version ${version}`;
    throw new PerdureError(
      "no-agent",
      `The session ${row.name} needs the agent ${wanted}. Pass it to open() in "agents".`,
    );
  }
}

/** The name of the agent that a session began with, ignoring handoffs. */
export function firstAgent(row: Pick<SessionRow, "index">, state: State): string {
  return recall<Handoff>(state, HANDOFF)?.from ?? state.config?.agent ?? row.index.agent;
}

/** The agent with this name among `first` and its direct or indirect handoff targets. */
export function findHandoffTarget(first: Agent, name: string | undefined): Agent | undefined {
  const seen = new Set([first]);
  for (const agent of seen) {
    if (agent.name === name) return agent;
    for (const next of handoffTargets(agent)) seen.add(next);
  }
  return undefined;
}
