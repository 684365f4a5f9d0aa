import { PerdureError } from "../core/errors.ts";
import { recall, type State } from "../core/state.ts";
import type { SessionRow, Store } from "../store/store.ts";
import { type Agent, agent } from "../tools/agent.ts";
import { HANDOFF, type Handoff, targetsOf } from "../tools/handoff.ts";
import type { Tool } from "../tools/tool.ts";

/** The record that moves a session to another version of its agent, when it is next taken. */
export const MIGRATION = "migration";

export const versionOf = (state: State) => recall<string>(state, MIGRATION) ?? state.config?.version;

/** What is known of a stored session whose agent is needed. */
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

export type Resolve = (session: StoredSession) => Agent | Tool | undefined | Promise<Agent | Tool | undefined>;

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
  readonly #resolve?: Resolve;

  constructor(agents: readonly (Agent | Tool)[], resolve?: Resolve) {
    this.#resolve = resolve;
    for (const subject of agents) this.#add(asAgent(subject));
  }

  #add(agent: Agent): void {
    this.#byName.set(agent.name, [...this.versions(agent.name), agent]);
  }

  /** An agent that was only given to `runtime.session` can be run in the background too, unless `resolve` is for that. */
  meet(agent: Agent): void {
    if (!this.#resolve && !this.versions(agent.name).some(({ version }) => version === agent.version)) this.#add(agent);
  }

  versions(name: string): readonly Agent[] {
    return this.#byName.get(name) ?? [];
  }

  /**
   * The agent that a session is to run on. It keeps its version while the runtime has that. If not, only a caller who
   * gives the agent outright moves it to another.
   */
  async of(row: SessionRow, state: State, given?: Agent): Promise<Agent> {
    const name = firstAgent(row, state);
    const version = versionOf(state);
    const stays = (agent: Agent) => (version === undefined && !state.config) || agent.version === version;
    if (given && (given.name !== name || stays(given))) return given;
    const known = this.versions(name).findLast(stays) ?? given;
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

/** The name of the agent that a session began with, whoever it was handed to since. */
export function firstAgent(row: Pick<SessionRow, "index">, state: State): string {
  return recall<Handoff>(state, HANDOFF)?.from ?? state.config?.agent ?? row.index.agent;
}

/** The agent of this name that `first` is, or can hand off to, however indirectly. */
export function reachable(first: Agent, name: string | undefined): Agent | undefined {
  const seen = new Set([first]);
  for (const agent of seen) {
    if (agent.name === name) return agent;
    for (const next of targetsOf(agent)) seen.add(next);
  }
  return undefined;
}
