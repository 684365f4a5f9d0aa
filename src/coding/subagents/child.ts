import { type Agent, agent, type Extension, type Tool } from "../../index.ts";
import { isUsableReadOnly, READ_ONLY_RECORD } from "../plan.ts";
import briefing from "./briefing.md";
import type { Role } from "./roles.ts";

const READ_ONLY_NOTE = "You can only read: no file can be changed, and commands have no network.";

/** Each child's role extension. Its own children are bound by its mask, but do not get its notes. */
const roleExtensions = new WeakSet<Extension>();

/** A subagent has its parent's instructions, and the tools that its role allows. With all, they share a cache. */
export function childOf(parent: Agent, role: Role): Agent {
  const shared = (parent.extensions ?? []).filter((extension) => !roleExtensions.has(extension));
  return agent({
    ...parent,
    name: role.name,
    model: role.model,
    tools: parent.tools.filter((tool) => !refusalOf(role, tool) && (!role.readOnly || isUsableReadOnly(tool))),
    output: undefined,
    handoffs: undefined,
    // The parent's call guardrails apply anyway, and its input and output guardrails are for the user's messages.
    guardrails: [],
    exclusive: role.readOnly ? undefined : parent.exclusive,
    extensions: [roleExtension(role), ...shared.map(withoutInherited)],
  });
}

/** The parent's extension already sees each of the child's calls, which must not be shaped or counted twice. */
const withoutInherited = (extension: Extension): Extension => ({
  notes: extension.notes?.bind(extension),
  mask: extension.mask?.bind(extension),
  permit: extension.permit?.bind(extension),
  limit: extension.limit?.bind(extension),
  budget: extension.budget,
  rest: extension.rest?.bind(extension),
});

/** An MCP server's name stands for all of its tools. */
const matchesToolName = (names: string[], tool: string) =>
  names.some((name) => `${tool.toLowerCase()}__`.startsWith(`${name.replace(/__\*$/, "")}__`));

function refusalOf({ name, tools, without }: Role, tool: Tool): string | undefined {
  if (tool.hidden) return undefined;
  if (without && matchesToolName(without, tool.name)) return `The agent "${name}" may not call ${tool.name}.`;
  if (!tools || matchesToolName(tools, tool.name)) return undefined;
  return `The agent "${name}" may call only these: ${tools.join(", ") || "none"}.`;
}

function roleExtension(role: Role): Extension {
  const { instructions, readOnly } = role;
  const text = [briefing.trim(), readOnly && READ_ONLY_NOTE, instructions].filter(Boolean).join("\n\n");
  const extension: Extension = {
    async notes(ctx) {
      if (readOnly && !ctx.recall(READ_ONLY_RECORD)) await ctx.remember(READ_ONLY_RECORD, true);
      return [{ topic: "subagent", text }];
    },
    mask: (tool) => refusalOf(role, tool),
  };
  roleExtensions.add(extension);
  return extension;
}
