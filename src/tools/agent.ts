import type { RequestOptions } from "../context/prompt.ts";
import { type Duration, milliseconds } from "../core/duration.ts";
import { PerdureError } from "../core/errors.ts";
import { DEFAULT_LIMITS, type Limits } from "../core/limits.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import { isLanguageModel, type LanguageModel } from "../models/ai-sdk/language-model.ts";
import { model } from "../models/index.ts";
import type { Model } from "../models/model.ts";
import { checkPermissions, type Permissions } from "../policy/permission.ts";
import { type AiSdkTool, fromAiSdk, isHosted } from "./ai-sdk.ts";
import type { SessionContext } from "./context.ts";
import type { Extension, Guardrail } from "./extension.ts";
import { handoffTool, isHandoffTool } from "./handoff.ts";
import { type AnyContext, checkSchema, jsonSchemaOf, type ParsedBy, type Schema, type Typed } from "./schema.ts";
import type { Awaitable, ContextFor, Tool } from "./tool.ts";

/** The context type for an agent's own functions. It is `any` without a schema. */
type ContextIn<C> = C extends Schema ? ParsedBy<C> : AnyContext;

type ToolFor<C> = Tool<unknown, unknown, [C] extends [Schema] ? ContextFor<C> : AnyContext>;

export interface AgentOptions<
  S extends Schema | undefined = Schema | undefined,
  C extends Schema | undefined = Schema | undefined,
> extends Omit<RequestOptions, "output"> {
  name: string;
  /** What it is for, as told to an agent that can hand off to it or call it. */
  description?: string;
  /** A session stays on the version that it began with, while the runtime has it. */
  version?: string;
  /** A model, its id, or a language model of the AI SDK. A subagent without one uses its parent's. */
  model?: Model | LanguageModel | string;
  /** Tried in order, when the model's server is down. */
  fallback?: readonly (Model | LanguageModel | string)[];
  /** The schema of the context that is sent with a message. */
  context?: C;
  /** A function is called at each turn's start, and when a message with a context joins the turn. */
  instructions?: string | ((ctx: SessionContext<ContextIn<NoInfer<C>>>) => Awaitable<string>);
  /** A list, or an object by name. The object form also accepts AI SDK tools. */
  tools?: readonly ToolFor<NoInfer<C>>[] | Record<string, ToolFor<NoInfer<C>> | AiSdkTool>;
  /** The schema of the final answer, which becomes the result's `output`. */
  output?: S;
  /** `Infinity` removes a default limit. */
  limits?: Omit<Limits, "time"> & { time?: Duration };
  permissions?: Permissions;
  guardrails?: readonly Guardrail<ContextIn<NoInfer<C>>>[];
  extensions?: readonly Extension[];
  /** Agents that this one can pass the conversation to. A function lets two agents name each other. */
  handoffs?: readonly Agent[] | (() => readonly Agent[]);
  /**
   * Names something that the agent changes, such as a workspace. A session's subagents with the same value run one at a
   * time.
   */
  exclusive?: string;
}

/** Plain data, so `agent({ ...other, model })` makes a variant. */
export interface Agent<Output = unknown, Context = AnyContext, Parsed = Context> extends AgentOptions {
  model?: Model | string;
  fallback?: readonly (Model | string)[];
  tools: readonly Tool[];
  output?: Typed<unknown, Output>;
  context?: Typed<Context, Parsed>;
}

const AGENT_OPTIONS: OptionNames<AgentOptions> = {
  name: true,
  description: true,
  version: true,
  model: true,
  fallback: true,
  context: true,
  instructions: true,
  tools: true,
  output: true,
  limits: true,
  permissions: true,
  guardrails: true,
  extensions: true,
  handoffs: true,
  exclusive: true,
  effort: true,
  maxOutputTokens: true,
  temperature: true,
  hostedTools: true,
};

const GUARDRAIL_OPTIONS: OptionNames<Guardrail> = {
  name: true,
  appliesTo: true,
  input: true,
  beforeCall: true,
  afterCall: true,
  output: true,
};

/** Defines an agent. It holds no state, so any number of sessions can share it. */
export function agent<S extends Schema | undefined = undefined, C extends Schema | undefined = undefined>(
  options: AgentOptions<S, C>,
): Agent<ParsedBy<S>, C extends Schema ? ContextFor<C> : AnyContext, ContextIn<C>>;
export function agent(options: AgentOptions): AgentOptions {
  const { name, handoffs, instructions = "" } = options ?? {};
  if (typeof name !== "string" || !name) throw new PerdureError("invalid-agent", "An agent needs a name.");
  checkOptions(options, AGENT_OPTIONS, `The agent "${name}"`, "invalid-agent");
  if (!["string", "function"].includes(typeof instructions))
    throw invalid(name, 'needs a string or a function as "instructions"');
  if (options.context !== undefined && Object(options.context) !== options.context)
    throw invalid(name, 'needs a schema as "context"');
  for (const list of ["fallback", "guardrails", "extensions"] as const) {
    if (!Array.isArray(options[list] ?? [])) throw invalid(name, `needs an array as "${list}"`);
  }
  for (const guardrail of options.guardrails ?? []) checkGuardrail(name, guardrail);
  checkSchema(options.output, `the output of the agent "${name}"`);
  const listed = toolsOf(options);
  const tools = listed.tools.filter((tool) => !isHandoffTool(tool));
  if (typeof handoffs === "function" || handoffs?.length) tools.push(handoffTool({ handoffs }));
  const names = new Set<string>();
  for (const tool of tools) {
    if (typeof tool?.run !== "function") throw invalid(name, "lists something that is not a tool. Make it with tool()");
    if (names.has(tool.name)) throw invalid(name, `has two tools named "${tool.name}". Rename one`);
    names.add(tool.name);
    // A workflow that runs on its own is wrapped in an agent of its name, and no model sees it.
    const alone = tool.recovery === "replay" && tool.name === name;
    if (!tool.hidden && !alone && !isHandoffTool(tool)) checkCallable(name, tool);
  }
  limitsOf(options);
  checkPermissions(options.permissions);
  const { model: own, fallback, ...rest } = options;
  return {
    ...rest,
    ...(own && { model: asModel(own) }),
    ...(fallback && { fallback: fallback.map(asModel) }),
    ...listed,
    tools,
  };
}

function toolsOf({ name, model, tools = [], hostedTools = [] }: AgentOptions): Pick<Agent, "tools" | "hostedTools"> {
  if (Array.isArray(tools)) {
    if (!tools.some((one) => one?.inputSchema)) return { tools };
    throw invalid(name, "lists a tool of the AI SDK, which has no name. Give them by name, as in tools: { weather }");
  }
  if (Object.prototype.toString.call(tools) !== "[object Object]" && !(Object(tools)[Symbol.toStringTag] === "Module"))
    throw invalid(name, 'needs an array or an object as "tools"');
  const named: [string, Tool | AiSdkTool][] = Object.entries(tools);
  const own = named
    .filter(([, one]) => !isHosted(one))
    .map(([key, one]) => ("run" in Object(one) ? { ...(one as Tool), name: key } : fromAiSdk(key, one as AiSdkTool)));
  const hosted = named
    .filter(([, one]) => isHosted(one))
    .map(([key, one]) => ({ id: Object(one).id, name: key, args: Object(one).args }));
  if (!hosted[0]) return { tools: own };
  if (isLanguageModel(model) || Object(model).id?.startsWith("ai-sdk/"))
    return { tools: own, hostedTools: [...hostedTools, ...hosted] };
  throw invalid(
    name,
    `has "${hosted[0].name}", a tool of an AI SDK provider. Use a model of that provider, or "hostedTools"`,
  );
}

function checkCallable(agent: string, { name, input }: Tool): void {
  const owner = `the tool "${name}"`;
  checkSchema(input, owner);
  const { type = "object" } = jsonSchemaOf(input, owner);
  if ([type].flat().includes("object")) return;
  throw invalid(agent, `lists ${owner}, whose input is not an object, as a model's arguments are. Wrap it in one`);
}

/** A misspelt hook would never run. A guardrail may keep state of its own, so only its functions are checked. */
function checkGuardrail(agent: string, guardrail: Guardrail): void {
  if (typeof guardrail !== "object" || guardrail === null) {
    throw invalid(agent, "lists a guardrail that is not an object. Give one such as { output(text) { ... } }");
  }
  if (Object.getPrototypeOf(guardrail) !== Object.prototype) return;
  const hooks = Object.fromEntries(Object.entries(guardrail).filter(([, value]) => typeof value === "function"));
  checkOptions(hooks, GUARDRAIL_OPTIONS, `A guardrail of the agent "${agent}"`, "invalid-agent");
}

const asModel = (one: Model | LanguageModel | string) => (isLanguageModel(one) ? model(one) : one);

/** The agent's limits as logged: with the defaults, and without those set to `Infinity`. */
export function limitsOf({ name, limits: given = {} }: AgentOptions): Limits {
  const limits: Record<string, number> = { ...DEFAULT_LIMITS };
  for (const [key, value] of Object.entries(given)) {
    if (!(key in DEFAULT_LIMITS || ["tokens", "cost", "time"].includes(key))) {
      throw invalid(
        name,
        `has the unknown limit "${key}". Use tokens, cost, time, ${Object.keys(DEFAULT_LIMITS).join(", ")}`,
      );
    }
    if (value === Number.POSITIVE_INFINITY) delete limits[key];
    else if (value === undefined) continue;
    else if (key === "time") limits[key] = milliseconds(value);
    else if (typeof value === "number" && value >= 0) limits[key] = value;
    else throw invalid(name, `has the limit ${key}: ${value}. Give a number of 0 or more`);
  }
  return limits;
}

const invalid = (name: string, problem: string) => new PerdureError("invalid-agent", `The agent "${name}" ${problem}.`);
