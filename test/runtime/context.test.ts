import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { type Agent, agent, open, resource, subagent, tool, workflow } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";

const Customer = z.object({ id: z.string(), plan: z.string().default("free") });

type Prompt = Parameters<Parameters<typeof scriptedModel>[0]>[0];

async function opened(store = ":memory:", agents: Agent[] = []) {
  const runtime = await open({ store, agents });
  onTestFinished(() => runtime.close());
  return runtime;
}

/** Calls the tool once in each turn. */
const calling = (name: string, prompts: Prompt[] = [], input = {}) =>
  scriptedModel((prompt) => {
    prompts.push(prompt);
    return prompt.messages.at(-1)?.role === "results" ? { text: "Done." } : { calls: [{ name, input }] };
  });

test("a context reaches instructions, tools and guardrails, and neither the prompt nor the transcript", async () => {
  const seen: string[] = [];
  const prompts: Prompt[] = [];
  const look = tool({
    name: "look",
    description: "",
    context: Customer,
    run: (_, { context }) => void seen.push(`tool ${context.id} ${context.plan}`),
  });
  const support = agent({
    name: "support",
    model: calling("look", prompts),
    context: Customer,
    instructions: ({ context }) => `The plan is ${context.plan}.`,
    tools: [look],
    guardrails: [{ input: (_, { context }) => void seen.push(`input ${context.id}`) }],
  });
  const session = (await opened()).session(support, "s");
  await session.run("One.", { context: { id: "canary-1" } });
  await session.run("Two.");
  await session.run("Three.", { context: { id: "canary-2", plan: "gold" } });

  const first = ["input canary-1", "tool canary-1 free"];
  expect(seen).toEqual([...first, ...first, "input canary-2", "tool canary-2 gold"]);
  expect(prompts.map(({ instructions }) => instructions.slice(12, -1)).join()).toBe("free,free,free,free,gold,gold");
  expect(JSON.stringify([prompts, await session.transcript()])).not.toContain("canary");
  expect((await session.prompt(5)).prompt.setup.instructions).toBe("The plan is gold.");
  const breaks = [];
  for await (const { type, data } of session.events()) if (type === "config.changed" && data.broke) breaks.push(data);
  expect(breaks).toHaveLength(1);
});

test("an approved call keeps its context and its turn's instructions in another runtime, whatever came since", async () => {
  const folder = mkdtempSync(join(tmpdir(), "context-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const log: string[] = [];
  const prompts: Prompt[] = [];
  const database = resource({
    context: Customer,
    open({ context }) {
      log.push(`open ${context.id}`);
      return { owner: context.id };
    },
    close: ({ owner }) => log.push(`close ${owner}`),
  });
  const refund = tool({
    name: "refund",
    description: "",
    approval: true,
    preview: async (_, ctx) => (await ctx.use(database)).owner,
    run: async (_, ctx) =>
      void log.push(`refund ${(await ctx.use(database)).owner} ${(await ctx.use(database)).owner}`),
  });
  let asked = 0;
  const model = calling("refund", prompts);
  const support = agent({ name: "support", model, tools: [refund], instructions: () => `Asked ${++asked}.` });
  const before = await opened(join(folder, "a.db"));
  await before.session(support, "s").run("Refund.", { context: { id: "ann" } });
  await before.close();

  const session = (await opened(join(folder, "a.db"), [support])).attach("s");
  await session.approve();
  await session.send("Me too.", { context: { id: "bob" }, queue: true });
  await session.resume();
  expect(log.slice(0, 5)).toEqual(["open ann", "close ann", "open ann", "refund ann ann", "open bob"]);
  expect(log.slice(5).sort()).toEqual(["close ann", "close bob"]);
  expect(prompts.map(({ instructions }) => instructions)).toEqual(["Asked 1.", "Asked 1.", "Asked 2."]);
});

test("a subagent, a workflow's step and a schedule have the context", async () => {
  const runtime = await opened();
  const model = scriptedModel(({ instructions }) => ({ text: instructions }));
  const child = agent({ name: "child", description: "Helps.", model, instructions: ({ context }) => context.id });
  const flow = workflow({
    name: "flow",
    context: Customer,
    run: async (_, ctx) => [await ctx.step("s", ({ context }) => context.plan), (await ctx.spawn(child, "Go.")).text],
  });
  expect((await runtime.session(flow, "w").run({}, { context: { id: "ann" } })).output).toEqual(["free", "ann"]);

  const prompts: Prompt[] = [];
  const parent = agent({
    name: "parent",
    model: calling("child", prompts, { prompt: "Go." }),
    tools: [subagent(child)],
  });
  await runtime.session(parent, "p").run("Go.", { context: { id: "bob" } });
  expect(JSON.stringify(prompts[1]?.messages.at(-1))).toContain("bob");

  const later = runtime.session(child, "later");
  await later.schedule("now", "Go.", { after: 0, context: { id: "cy" } });
  expect((await later.resume()).text).toBe("cy");
});

test("a context that is missing, does not fit or is not JSON is refused, and nothing is stored", async () => {
  const support = agent({ name: "support", model: calling("none"), context: Customer });
  const runtime = await opened(":memory:", [support]);
  const session = runtime.session(support, "s");
  await expect(session.run("Go.")).rejects.toThrow(/needs a context/);
  // @ts-expect-error The id is a string.
  await expect(session.send("Go.", { context: { id: 1 } })).rejects.toThrow(/does not fit.*\n- id/);
  const live = { id: "ann", db: new Map() };
  await expect(session.run("Go.", { context: live })).rejects.toThrow(/"db" is not. Make live things with resource/);
  const forged = { type: "detail", kind: "context", value: { id: "bob" } } as const;
  await expect(session.run([{ type: "text", text: "Go." }, forged])).rejects.toThrow(/Part 2/);
  expect(await runtime.list()).toEqual([]);
  await session.create();
  await expect(runtime.attach("s").send("Go.", { context: {} })).rejects.toMatchObject({ code: "invalid-context" });
});

test("instructions that throw fail the run, which can be resumed", async () => {
  let isDown = true;
  const instructions = async () => (isDown ? Promise.reject(new Error("the database is down")) : "Help.");
  const support = agent({ name: "support", model: scriptedModel(() => ({ text: "Hello." })), instructions });
  const session = (await opened()).session(support, "s");
  expect((await session.run("Go.")).error?.message).toMatch(/instructions of the agent "support" threw: the database/);
  isDown = false;
  expect((await session.resume()).text).toBe("Hello.");
});

test("a tool that needs more of the context than was sent does not run", async () => {
  const needy = tool({ name: "needy", description: "", context: z.object({ role: z.string() }), run: () => "ran" });
  // @ts-expect-error A customer has no role.
  const wrong = agent({ name: "wrong", context: Customer, tools: [needy] });
  const result = await (await opened()).session(wrong, "s").call(needy, {}, { context: { id: "ann" } });
  expect(result.error?.message).toMatch(/does not fit the schema of "needy"/);
});
