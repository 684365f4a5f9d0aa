import { cut } from "../context/render.ts";
import { PerdureError } from "../core/errors.ts";
import { strict } from "../core/options.ts";
import type { Result } from "../core/result.ts";
import type { Agent } from "../tools/agent.ts";
import { type Tool, workflow } from "../tools/tool.ts";
import type { SpawnOptions } from "../tools/workflow.ts";

/** In characters. A subagent exists to keep its work out of its parent's prompt. */
const MAX_ANSWER = 16_000;

const NO_POLLING = "You will be told when it ends, so do not ask. Go on with other work, or say so and end your reply.";

export interface SubagentOptions extends SpawnOptions {
  /** The agent's name by default. */
  name?: string;
  /** The agent's description by default. */
  description?: string;
  /** Its calls run concurrently. True by default if all of the agent's tools are read-only. */
  readOnly?: boolean;
  /** Its calls return at once, and the parent gets each child's result later. */
  background?: boolean;
}

/** Turns an agent into a tool. Each call runs it in a child session, and returns its `output`, or else its answer. */
export function subagent<Output>(
  agent: Agent<Output>,
  { name, description, readOnly, background, ...spawn }: SubagentOptions = {},
): Tool<{ prompt: string }, unknown extends Output ? string : Output> {
  if (typeof agent?.name !== "string" || !Array.isArray(agent.tools)) {
    throw new PerdureError("invalid-agent", "subagent takes an agent. Make one with agent().");
  }
  const made: Tool = workflow({
    name: name ?? agent.name.replace(/[^\w-]+/g, "_"),
    description: description ?? agent.description ?? `Give a task to the agent "${agent.name}".`,
    input: strict({ type: "object", properties: { prompt: PROMPT }, required: ["prompt"] }),
    readOnly: readOnly ?? (!agent.handoffs && agent.tools.every((tool) => tool.readOnly === true)),
    async run({ prompt }, ctx) {
      if (background) ctx.detach(`Started in the background as ${ctx.callId}. ${NO_POLLING}`);
      return answerOf(await ctx.spawn(agent, String(prompt), spawn));
    },
  });
  return made as ReturnType<typeof subagent<Output>>;
}

/** The schema of a subagent's task. */
const PROMPT = { type: "string", minLength: 1, description: "The whole task: it sees nothing else" };

/** The result for the parent's model. Throws unless the child completed. */
function answerOf({ session, status, text, output, error }: Result): unknown {
  const message = cut(text, MAX_ANSWER);
  if (status === "completed") return output ?? (message || "The subagent ended with no answer.");
  const cause = error?.message ?? "It timed out or was interrupted.";
  const last = message && `\nIts last words: ${message}`;
  throw new PerdureError("subagent-stopped", `The subagent ${session} did not finish. ${cause}${last}`);
}
