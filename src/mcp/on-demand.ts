// Two fixed tools that replace many, so that the prompt holds none of their definitions.

import { searchTools } from "../compose/code-mode/search.ts";
import { json, type Part } from "../core/content.ts";
import { strict } from "../core/options.ts";
import { Content, content } from "../tools/context.ts";
import { jsonSchemaOf } from "../tools/schema.ts";
import { settingFor, type Tool, tool, workflow } from "../tools/tool.ts";

const MAX_LISTED = { tools: 40, characters: 60_000 };
const MAX_FOUND = 8;
const MAX_NAMED = 100;

const definitionOf = ({ name, description, input }: Tool) => ({ name, description, input: jsonSchemaOf(input, name) });

export function areMany(tools: readonly Tool[]): boolean {
  return tools.length > MAX_LISTED.tools || JSON.stringify(tools.map(definitionOf)).length > MAX_LISTED.characters;
}

export const onDemand = (tools: readonly Tool[], servers: string[]): Tool[] => [
  searchTool(tools, servers),
  callTool(tools),
];

function searchTool(tools: readonly Tool[], servers: string[]): Tool {
  return tool({
    name: "mcp_search",
    description: `Find tools of the MCP servers (${servers.join(", ")}) by keywords or by name. Call one with mcp_call.`,
    input: strict({ type: "object", properties: { query: { type: "string" } }, required: ["query"] }),
    readOnly: true,
    run({ query }) {
      const found = searchTools(tools, String(query));
      const lines = found.slice(0, MAX_FOUND).map((one) => JSON.stringify(definitionOf(one)));
      const others = found.slice(MAX_FOUND, MAX_NAMED).map(({ name }) => name);
      if (others.length) lines.push(`Search by name for any of these: ${others.join(", ")}`);
      return lines.join("\n") || "No tool matches. Try other words, or an empty query.";
    },
  });
}

/** It makes a nested call under the tool's own name, so rules, approvals and hooks apply as if the tool were listed. */
function callTool(tools: readonly Tool[]): Tool {
  const byName = new Map(tools.map((one) => [one.name, withPartsInJson(one)]));
  return workflow({
    name: "mcp_call",
    description: "Call a tool that mcp_search found, with an input that fits its schema.",
    input: strict({
      type: "object",
      properties: { name: { type: "string" }, input: { type: "object", additionalProperties: true } },
      required: ["name"],
    }),
    readOnly: ({ name, input }) => settingFor(byName.get(String(name))?.readOnly, input) === true,
    async run({ name, input }, ctx) {
      const found = byName.get(String(name));
      if (!found) throw new Error(`There is no tool named "${name}". Find its exact name with mcp_search.`);
      const output = await ctx.call(found, input ?? {});
      const parts: Part[] | undefined = Object(output).mcpParts;
      return parts ? content(...parts) : output;
    },
  });
}

/** A workflow gets only the JSON or the text of a nested call, so any other result travels inside JSON. */
function withPartsInJson(inner: Tool): Tool {
  return {
    ...inner,
    async run(input, ctx) {
      const output = await inner.run(input, ctx);
      const plain = !(output instanceof Content) || output.parts.every(({ type }) => type === "text");
      return plain ? output : content(json({ mcpParts: output.parts }));
    },
  };
}
