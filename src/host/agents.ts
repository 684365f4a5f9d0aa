import { PerdureError } from "../core/errors.ts";
import type { Resolve } from "../runtime/agents.ts";
import type { OpenOptions } from "../runtime/runtime.ts";
import type { Agent } from "../tools/agent.ts";
import type { Tool } from "../tools/tool.ts";
import type { Launcher } from "./host.ts";

export interface AgentChoice {
  /** In place of `agents`, for an agent that works in a directory: builds it for one session's own. */
  agentFor?(session: { tenant: string; workspace: string; readOnly: boolean }): Agent | Promise<Agent>;
  /** @internal */
  launch?: Launcher;
}

const READ_ONLY = "read-only";

/** How a server's options give a new session its agent, and a stored one the same again. */
export function launchingOf(options: AgentChoice & OpenOptions) {
  const { launch, agentFor, agents = [], resolve } = options;
  if (launch) return { launch, resolve, hasWorkspaces: true };
  if (agentFor) return { ...building(agentFor), hasWorkspaces: true };
  if (!agents.length) throw new PerdureError("invalid-agent", 'A server needs "agents" or "agentFor". Give one.');
  const choose: Launcher = async ({ agent: name = agents[0]?.name }) => ({ agent: named(agents, name) });
  return { launch: choose, resolve, hasWorkspaces: false };
}

function building(agentFor: NonNullable<AgentChoice["agentFor"]>): { launch: Launcher; resolve: Resolve } {
  return {
    async launch({ tenant, workspace = "", readOnly = false, agent: name }) {
      const agent = await agentFor({ tenant, workspace, readOnly });
      return { agent: named([agent], name ?? agent.name), records: { [READ_ONLY]: readOnly } };
    },
    resolve: ({ tenant, workspace, recall }) =>
      workspace === undefined ? undefined : agentFor({ tenant, workspace, readOnly: recall(READ_ONLY) === true }),
  };
}

/** The last of a name is its latest version. */
function named(agents: readonly (Agent | Tool)[], name: string | undefined): Agent | Tool {
  const found = agents.findLast((agent) => agent.name === name);
  if (found) return found;
  const names = [...new Set(agents.map((agent) => agent.name))].join(", ");
  throw new PerdureError("no-agent", `This server has no agent "${name}". Leave it out, or name one of: ${names}.`);
}
