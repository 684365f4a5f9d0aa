import { PROJECTION } from "../context/conversation.ts";
import type { Setup } from "../context/prompt.ts";
import { bytesOf } from "../context/size.ts";
import { dataOf, json } from "../core/content.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { type Config, draft } from "../core/events.ts";
import { tighten } from "../core/limits.ts";
import { recall } from "../core/state.ts";
import { model } from "../models/index.ts";
import type { Model } from "../models/model.ts";
import { workaroundsFor } from "../models/workarounds.ts";
import { type Agent, limitsOf } from "../tools/agent.ts";
import { HANDOFF, type Handoff } from "../tools/handoff.ts";
import { jsonSchemaOf, LOAD } from "../tools/schema.ts";
import { findHandoffTarget } from "./agents.ts";
import type { Run } from "./run.ts";

/** The agent, model and setup that were last logged. */
export interface Configuration {
  agent: Agent;
  /** A workflow on its own has none. */
  model?: Model;
  setup: Setup;
  /** The setup's size in bytes. */
  size: number;
}

const modelLists = new WeakMap<Agent, Model[]>();

/**
 * The session's model, then its fallbacks. An agent with no model inherits one, through a handoff or from its parent.
 */
export function modelsOf({ agent, first, parent }: Run): Model[] {
  const owner = agent.model ? agent : first;
  if (!owner.model) return parent ? modelsOf(parent) : [];
  const known = modelLists.get(owner);
  if (known) return known;
  const models = [owner.model, ...(owner.fallback ?? [])].map((one) => (typeof one === "string" ? model(one) : one));
  modelLists.set(owner, models);
  return models;
}

/** The agent that is to take the next step. */
export function agentFor({ first, state }: Run): Agent {
  const handoff = recall<Handoff>(state, HANDOFF);
  if (handoff?.from !== first.name) return first;
  const agent = findHandoffTarget(first, handoff.to);
  if (agent) return agent;
  throw new PerdureError(
    "no-agent",
    `The session was handed to "${handoff.to}". Add that agent to the handoffs of "${first.name}".`,
  );
}

/**
 * Calls the agent's instructions function at the start of a turn, or after a new context or a handoff. A restart in
 * mid-turn keeps the logged instructions.
 */
export async function freshInstructions({ agent, state, ctx }: Run): Promise<string | undefined> {
  if (typeof agent.instructions !== "function" || !state.turn) return undefined;
  const hasNewContext = state.pending.some(({ context, mode }) => context && mode !== "queue");
  if (state.turn.spent.steps && !hasNewContext && state.config?.agent === agent.name) return undefined;
  const refuse = (problem: string) =>
    new PerdureError("invalid-agent", `The instructions of the agent "${agent.name}" ${problem}`);
  let instructions: unknown;
  try {
    instructions = await agent.instructions(ctx);
  } catch (error) {
    throw refuse(`threw: ${messageOf(error)}`);
  }
  if (typeof instructions === "string") return instructions.toWellFormed();
  throw refuse(`gave ${instructions === null ? "null" : typeof instructions}. Return a string.`);
}

/** Logs the configuration, if it differs from the logged one. */
export async function configure(run: Run, model: Model | undefined, fresh?: string): Promise<Configuration> {
  const { agent, state, journal } = run;
  for (const { input } of agent.tools) if (input && LOAD in input) await Object(input)[LOAD]();
  // An erased setup is a string.
  const logged = state.setup ? (dataOf(await journal.content(state.setup)) as Setup | string) : undefined;
  const wanted = setupOf(agent, model, fresh ?? (typeof logged === "object" ? logged.instructions : ""));
  const kept = typeof logged === "object" && state.config?.agent === agent.name && covers(logged, wanted);
  const setup = kept ? logged : wanted;
  const sameModel = state.config?.model === (model?.id ?? "") ? state.config : undefined;
  const config: Config = {
    agent: agent.name,
    version: run.first.version,
    model: model?.id ?? "",
    server: model?.server,
    // A session keeps its projection across upgrades, to keep its cached prefix, until the prefix changes anyway.
    projection: kept && sameModel ? sameModel.projection : PROJECTION,
    workarounds: sameModel ? sameModel.workarounds : workaroundsFor(model?.id ?? ""),
    limits: tighten(limitsOf(agent), state.parent?.limits),
    policy: agent.permissions,
  };
  if (!kept || !isSame(config, state.config)) {
    const isFirst = fresh !== undefined && !state.steps;
    const broke =
      state.config && (state.config.model !== config.model ? "model" : kept || isFirst ? undefined : "setup");
    run.record(draft("config.changed", { ...config, broke }, kept ? undefined : [json(setup)]));
  }
  return { agent, model, setup, size: bytesOf(JSON.stringify(setup)) };
}

/** Compares field by field, since their order depends on what logged them. */
function isSame(config: Config, logged: Config | undefined): boolean {
  return Object.entries(config).every(
    ([name, value]) => JSON.stringify(value) === JSON.stringify(logged?.[name as keyof Config]),
  );
}

/** `computed` is used if the instructions are a function. */
export function setupOf(agent: Agent, model: Model | undefined, computed = ""): Setup {
  const instructions = typeof agent.instructions === "function" ? computed : (agent.instructions ?? "");
  const { effort, maxOutputTokens, temperature, hostedTools } = agent;
  const output = agent.output && jsonSchemaOf(agent.output, `the output of ${agent.name}`);
  const own = Object.entries({ effort, maxOutputTokens, temperature, hostedTools, output });
  const options = { ...model?.options, ...Object.fromEntries(own.filter(([, value]) => value !== undefined)) };
  const tools = agent.tools
    .filter(({ hidden }) => model && !hidden)
    .map(({ name, description = "", input }) => ({ name, description, input: jsonSchemaOf(input, name) }));
  return JSON.parse(JSON.stringify({ instructions: instructions.toWellFormed(), tools, options }));
}

/**
 * Removed or reordered tools do not justify invalidating the cached prefix. The gateway rejects calls to removed ones.
 */
function covers(logged: Setup, wanted: Setup): boolean {
  const definitions = new Set(logged.tools.map((tool) => JSON.stringify(tool)));
  const toolsKnown = wanted.tools.every((tool) => definitions.has(JSON.stringify(tool)));
  return (
    toolsKnown &&
    logged.instructions === wanted.instructions &&
    JSON.stringify(logged.options) === JSON.stringify(wanted.options)
  );
}
