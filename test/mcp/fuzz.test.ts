import fc from "fast-check";
import { expect, test } from "vitest";
import { textOf } from "../../src/core/content.ts";
import { elicit } from "../../src/mcp/questions.ts";
import { partsOfResult } from "../../src/mcp/results.ts";
import { McpServer } from "../../src/mcp/server.ts";
import { toolsOf } from "../../src/mcp/tools.ts";
import type { WorkflowContext } from "../../src/tools/workflow.ts";

const runs = { seed: 1, numRuns: Number(process.env.FUZZ_RUNS ?? 200) };
const timeout = 240_000 + runs.numRuns * 20;
const names = fc.string({
  unit: fc.constantFrom(..."a_-./ é😀", "resources", "__proto__"),
  minLength: 1,
  maxLength: 4,
});

test("every tool of a server gets a legal name of its own, whatever the order of its list", { timeout }, () => {
  const property = fc.property(names, fc.uniqueArray(names, { maxLength: 8 }), (name, listed) => {
    const server = new McpServer({ name, config: {}, home: "/" });
    const named = (order: string[]) => {
      const tools = order.map((name) => ({ name, description: name, inputSchema: { type: "object" as const } }));
      return toolsOf(server, { tools, prompts: [], resources: true }).map((one) => [one.name, one.description]);
    };
    const made = named(listed);
    expect(new Set(made.map(([name]) => name)).size).toBe(listed.length + 1);
    for (const [name] of made) expect(name).toMatch(/^mcp__(?:[a-z-]|_(?!_))+__[\w-]+$/);
    expect(named(listed.toReversed())).toEqual(made);
  });
  fc.assert(property, runs);
});

test("no text of a result is lost beside its structured content", { timeout }, () => {
  const property = fc.property(
    fc.jsonValue({ maxDepth: 2 }),
    fc.oneof(fc.string(), fc.json()),
    (structuredContent, text) => {
      const parts = partsOfResult({ content: [{ type: "text", text }], structuredContent });
      const shown = textOf(parts);
      expect(
        parts.length === 2 || shown.includes(JSON.stringify(text)) || shown === JSON.stringify(JSON.parse(text)),
      ).toBe(true);
    },
  );
  fc.assert(property, runs);
});

test("a server is sent only an answer that fits its form", { timeout }, async () => {
  const types = fc.constantFrom(...(["string", "number", "boolean"] as const));
  const answers = fc.oneof(
    fc.string(),
    fc.json(),
    fc.jsonValue(),
    fc.constantFrom("Yes", " n ", "2", "1e999", '{"a":1}', '{"a":"x","b":true}'),
  );
  const property = fc.asyncProperty(
    fc.dictionary(fc.constantFrom("a", "b"), types),
    answers,
    async (fields, answer) => {
      const properties = Object.fromEntries(Object.entries(fields).map(([name, type]) => [name, { type }]));
      const requestedSchema = { type: "object" as const, properties, required: Object.keys(fields) };
      const given = [answer, "decline"];
      const ctx = { ask: async () => given.shift() } as unknown as WorkflowContext;
      const { action, content } = JSON.parse(
        JSON.stringify(await elicit("lab", { message: "", requestedSchema }, ctx)),
      );
      if (action !== "accept") return;
      for (const [name, type] of Object.entries(fields)) expect(typeof content[name]).toBe(type);
    },
  );
  await fc.assert(property, runs);
});
