import type { Permission } from "../../policy/permission.ts";
import { strictest } from "../../policy/rules.ts";
import type { SessionContext } from "../../tools/context.ts";
import { settingFor, type Tool } from "../../tools/tool.ts";
import type { ValueSource } from "./handles.ts";

/** A call that is about to be given quarantined values. */
export interface Flow {
  tool: string;
  /** With real values in place of handles, parsed by the tool's schema. */
  input: Record<string, unknown>;
  /** For each argument that holds quarantined values, where they came from. */
  sources: Record<string, ValueSource[]>;
}

/** A verdict on a flow. By default, a read-only tool is allowed, and any other needs approval. */
export type FlowPolicy = (flow: Flow, ctx: SessionContext) => Permission | undefined | Promise<Permission | undefined>;

/** Names arguments and tools only, so the planning model may read it. */
export function describeSources(sources: Flow["sources"]): string {
  const toolsOf = (from: ValueSource[]) => [...new Set(from.map(({ tool }) => tool))].join(" and ");
  return Object.entries(sources)
    .map(([name, from]) => `"${name}" comes from ${toolsOf(from)}`)
    .join(", and ");
}

/** The tool, with the policy added to its own verdict. The gateway asks at review, and again just before the start. */
export function withFlowPolicy(tool: Tool, sources: Flow["sources"], policy?: FlowPolicy): Tool {
  if (!Object.keys(sources).length) return tool;
  return {
    ...tool,
    async permit(input, ctx) {
      const flow = { tool: tool.name, input: input as Flow["input"], sources };
      const verdict = (await policy?.(flow, ctx)) ?? defaultVerdict(tool, flow);
      return strictest([verdict, await tool.permit?.(input, ctx)]);
    },
  };
}

/** The ask has no rules, so it cannot be granted for the session. */
function defaultVerdict(tool: Tool, { input, sources }: Flow): Permission {
  if (settingFor(tool.readOnly, input) && !settingFor(tool.traits, input)?.sends) return { verdict: "allow" };
  return { verdict: "ask", reason: `${tool.name} would act on untrusted content: ${describeSources(sources)}.` };
}
