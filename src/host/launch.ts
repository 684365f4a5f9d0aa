// Builds a session's agent from its flags and the settings. Everything that runs sessions uses this.

import type { RequestOptions } from "../context/prompt.ts";
import { PerdureError } from "../core/errors.ts";
import type { Status } from "../core/result.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { type AskLevel, SANDBOX_RULE_KINDS } from "../policy/permission.ts";
import { namesTool, rulesOf } from "../policy/rules.ts";
import type { SandboxMode } from "../sandbox/sandbox.ts";
import { perdureHome } from "../settings/home.ts";
import { livePermissions, liveSettings } from "../settings/live.ts";
import { loadSettings } from "../settings/load.ts";
import type { Settings } from "../settings/settings.ts";
import { settingsForTenants } from "../settings/tenants.ts";
import { type Agent, agent } from "../tools/agent.ts";
import { handoffTargets } from "../tools/handoff.ts";
import type { Tool } from "../tools/tool.ts";
import { WORKFLOW } from "./agents.ts";
import { withoutCredentials } from "./credentials.ts";
import { mcpOf, withMcp } from "./mcp-servers.ts";
import { chooseModels, providerOf } from "./models.ts";

/** The namespace of the record that holds a `Launch`. It is local, so an import drops it. */
export const LAUNCH = "launch";

const CODING_AGENT = "coding";

type Limit = number | "none";

/** The flags that a session remembers, under their own names. Paths are absolute. */
export interface Launch {
  model?: string;
  baseUrl?: string;
  fallback?: string[];
  effort?: RequestOptions["effort"];
  /** The module. Without one, the agent is the coding agent. */
  agent?: string;
  outputSchema?: Record<string, unknown>;
  cwd?: string;
  addDir?: string[];
  sandbox?: SandboxMode;
  ask?: AskLevel;
  maxSteps?: Limit;
  maxTokens?: Limit;
  maxCost?: Limit;
  maxTime?: Limit;
  /** Not a flag: the model that an imported session last used, as a last resort. */
  importedModel?: string;
}

/** What belongs to the process, and not to the session. */
export interface LaunchOptions {
  /** The store's location, which the sandbox must hide. */
  store?: string;
  /** Keeps the sandbox up between turns. */
  keepSandbox?: boolean;
  /** An editor's own servers, added to those in the settings. The settings win if names clash. */
  mcpServers?: Settings["mcpServers"];
  /** Sessions share connections to MCP servers only within one scope. */
  mcpScope?: string;
  /** Whose session it is, if not the operator's. */
  tenant?: string;
}

export interface Launched {
  agent: Agent;
  /** If the module exports a workflow, it is the agent's one tool. Start it with `session.call`. */
  workflow?: Tool;
  /** For `runtime.session`. */
  options: { workspace: string; records: { [LAUNCH]: Launch; [WORKFLOW]?: true } };
  /** The model's id. A workflow may have none. */
  model?: string;
  /** For the user to see. */
  warnings: string[];
  /** Why the model was picked, if nobody named one. */
  reason?: string;
}

/** What is known of a session that exists. */
interface ExistingSession extends Pick<Status, "session" | "agent" | "model"> {
  launch?: Launch;
}

/** What a session remembers, overridden by the flags that were given now. */
export function relaunch(existing: ExistingSession | undefined, flags: Launch): Launch {
  const { model, baseUrl, fallback, effort, agent, outputSchema, cwd, addDir, sandbox, ask } = flags;
  const { maxSteps, maxTokens, maxCost, maxTime } = flags;
  const given = { model, baseUrl, fallback, effort, agent, outputSchema, cwd, addDir, sandbox, ask };
  if (existing && !existing.launch && !agent && existing.agent !== CODING_AGENT) {
    const cause = `The session "${existing.session}" ran the agent "${existing.agent}", and was imported or made by a program`;
    throw new PerdureError("no-agent", `${cause}, so it names no module. If you trust one, give it with --agent.`);
  }
  // From an imported session, only the model's name is used. Its URL would be sent the user's key.
  const remembered: Launch = { ...(existing?.launch ?? { importedModel: existing?.model || undefined }) };
  // One provider's key must not go to the server that was given for another.
  if (model && providerOf(model) !== providerOf(remembered.model ?? existing?.model ?? model))
    delete remembered.baseUrl;
  return { ...remembered, ...defined({ ...given, maxSteps, maxTokens, maxCost, maxTime }) };
}

/** Reads the workspace's settings, starts their MCP servers, and builds the agent. It writes nothing to the store. */
export async function launchAgent(launch: Launch, host: LaunchOptions = {}): Promise<Launched> {
  const workspace = launch.cwd ?? process.cwd();
  const { settings: operators, warnings, trust } = loadSettings({ workspace });
  const settings = (host.tenant ?? DEFAULT_TENANT) === DEFAULT_TENANT ? operators : settingsForTenants(operators);
  const own = launch.agent ? await (await import("./agent-module.ts")).loadAgentModule(launch.agent) : undefined;
  const record = { ...launch, cwd: workspace, baseUrl: launch.baseUrl && withoutCredentials(launch.baseUrl) };
  if (record.baseUrl !== launch.baseUrl) {
    warnings.push(
      "The credentials in --base-url are never stored, so give it again whenever you continue this session.",
    );
  }
  if (own && (launch.sandbox || launch.addDir)) {
    warnings.push("--sandbox and --add-dir have no effect with --agent. The module decides what its tools may touch.");
  }
  const options = { workspace, records: { [LAUNCH]: record } };
  if (own && "run" in own) {
    const bare = agent({ name: own.name, tools: [own] });
    // A workflow needs no model, but the subagents that it starts may inherit one.
    const { model } = launch.model || settings.model ? await chooseModels(launch, bare, settings) : {};
    const governed = agent({ ...bare, model, ...(await policyFor(record, bare, settings)) });
    const records = { ...options.records, [WORKFLOW]: true } as const;
    return { agent: governed, workflow: own, options: { workspace, records }, warnings, model: model?.id };
  }

  const { reason, modelFor, ...models } = await chooseModels(launch, own, settings);
  // A session keeps the model that it began with, unless its module sets one.
  if (!own?.model) record.model = models.model.id;
  const overrides = { ...models, ...defined({ output: launch.outputSchema as Agent["output"] }) };
  const launched = { options, warnings, reason, model: models.model.id };
  const mcp = await mcpOf({ mcpServers: { ...host.mcpServers, ...settings.mcpServers } }, workspace, {
    scope: host.mcpScope,
  });
  if (own) {
    const equipped = withMcp({ ...own, ...overrides }, mcp, warnings);
    return { ...launched, agent: await withPolicyAndHandoffs(equipped, record, settings) };
  }

  const { codingAgent } = await import("../coding/agent.ts");
  const { addDir: addDirs, sandbox, ask } = launch;
  const place = { workspace, addDirs, sandbox, ask, settings, trust: trust.state, keepSandbox: host.keepSandbox };
  const protectedPaths = host.store?.startsWith("/") ? [host.store] : [];
  const coding = { ...place, ...overrides, protectedPaths, modelFor, limits: limitsOf(launch) };
  const coder = codingAgent(withMcp(coding, mcp, warnings));
  warnings.push(...unusedRuleWarnings(settings, coder));
  return { ...launched, agent: coder };
}

/** A misspelt tool would leave the user believing in a rule that never applies. */
function unusedRuleWarnings({ permissions = {} }: Settings, { tools }: Agent): string[] {
  const names = [...SANDBOX_RULE_KINDS, ...tools.map(({ name }) => name)];
  // A server may be down, or have too many tools to list.
  const rules = rulesOf(Object.values(permissions).flat()).filter(({ tool }) => !tool.startsWith("mcp__"));
  return rules
    .filter((rule) => !names.some((name) => namesTool(rule, name)))
    .map(({ text, tool }) => `The rule ${text} has no effect here, since the coding agent has no tool "${tool}".`);
}

/**
 * Applies the flags and settings to a custom agent and all of its handoff targets, so that a handoff cannot bypass
 * them.
 */
async function withPolicyAndHandoffs(
  first: Agent,
  launch: Launch & { cwd: string },
  settings: Settings,
): Promise<Agent> {
  // With the hidden tool among its own, any agent can finish an undo that a crash or a question cut short.
  const undo = (await import("../coding/history/undo.ts")).undoTool(perdureHome());
  const team = new Map([[first.name, first]]);
  for (const [name, own] of team) {
    const targets = handoffTargets(own);
    for (const target of targets) if (!team.has(target.name)) team.set(target.name, target);
    const handoffs = targets.length ? () => targets.map((target) => team.get(target.name) ?? target) : undefined;
    const tools = own.tools.some((tool) => tool.name === undo.name) ? own.tools : [...own.tools, undo];
    team.set(name, agent({ ...own, tools, handoffs, ...(await policyFor(launch, own, settings)) }));
  }
  return team.get(first.name) ?? first;
}

/** The limits and rules of a custom agent. Flags override the module's limits, and the rules from all sources apply. */
async function policyFor(launch: Launch & { cwd: string }, own: Agent, settings: Settings) {
  const hooking = settings.hooks && (await import("../coding/hooks.ts"));
  const hooks = hooking?.hookGuardrails(settings.hooks, launch.cwd);
  const { redactStoredKeys } = await import("../coding/results.ts");
  const live = liveSettings(settings);
  const when = launch.ask ?? own.permissions?.when;
  // A module that builds on `codingAgent` has the hooks already.
  const missing = hooks?.filter((hook) => !own.guardrails?.some(({ name }) => name === hook.name));
  return {
    guardrails: [...(missing ?? []), ...(own.guardrails ?? [])],
    limits: { ...settings.limits, ...own.limits, ...limitsOf(launch) },
    permissions: livePermissions(live, { ...own.permissions, when }),
    extensions: [
      { permit: live.permit },
      ...(hooking?.hookEvents(settings.hooks, launch.cwd) ?? []),
      ...(own.extensions ?? []),
      redactStoredKeys(perdureHome()),
    ],
  };
}

function limitsOf({ maxSteps, maxTokens, maxCost, maxTime }: Launch) {
  const amount = (limit?: Limit) => (limit === "none" ? Number.POSITIVE_INFINITY : limit);
  return defined({ steps: amount(maxSteps), tokens: amount(maxTokens), cost: amount(maxCost), time: amount(maxTime) });
}

function defined<T extends object>(values: T): Partial<T> {
  return Object.fromEntries(Object.entries(values).filter(([, value]) => value !== undefined)) as Partial<T>;
}
