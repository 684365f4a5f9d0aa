import { PerdureError } from "../core/errors.ts";
import type { Model } from "../models/model.ts";
import type { ReplayReport } from "../observe/replay.ts";
import type { AskLevel } from "../policy/permission.ts";
import { type AgentResolver, isWorkflow, type StoredSession } from "../runtime/agents.ts";
import type { OpenOptions } from "../runtime/runtime.ts";
import type { SandboxMode } from "../sandbox/sandbox.ts";
import type { SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import type { Tool } from "../tools/tool.ts";
import type { ReplayRequest } from "./console.ts";

/** All that a caller may choose for a new session. The model, the sandbox and the policy are the operator's. */
export interface CreateOptions {
  agent?: string;
  /** The name of one of the caller's workspaces. */
  workspace?: string;
  /** Asks for a sandbox that cannot write. */
  readOnly?: boolean;
}

/** How a session runs. A protocol's client may ask for any of it, but only gets what the operator allows. */
export interface SessionSetup {
  cwd?: string;
  model?: string;
  effort?: string;
  /** Unknown for a custom agent. */
  sandbox?: SandboxMode;
  ask?: AskLevel;
  outputSchema?: Record<string, unknown>;
}

/** Gives each of a host's sessions its agent, from what the session has logged. */
export interface AgentSource {
  /** Whether each session works in a directory. */
  readonly hasWorkspaces: boolean;
  /** For a new session, with the records that let `resolve` build it again. `workspace` is a real, checked path. */
  create(
    request: CreateOptions & { tenant: string; name: string },
  ): Promise<{ agent: Agent | Tool; workspace?: string; records?: Record<string, unknown> }>;
  readonly resolve?: AgentResolver;
  setupOf(session: StoredSession): Promise<SessionSetup>;
  /** Whether the agent with this name is a workflow. Undefined if only a session's own log can tell. */
  isWorkflow?(agent: string): boolean | undefined;
  /** Another model, with the same connection settings as the session's. */
  modelFor?(session: StoredSession, id: string): Model | string;
  /** Replays a session whose agent cannot be built in this process. Undefined for any other session. */
  replayInSubprocess?(row: SessionRow, request: ReplayRequest): Promise<ReplayReport | undefined>;
}

export interface AgentChoice {
  /** In place of `agents`, for an agent that works in a directory: builds it for one session's own. */
  agentFor?(session: { tenant: string; workspace: string; readOnly: boolean }): Agent | Promise<Agent>;
  /** @internal */
  source?: AgentSource;
}

/** The record that marks a session whose messages are a workflow's input. */
export const WORKFLOW = "workflow";

export const READ_ONLY = "read-only";

/** The agents that a program gave its server. */
export function agentSourceOf({ source, agentFor, agents = [], resolve }: AgentChoice & OpenOptions): AgentSource {
  if (source) return source;
  if (agentFor) {
    return {
      hasWorkspaces: true,
      setupOf,
      isWorkflow: () => false,
      async create({ tenant, workspace = "", readOnly = false, agent: name }) {
        const agent = await agentFor({ tenant, workspace, readOnly });
        return { agent: agentNamed([agent], name), records: { [READ_ONLY]: readOnly } };
      },
      resolve: ({ tenant, workspace, recall }) =>
        workspace === undefined ? undefined : agentFor({ tenant, workspace, readOnly: recall(READ_ONLY) === true }),
    };
  }
  if (!agents.length) throw new PerdureError("invalid-agent", 'A server needs "agents" or "agentFor". Give one.');
  return {
    hasWorkspaces: false,
    setupOf,
    resolve,
    isWorkflow(name) {
      const known = agents.findLast((agent) => agent.name === name);
      return known && isWorkflow(known);
    },
    async create({ agent, readOnly }) {
      if (!readOnly) return { agent: agentNamed(agents, agent) };
      throw new PerdureError(
        "forbidden",
        "The operator has fixed this server's agents, so none can be made read-only. Leave that out.",
      );
    },
  };
}

async function setupOf({ workspace, model, recall }: StoredSession): Promise<SessionSetup> {
  return { cwd: workspace, model, sandbox: recall(READ_ONLY) ? "read-only" : undefined };
}

/** The agent with this name, or the first. Of several with one name, the last is the latest version. */
export function agentNamed<T extends Agent | Tool>(agents: readonly T[], name = agents[0]?.name): T {
  const found = agents.findLast((agent) => agent.name === name);
  if (found) return found;
  const names = [...new Set(agents.map((agent) => agent.name))].join(", ");
  throw new PerdureError("no-agent", `This server has no agent "${name}". Leave it out, or name one of: ${names}.`);
}

/** The fields of `wanted` that differ from `setup`. */
export function changesTo(setup: SessionSetup, wanted: SessionSetup): SessionSetup {
  const differs = ([name, value]: [string, unknown]) =>
    value && JSON.stringify(value) !== JSON.stringify(setup[name as keyof SessionSetup]);
  return Object.fromEntries(Object.entries(wanted).filter(differs));
}
