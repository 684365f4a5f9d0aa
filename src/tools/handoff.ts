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

export const targetsOf = ({ handoffs = [] }: Pick<AgentOptions, "handoffs">): readonly Agent[] =>
  typeof handoffs === "function" ? handoffs() : handoffs;

export const isHandoffTool = (tool: Tool) => tool?.name === HANDOFF && "handsOff" in tool;

/** The tool that `handoffs` gives an agent. Its definition is read late, so that two agents can name each other. */
export function handoffTool(owner: Pick<AgentOptions, "handoffs">): Tool & { handsOff: true } {
  return {
    name: HANDOFF,
    handsOff: true,
    get description() {
      const lines = targetsOf(owner).map(
        ({ name, description }) => `- ${name}${description ? `: ${description}` : ""}`,
      );
      return ["Pass the conversation to another agent, who answers from then on.", ...lines].join("\n");
    },
    get input() {
      const names = targetsOf(owner).map(({ name }) => name);
      return strict({ type: "object", properties: { to: { type: "string", enum: names } }, required: ["to"] });
    },
    recovery: "retry",
    async run(input, ctx) {
      const { to } = input as { to: string };
      const last = ctx.recall<Handoff>(HANDOFF);
      // A session that was since given to another agent outright starts afresh from that one.
      const stands = last && (last.to === ctx.agent || last.step === ctx.steps);
      await ctx.remember(HANDOFF, { from: stands ? last.from : ctx.agent, to, step: ctx.steps } satisfies Handoff);
      return `The conversation passed from ${ctx.agent} to ${to}. You are now ${to}: carry on from here.`;
    },
  };
}
