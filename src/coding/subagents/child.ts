import { type Agent, agent, type Extension, type Tool } from "../../index.ts";
import { canLook, READER } from "../plan.ts";
import briefing from "./briefing.md";
import type { Role } from "./files.ts";

const READING = "You can only read: no file can be changed, and commands have no network.";

/** Extensions that are about one child. Its own children are bound by their masks, and not told their words. */
const personal = new WeakSet<Extension>();

/** Its parent's instructions, and those of its tools that the role may use. With all, the two share a cached prefix. */
export function childOf(parent: Agent, role: Role): Agent {
  const shared = (parent.extensions ?? []).filter((extension) => !personal.has(extension));
  return agent({
    ...parent,
    name: role.name,
    model: role.model,
    tools: parent.tools.filter((tool) => !refusalOf(role, tool) && (!role.readOnly || canLook(tool))),
    output: undefined,
    handoffs: undefined,
    // Those on calls bind a child anyway, and those on a turn are about the user's words and the answer to them.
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
const isAmong = (names: string[], tool: string) =>
  names.some((name) => `${tool.toLowerCase()}__`.startsWith(`${name.replace(/__\*$/, "")}__`));

function refusalOf({ name, tools, without }: Role, tool: Tool): string | undefined {
  if (tool.hidden) return undefined;
  if (without && isAmong(without, tool.name)) return `The agent "${name}" may not call ${tool.name}.`;
  if (!tools || isAmong(tools, tool.name)) return undefined;
  return `The agent "${name}" may call only these: ${tools.join(", ") || "none"}.`;
}

function roleExtension(role: Role): Extension {
  const { instructions, readOnly } = role;
  const text = [briefing.trim(), readOnly && READING, instructions].filter(Boolean).join("\n\n");
  const extension: Extension = {
    async notes(ctx) {
      if (readOnly && !ctx.recall(READER)) await ctx.remember(READER, true);
      return [{ topic: "subagent", text }];
    },
    mask: (tool) => refusalOf(role, tool),
  };
  personal.add(extension);
  return extension;
}
