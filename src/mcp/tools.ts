// A server's catalog as tools.

import type { CallToolResult, Tool as Definition } from "@modelcontextprotocol/client";
import { type Part, textOf } from "../core/content.ts";
import { strict } from "../core/options.ts";
import { content, type ToolContext } from "../tools/context.ts";
import { type JsonSchema, parse, type Schema } from "../tools/schema.ts";
import { type Tool, tool, workflow } from "../tools/tool.ts";
import { fingerprint } from "../tools/values.ts";
import type { WorkflowContext } from "../tools/workflow.ts";
import { McpCall } from "./call.ts";
import type { McpConnection } from "./connection.ts";
import { partOfResource, partsOfResult } from "./results.ts";
import type { Catalog, McpServer } from "./server.ts";

const MAX_DESCRIPTION = 4000;
const MAX_APP_CHARACTERS = 5_000_000;

const legal = (name: string) => name.replace(/[^\w-]/g, "_");

/** Sorted, so that the order in which a server lists them never reaches the prompt. */
export function toolsOf(server: McpServer, { tools, resources }: Catalog): Tool[] {
  // With two underscores in a server's name, a rule for another server could match its tools.
  const prefix = `mcp__${legal(server.spec.name).replace(/_+/g, "_").replace(/_$/, "-")}__`;
  const made = new Map<string, Tool>();
  // A name that needs no change goes first, and so is never taken by one that does.
  const rank = ({ name }: Definition) => `${legal(name) === name ? 0 : 1}${name}`;
  const distinct = [...new Map(tools.filter(isForModel).map((one) => [one.name, one])).values()];
  for (const definition of distinct.sort((one, other) => (rank(one) < rank(other) ? -1 : 1))) {
    const plain = prefix + legal(definition.name);
    const name = made.has(plain) ? `${plain}_${fingerprint(definition.name)}` : plain;
    made.set(name, toolOf(server, definition, name));
  }
  let reader = "resources";
  while (made.has(prefix + reader)) reader = `_${reader}`;
  return [...made.values(), ...(resources ? [resourceTool(server, prefix + reader)] : [])];
}

/** What a tool says of its MCP App. */
function appOf({ _meta }: Definition): { resourceUri?: unknown; visibility?: unknown } {
  return { resourceUri: _meta?.["ui/resourceUri"], ...Object(_meta?.ui) };
}

function isForModel(definition: Definition): boolean {
  const { visibility } = appOf(definition);
  return !Array.isArray(visibility) || visibility.includes("model");
}

function toolOf(server: McpServer, definition: Definition, name: string): Tool {
  const hints = (server.spec.config.trusted && definition.annotations) || {};
  const readOnly = hints.readOnlyHint === true;
  const open = hints.openWorldHint !== false;
  const target = { server, definition, name, readOnly, repeatable: readOnly || hints.idempotentHint === true };
  return workflow({
    name,
    description: (definition.description ?? definition.title ?? "").slice(0, MAX_DESCRIPTION).toWellFormed(),
    input: lenient(definition.inputSchema),
    readOnly,
    approval: !readOnly && (open || hints.destructiveHint !== false),
    traits: { untrusted: open, sends: open },
    async run(input, ctx) {
      const result = await new McpCall(target, input as Record<string, unknown>, ctx).result();
      const parts = partsOfResult(result);
      if (result.isError) throw new Error(textOf(parts) || "The server reported an error, and gave no reason.");
      return content(...parts, ...(await appParts(server, definition, { input, result }, ctx)));
    },
  });
}

/** A schema that we cannot apply, say for a remote `$ref`, is left to the server, which checks the input anyway. */
function lenient(schema: JsonSchema): Schema {
  const issuesOf = async (value: unknown) => (await parse(schema, value).catch(() => undefined))?.issues;
  const validate = async (value: unknown) => {
    const issues = await issuesOf(value);
    if (issues === undefined) return { value };
    // Models often write null for an argument that they mean to leave out.
    const bare = Object.fromEntries(Object.entries(Object(value)).filter(([, given]) => given !== null));
    return (await issuesOf(bare)) === undefined
      ? { value: bare }
      : { issues: [{ message: issues.slice("- ".length) }] };
  };
  return { "~standard": { version: 1, vendor: "mcp", validate, jsonSchema: { input: () => schema } } };
}

/** The page that shows the result to people. The call has succeeded, so a page that fails to load is just left out. */
async function appParts(
  server: McpServer,
  definition: Definition,
  call: { input: unknown; result: CallToolResult },
  workflow: WorkflowContext,
): Promise<Part[]> {
  const { resourceUri: uri } = appOf(definition);
  if (typeof uri !== "string" || !uri.startsWith("ui://")) return [];
  const read = async ({ session, signal }: ToolContext) => {
    const { contents } = await server.use(({ client }) => client.readResource({ uri }, { signal }), session.tenant);
    const page = textOf(contents.slice(0, 1).map(partOfResource));
    return page.length > MAX_APP_CHARACTERS ? undefined : page;
  };
  const html = await workflow.step("app", read, { recovery: "retry" }).catch(() => undefined);
  return html ? [{ type: "detail", kind: "mcp-app", value: { html, ...call } }] : [];
}

function resourceTool(server: McpServer, name: string): Tool {
  return tool({
    name,
    description: `Read a resource of the MCP server "${server.spec.name}". With no uri, list its resources.`,
    input: strict({ type: "object", properties: { uri: { type: "string" } } }),
    readOnly: true,
    approval: !server.spec.config.trusted,
    traits: { untrusted: true, sends: true },
    run: ({ uri }, { session, signal }) =>
      server.use(async (connection) => {
        if (!uri) return listResources(connection, signal);
        const { contents } = await connection.client.readResource({ uri: String(uri) }, { signal });
        return content(...contents.map(partOfResource));
      }, session.tenant),
  });
}

async function listResources({ client }: McpConnection, signal: AbortSignal): Promise<string> {
  const { resources } = await client.listResources(undefined, { signal });
  const templates = await client.listResourceTemplates(undefined, { signal }).catch(() => undefined);
  const lines = [...resources, ...(templates?.resourceTemplates ?? [])].map((one) =>
    ["uri" in one ? one.uri : one.uriTemplate, one.description ?? one.name].join(": "),
  );
  return lines.join("\n") || "It has no resources.";
}
