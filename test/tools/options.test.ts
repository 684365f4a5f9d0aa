import { describe, expect, test } from "vitest";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { strict } from "../../src/core/options.ts";
import { agent, content, model, open, tool, workflow } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { parse } from "../../src/tools/schema.ts";

const base = { name: "refund", description: "Refund.", run: () => "paid" };
const talker = agent({ name: "talker", model: scriptedModel(() => ({ text: "Hello." })) });
/** As a program without types would pass it. */
const untyped = (value: unknown) => value as never;

async function withSession(use) {
  const runtime = await open({ store: ":memory:" });
  await use(runtime.session(talker, "s"), runtime).finally(() => runtime.close());
}

describe("an unknown option is refused with the nearest right name", () => {
  test.each([
    ["approval", () => tool(untyped({ ...base, needsApproval: true }))],
    ["readOnly", () => tool(untyped({ ...base, readonly: true }))],
    ["untrusted", () => tool(untyped({ ...base, traits: { untrused: true } }))],
    ["instructions", () => agent(untyped({ name: "a", system: "Be brief." }))],
    ["output", () => agent(untyped({ name: "a", guardrails: [{ outputs: () => {} }] }))],
    ["baseUrl", () => model("ollama/qwen", untyped({ baseURL: "http://localhost:1/v1" }))],
    ["cachedInput", () => model("ollama/qwen", untyped({ price: { input: 1, output: 1, cacheInput: 1 } }))],
    ["agents", () => open(untyped({ store: ":memory:", agent: [] }))],
    ["input", () => withSession((session) => session.approve("w1", untyped({ inputs: { amount: 5 } })))],
    ["timeZone", () => withSession((session) => session.schedule("a", "Go.", untyped({ at: "", timezone: "UTC" })))],
    ["step", () => withSession((session) => session.fork("copy", untyped({ steps: 1 })))],
    ["output", () => withSession((session) => session.resolve("w1", untyped({ outcome: "done", outputs: "paid" })))],
    ["tenant", () => withSession((_, runtime) => runtime.list(untyped({ tenants: "acme" })))],
    ["concurrency", () => withSession((_, runtime) => runtime.start(untyped({ concurency: 1 })))],
  ])("%s", async (name, make) => {
    await expect(async () => make()).rejects.toThrow(`Did you mean "${name}"?`);
  });

  test("a step with one does not run", async () => {
    let ran = false;
    const pay = workflow({
      name: "pay",
      run: (_, ctx) => ctx.step("charge", () => (ran = true), untyped({ aproval: true })),
    });
    const runtime = await open({ store: ":memory:" });
    const result = await runtime.session(pay, "s").run(untyped({}));
    await runtime.close();
    expect([ran, result.error?.message]).toEqual([false, expect.stringContaining('Did you mean "approval"?')]);
  });
});

test("an agent and a tool can be spread into a variant", () => {
  const first = agent({ ...talker, tools: [tool({ ...tool(base), approval: true })], handoffs: [talker] });
  expect(agent({ ...first, name: "second" }).tools).toHaveLength(2);
});

test("a schema whose fields a model could not see is refused, unless no model sees the tool", () => {
  const old = z3.object({ town: z3.string() });
  expect(() => tool({ ...base, input: old })).toThrow("no JSON form");
  expect(() => agent({ name: "a", output: old })).toThrow("no JSON form");
  expect(() => tool({ ...base, input: { town: z.string() } })).toThrow("z.object");
  expect(() => tool({ ...base, input: { town: "string" } })).toThrow("not JSON Schema");
  expect(() => agent({ name: "a", tools: [tool({ ...base, input: z.string() })] })).toThrow("not an object");
  expect(tool({ ...base, input: old, hidden: true }).input).toBe(old);
});

test("an unknown or malformed part is refused before anything is stored", async () => {
  const runtime = await open({ store: ":memory:" });
  const send = (part: object) => runtime.session(talker, "s").send(untyped([{ type: "text", text: "See." }, part]));
  await expect(send({ type: "image_url", url: "a.png" })).rejects.toThrow(
    'Part 2 of the message has the unknown type "image_url"',
  );
  await expect(send({ type: "image", mediaType: "image/png", data: "https://example.com/a.png" })).rejects.toThrow(
    "base64",
  );
  expect(await runtime.list()).toEqual([]);
  await runtime.close();
  expect(() => content(untyped({ type: "video" }))).toThrow("Part 1 of the result");
});

test("a built-in tool's schema refuses an unknown argument at any depth", async () => {
  const item = { type: "object", properties: { text: { type: "string" } } };
  const schema = strict({ type: "object", properties: { items: { type: "array", items: item } } });
  expect(await parse(schema, { items: [{ test: "a" }] })).toEqual({
    issues: '- items.0: There is no argument "test". Did you mean "text"?',
  });
});
