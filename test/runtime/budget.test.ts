import { once } from "node:events";
import { describe, expect, onTestFinished, test } from "vitest";
import { quotasIn, spending } from "../../src/host/quotas.ts";
import {
  type AgentOptions,
  agent,
  type Clock,
  type Model,
  ModelError,
  type OpenOptions,
  open,
  type Prompt,
  subagent,
  tool,
  workflow,
} from "../../src/index.ts";
import { scriptedModel, virtualClock } from "../../src/testing/index.ts";
import { until, World } from "../support/world.ts";

type Script = Parameters<typeof scriptedModel>[0];

const note = tool({ name: "note", description: "", readOnly: true, run: () => "ok" });
const forever: Script = ({ step }) => ({ calls: [{ name: "note", input: { step } }] });

/** A model that writes as much as it is allowed to, up to `most`, and keeps the provider's own bill. */
function billing(script: Script, { most = Number.POSITIVE_INFINITY, id = "test/model", output = 100 } = {}) {
  const bill = { tokens: 0, cost: 0, prompts: [] as Prompt[] };
  const scripted = scriptedModel(script);
  const model: Model = {
    id,
    price: { input: 10, output },
    window: () => 200_000,
    async reply(prompt, context) {
      const inputTokens = Math.ceil(JSON.stringify([prompt.setup.tools, prompt.messages]).length / 4);
      const outputTokens = Math.min(most, prompt.setup.options.maxOutputTokens ?? 100_000);
      bill.prompts.push(prompt);
      bill.tokens += inputTokens + outputTokens;
      bill.cost += (inputTokens * 10 + outputTokens * output) / 1e6;
      return { ...(await scripted.reply(prompt, context)), usage: { inputTokens, cachedTokens: 0, outputTokens } };
    },
  };
  return { model, bill };
}

async function opened(options: Partial<OpenOptions> = {}) {
  const runtime = await open({ store: ":memory:", ...options });
  onTestFinished(() => runtime.close({ grace: 0 }));
  return runtime;
}

function storeFile(): string {
  const world = new World();
  onTestFinished(() => world.close());
  return world.path("store.db");
}

const worker = (options: Partial<AgentOptions>) => agent({ name: "worker", tools: [note], ...options });

describe.each([
  ["cost", 0.5],
  ["tokens", 6000],
] as const)("a limit on %s", (name, limit) => {
  const limits = { [name]: limit };

  test("lowers the last request's output limit, which the log can rebuild", async () => {
    const { model, bill } = billing(forever, { most: 1500 });
    const session = (await opened()).session(worker({ model, limits }), "s");
    expect((await session.run("Go.")).error?.code).toBe(`limit-${name}`);
    expect(bill[name]).toBeLessThanOrEqual(limit);
    expect(bill[name]).toBeGreaterThan(limit * 0.9);
    expect(bill.prompts.at(-1)?.setup.options.maxOutputTokens).toBeLessThan(1500);
    expect((await session.prompt(bill.prompts.length)).prompt.setup).toEqual(bill.prompts.at(-1)?.setup);
  });

  test("keeps a request that cannot fit from being sent", async () => {
    const { model, bill } = billing(forever);
    const result = await (await opened()).session(worker({ model, limits }), "s").run("word ".repeat(60_000));
    expect([result.status, bill.prompts]).toEqual(["limit", []]);
  });

  test("holds over a tree of subagents that run at once, with budgets of their own or not", async () => {
    const { model, bill } = billing(forever, { most: 300 });
    const leaf = worker({ model });
    const calls = Array(3).fill({ name: "worker", input: { prompt: "Go." } });
    const middle = agent({ name: "middle", tools: [subagent(leaf)], model: scriptedModel(() => ({ calls })) });
    const fan = workflow({
      name: "fan",
      run: (_, ctx) =>
        Promise.all(
          [0, 1, 2, 3, 4, 5].map((n) =>
            ctx.spawn(n % 2 ? middle : leaf, "Go.", n % 3 ? {} : { limits: { [name]: limit / 5 } }),
          ),
        ),
    });
    await (await opened()).session(agent({ name: "top", tools: [fan], limits }), "s").call(fan, {});
    expect(bill[name]).toBeLessThanOrEqual(limit);
    expect(bill[name]).toBeGreaterThan(limit / 2);
  });

  test("holds for a tenant's sessions in two runtimes", async () => {
    const { model, bill } = billing(forever, { most: 400 });
    const store = storeFile();
    const runtimes = [await opened({ store, extensions: [spending] })];
    await quotasIn(runtimes[0].store.documents).set("acme", { [`${name}PerDay`]: limit });
    runtimes.push(await opened({ store, extensions: [spending] }));
    const runs = [0, 1, 2, 3].map((n) =>
      runtimes[n % 2].session(worker({ model }), `s${n}`, { tenant: "acme" }).run("Go."),
    );
    expect((await Promise.all(runs)).map(({ error }) => error?.code)).toEqual(Array(4).fill("quota-spend"));
    expect(bill[name]).toBeLessThanOrEqual(limit);
    expect((await quotasIn(runtimes[1].store.documents).ledger.spent("acme"))[name]).toBeCloseTo(bill[name]);
  });
});

test("twenty subagents that fit the limit together all finish", async () => {
  const { model } = billing(() => ({ text: "Done." }), { most: 50 });
  const fan = workflow({
    name: "fan",
    run: (_, ctx) => Promise.all(Array.from({ length: 20 }, () => ctx.spawn(worker({ model }), "Go."))),
  });
  const { output } = await (await opened())
    .session(agent({ name: "top", tools: [fan], limits: { cost: 0.2 } }), "s")
    .call(fan, {});
  expect(output?.map(({ status }) => status)).toEqual(Array(20).fill("completed"));
});

test("after a restart, what subagents have spent and not yet reported still counts", async () => {
  let hangs = true;
  let hanging = 0;
  const hang = tool({
    ...note,
    run: (_, { signal }) => hangs && ++hanging && new Promise((resolve) => signal.addEventListener("abort", resolve)),
  });
  const { model, bill } = billing(forever, { most: 1000 });
  const fan = workflow({
    name: "fan",
    run: (_, ctx) => Promise.all([1, 2, 3, 4].map(() => ctx.spawn(worker({ model, tools: [hang] }), "Go."))),
  });
  const top = agent({ name: "top", tools: [fan], limits: { cost: 0.5 } });
  const store = storeFile();
  const first = await opened({ store });
  const running = first
    .session(top, "s")
    .call("fan", {})
    .catch(() => {});
  await until(() => hanging === 4);
  await Promise.all([first.close({ grace: 0 }), running]);
  hangs = false;
  await (await opened({ store })).session(top, "s").resume();
  expect(bill.prompts.length).toBeGreaterThan(4);
  expect(bill.cost).toBeLessThanOrEqual(0.5);
});

test("a reply that broke off is counted, and its retry and a dearer fallback are reserved anew", async () => {
  const limits: unknown[] = [];
  const broken: Model = {
    ...billing(forever).model,
    retries: 1,
    async reply(prompt, { onDelta }) {
      limits.push(prompt.setup.options.maxOutputTokens);
      onDelta({ type: "delta", kind: "text", text: "abc".repeat(1000) });
      throw new ModelError("model-unavailable", "Cut off.", { retryable: true, retryAfter: 1 });
    },
  };
  const { model: dear, bill } = billing(forever, { id: "test/dear", output: 1000 });
  const { usage } = await (await opened())
    .session(worker({ model: broken, fallback: [dear], limits: { cost: 0.5 } }), "s")
    .run("Go.");
  expect(limits.map((limit) => Math.ceil(Number(limit) / 1000))).toEqual([5, 4]);
  expect(bill.cost).toBeGreaterThan(0.25);
  expect(usage.cost).toBeLessThanOrEqual(0.5);
});

test("a tenant's quota on cost stops a model with no price, in later sessions too", async () => {
  let requests = 0;
  const model = scriptedModel((request) => ({ ...forever(request), usage: { inputTokens: ++requests } }));
  const runtime = await opened({ extensions: [spending] });
  await quotasIn(runtime.store.documents).set("acme", { costPerDay: 5 });
  for (const name of ["one", "two"]) {
    const { error } = await runtime.session(worker({ model }), name, { tenant: "acme" }).run("Go.");
    expect(error?.message).toContain("price of scripted/model is unknown");
  }
  expect(requests).toBe(1);
});

test.each([1, -1])("a clock that jumps by %i day neither ends a turn nor extends it", async (days) => {
  let offset = 0;
  const steady = virtualClock();
  const clock: Clock = { now: () => steady.now() + offset, monotonic: steady.now, after: steady.after };
  const jump = tool({
    ...note,
    run(_, { signal }) {
      if (offset) return Promise.all([once(signal, "abort"), steady.advance("1s")]);
      offset = days * 86_400_000;
      return "ok";
    },
  });
  const { model, bill } = billing(forever);
  const { error } = await (await opened({ clock }))
    .session(worker({ model, tools: [jump], limits: { time: "1s" } }), "s")
    .run("Go.");
  expect([error?.code, bill.prompts.length]).toEqual(["limit-time", 2]);
});

test("a summary that would have to be cut short is not asked for, and the conversation stays", async () => {
  const { model, bill } = billing(() => ({ text: "word ".repeat(400) }), { most: 500 });
  const runtime = await opened({ extensions: [spending] });
  const session = runtime.session(worker({ model }), "s", { tenant: "acme" });
  for (const words of ["One.", "Two.", "Three."]) await session.run(words);
  const { documents } = runtime.store;
  await quotasIn(documents).set("acme", { tokensPerDay: 5000 });
  await session.compact();
  expect(bill.prompts).toHaveLength(3);
  await quotasIn(documents).set("acme", { tokensPerDay: 10_000 });
  await session.compact();
  expect(bill.prompts[3]?.setup.options.maxOutputTokens).toBeLessThan(10_000);
});
