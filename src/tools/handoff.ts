import { strict } from "../core/options.ts";
import type { Agent, AgentOptions } from "./agent.ts";
import type { Tool } from "./tool.ts";

/** The record of a handoff: the agent that the session began with, and the one that has it now. */
export const HANDOFF = "handoff";
export interface Handoff {
  from: string;
  to: string;
  /** The step that asked for it. It takes effect at the next. */
  step?: number;
}

export const handoffTargets = ({ handoffs = [] }: Pick<AgentOptions, "handoffs">): readonly Agent[] =>
  typeof handoffs === "function" ? handoffs() : handoffs;

export const isHandoffTool = (tool: Tool) => tool?.name === HANDOFF && "handsOff" in tool;

/**
 * The tool that `handoffs` gives an agent. Its definition is computed lazily, so that two agents can name each other.
 */
export function handoffTool(owner: Pick<AgentOptions, "handoffs">): Tool & { handsOff: true } {
  return {
    name: HANDOFF,
    handsOff: true,
    get description() {
      const lines = handoffTargets(owner).map(
        ({ name, description }) => `- ${name}${description ? `: ${description}` : ""}`,
      );
      return ["Pass the conversation to another agent, who answers from then on.", ...lines].join("\n");
    },
    get input() {
      const names = handoffTargets(owner).map(({ name }) => name);
      return strict({ type: "object", properties: { to: { type: "string", enum: names } }, required: ["to"] });
    },
    recovery: "retry",
    async run(input, ctx) {
      const { to } = input as { to: string };
      const last = ctx.recall<Handoff>(HANDOFF);
      // If the session was since run with another agent directly, the chain of handoffs starts from that one.
      const continues = last && (last.to === ctx.agent || last.step === ctx.steps);
      await ctx.remember(HANDOFF, { from: continues ? last.from : ctx.agent, to, step: ctx.steps } satisfies Handoff);
      return `The conversation passed from ${ctx.agent} to ${to}. You are now ${to}: carry on from here.`;
    },
  };
}
