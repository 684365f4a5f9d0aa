// A session in ATIF, the Agent Trajectory Interchange Format that Harbor reads.

import { dataOf, fullTextOf, type Part, text, textOf } from "../core/content.ts";
import { callId, type Event } from "../core/events.ts";
import type { Usage } from "../core/usage.ts";
import { type CallItem, exitCodeOf, type Item, isAction } from "./items.ts";
import { Transcript } from "./transcript.ts";

/** What `config.changed` holds. */
interface LoggedSetup {
  instructions?: string;
  tools?: { name: string; description: string; input: unknown }[];
  options?: { effort?: string };
}

/** A step, with its calls still as items, since their results come later in the log. */
interface Step {
  source: "system" | "user" | "agent";
  timestamp: string;
  message: string;
  calls: CallItem[];
  [field: string]: unknown;
}

export interface TrajectorySource {
  /** Perdure's own. */
  version: string;
  /** Undefined for a subagent's session that has been deleted. */
  events(session: string): Promise<AsyncIterable<Event> | undefined>;
}

/** The trajectory of a session, with its subagents' embedded. Undefined if it is gone, or nothing has happened in it. */
export async function trajectoryOf(
  name: string,
  source: TrajectorySource,
  above: string[] = [],
): Promise<object | undefined> {
  const steps = new Steps();
  for await (const event of (await source.events(name)) ?? []) steps.take(event);
  if (steps.all.length === 0) return undefined;

  const subagents = new Map<string, object>();
  for (const child of new Set(steps.all.flatMap(({ calls }) => calls.flatMap((call) => steps.childrenOf(call))))) {
    // An imported log can name any session as its child.
    const trajectory = above.includes(child) ? undefined : await trajectoryOf(child, source, [...above, name]);
    if (trajectory) subagents.set(child, trajectory);
  }
  const { config, usage } = steps.transcript.state;
  return {
    schema_version: "ATIF-v1.7",
    session_id: name,
    trajectory_id: name,
    agent: {
      name: "perdure",
      version: source.version,
      model_name: config?.model,
      tool_definitions: steps.setup.tools?.map(({ name, description, input: parameters }) => ({
        type: "function",
        function: { name, description, parameters },
      })),
      extra: config && { agent: config.agent, agent_version: config.version },
    },
    steps: steps.all.map(({ calls, ...step }, index) => ({
      step_id: index + 1,
      ...step,
      ...(calls.length > 0 && {
        tool_calls: calls.map(toolCall),
        observation: {
          results: calls.map((call) =>
            result(
              call,
              steps.childrenOf(call).filter((child) => subagents.has(child)),
            ),
          ),
        },
      }),
    })),
    final_metrics: {
      total_prompt_tokens: usage.inputTokens,
      total_completion_tokens: usage.outputTokens,
      total_cached_tokens: usage.cachedTokens,
      total_cost_usd: usage.cost,
      total_steps: steps.all.length,
    },
    subagent_trajectories: subagents.size > 0 ? [...subagents.values()] : undefined,
  };
}

/** Groups one session's transcript into steps. */
class Steps {
  readonly all: Step[] = [];
  readonly transcript = new Transcript();
  setup: LoggedSetup = {};
  /** The latest model reply. */
  #reply: Step | undefined;
  /** The calls that start a subagent for another call, by that call's id. */
  readonly #spawns = new Map<string, CallItem[]>();

  take(event: Event): void {
    if (event.type === "session.forked") for (const step of this.all) step.is_copied_context = true;
    if (event.type === "config.changed" && event.content) this.#configure(event);
    if (event.type === "model.replied") this.#addReply(event);
    for (const update of this.transcript.take(event)) {
      if (update.type === "item.completed") this.#addItem(update.item, event);
    }
    const call = event.type === "call.requested" && this.transcript.calls.get(callId(event.seq));
    if (call) this.#addCall(call, event);
  }

  childrenOf(call: CallItem): string[] {
    return [call, ...(this.#spawns.get(call.id) ?? [])].flatMap(({ child }) => child?.session ?? []);
  }

  #add(source: Step["source"], { time }: Event, message: string, fields: object = {}): Step {
    const step = { timestamp: new Date(time).toISOString(), source, message, calls: [], ...fields };
    this.all.push(step);
    return step;
  }

  #configure(event: Event): void {
    const { instructions } = this.setup;
    this.setup = Object(dataOf(event.content));
    if (this.setup.instructions && this.setup.instructions !== instructions)
      this.#add("system", event, this.setup.instructions);
  }

  #addReply(event: Event<"model.replied">): void {
    const { config, request } = this.transcript.state;
    this.#reply = this.#add("agent", event, "", {
      model_name: config?.model,
      reasoning_effort: this.setup.options?.effort,
      llm_call_count: 1,
      metrics: event.data.interrupted ? undefined : metrics(event.data.usage),
      extra: request?.purpose === "compaction" ? { purpose: "compaction" } : undefined,
    });
  }

  #addItem(item: Item, event: Event): void {
    const reply = event.type === "model.replied" ? this.#reply : undefined;
    switch (item.kind) {
      case "message":
        if (!item.order) this.#add("user", event, contentOf(item.parts));
        return;
      case "reasoning":
        if (reply) reply.reasoning_content = item.text;
        return;
      case "reply":
        // With no reply of the model's, it is what a guardrail made of the answer.
        if (reply) reply.message = item.text;
        else this.#add("agent", event, item.text, { llm_call_count: 0 });
        return;
      case "note":
        return void this.#add("system", event, item.text);
      case "notice": {
        const isSummary = item.code === "compacted";
        return void this.#add("system", event, item.text, {
          observation: isSummary ? { results: [{ content: textOf(event.content) }] } : undefined,
          extra: {
            notice: item.code,
            context_management: isSummary ? { type: "compaction", boundary: "replace" } : undefined,
          },
        });
      }
    }
  }

  /** A call that a program made, such as a workflow's, is a step of its own with no model behind it. */
  #addCall(call: CallItem, event: Event): void {
    if (call.callKind === "spawn" && call.parent) {
      this.#spawns.set(call.parent, [...(this.#spawns.get(call.parent) ?? []), call]);
    } else if (call.draft && this.#reply) this.#reply.calls.push(call);
    else if (isAction(call)) this.#add("agent", event, "", { llm_call_count: 0 }).calls.push(call);
  }
}

const metrics = ({ inputTokens, outputTokens, cachedTokens, cost }: Usage) => ({
  prompt_tokens: inputTokens,
  completion_tokens: outputTokens,
  cached_tokens: cachedTokens,
  cost_usd: cost,
});

function toolCall({ id, tool, input, parent }: CallItem) {
  const isObject = typeof input === "object" && input !== null && !Array.isArray(input);
  return {
    tool_call_id: id,
    function_name: tool,
    arguments: isObject ? input : { input },
    extra: parent ? { parent } : undefined,
  };
}

const result = (call: CallItem, subagents: string[]) => ({
  source_call_id: call.id,
  content: contentOf(call.result),
  subagent_trajectory_ref:
    subagents.length > 0 ? subagents.map((id) => ({ trajectory_id: id, session_id: id })) : undefined,
  extra: { status: call.status, exit_code: exitCodeOf(call) },
});

/** ATIF refers to a picture by its path, and an export is one file. */
function contentOf(parts: Part[]): string {
  const leftOut = (part: Part) =>
    part.type === "image" || (part.type === "file" && part.text === undefined)
      ? text(`[${part.mediaType}, left out]`)
      : part;
  return fullTextOf(parts.map(leftOut));
}
