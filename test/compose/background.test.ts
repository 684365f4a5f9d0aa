import { expect, test, vi } from "vitest";
import { agent, open, subagent, subagentsTool, tool } from "../../src/index.ts";
import { crashTest, scriptedModel } from "../../src/testing/index.ts";
import { until } from "../support/world.ts";

const call = (name, input = {}) => ({ calls: [{ name, input }] });
const script = (...replies) => scriptedModel(({ step }) => replies[step] ?? { text: "Done." });

/** A lead whose scout looks until it is let go. `prompts` has what the lead's model was last sent. */
async function team(replies, { look = {}, lead = {} } = {}) {
  const gate = {};
  gate.promise = new Promise((resolve) => Object.assign(gate, { resolve }));
  const looking = vi.fn((_, { signal }) =>
    Promise.race([gate.promise, new Promise((_, fail) => signal.addEventListener("abort", fail))]),
  );
  const tools = [tool({ name: "look", description: "Looks.", readOnly: true, run: looking, ...look })];
  const scout = agent({ name: "scout", tools, model: script(call("look"), { text: "The finding." }) });
  const leader = agent({
    name: "lead",
    model: script(call("scout", { prompt: "Look." }), ...replies),
    tools: [subagent(scout, { background: true }), subagentsTool],
    ...lead,
  });
  const runtime = await open({ store: ":memory:", agents: [leader] });
  const session = runtime.session(leader, "s");
  const steps = (count) => until(async () => (await session.status().catch(() => ({}))).steps === count);
  const prompt = async (step) => JSON.stringify((await session.prompt(step)).prompt.messages);
  return { runtime, session, looking, release: () => gate.resolve("Seen."), steps, prompt };
}

test("the parent goes on, talks to its user meanwhile, and hears of the child's end", async () => {
  const { session, release, steps, prompt } = await team([{ text: "Waiting." }, { text: "Still waiting." }]);
  const result = session.run("Go.");
  await steps(2);
  await session.send("Any news?");
  await steps(3);
  expect(await prompt(3)).not.toContain("The finding.");
  release();
  expect(await result).toMatchObject({ status: "completed", text: "Done." });
  expect(await prompt(4)).toMatch(/Any news\?.*has ended \(ok\).*The finding\./);
  expect((await prompt(4)).startsWith((await prompt(3)).slice(0, -1))).toBe(true);
});

test("a fork is told that it will get no result from a child that stayed with the original", async () => {
  const { session, release, steps } = await team([{ text: "Waiting." }]);
  const result = session.run("Go.");
  await steps(2);
  const fork = await session.fork("other");
  expect(await fork.run("Any news?")).toMatchObject({ status: "completed" });
  expect(JSON.stringify((await fork.prompt(3)).prompt.messages)).toMatch(/no result from these background calls: c\d/);
  release();
  expect(await result).toMatchObject({ status: "completed" });
});

test("the parent can look at a child, steer it and stop it", async () => {
  const { runtime, session, looking, steps, prompt } = await team([
    { text: "Waiting." },
    call("subagents"),
    call("subagents", { steer: "Look left." }),
    call("subagents", { stop: true }),
  ]);
  const result = session.run("Go.");
  await until(() => looking.mock.calls.length);
  await steps(2);
  await session.send("Check on it.");
  expect(await result).toMatchObject({ status: "completed" });
  expect(await prompt(4)).toMatch(/running, 1 steps so far.*look/);
  const [child] = await runtime.store.list({ tenant: "default", agent: "scout", limit: 1 });
  const items = await runtime.attach(child.name).transcript();
  expect(JSON.stringify(items)).toContain("Look left.");
  expect(items).toContainEqual(expect.objectContaining({ code: "interrupted" }));
});

test("a child's approval names it, and the parent waits until it is answered", async () => {
  const { session, release, prompt } = await team([{ text: "Waiting." }], { look: { approval: true } });
  release();
  const { waiting } = await session.run("Go.");
  expect(waiting).toMatchObject([{ kind: "approval", tool: "look", child: expect.stringMatching(/^scout-/) }]);
  await session.approve();
  expect(await session.resume()).toMatchObject({ status: "completed", text: "Done." });
  expect(await prompt(3)).toContain("The finding.");
});

test.for([
  ["an interrupt", { interrupts: true }, "interrupted"],
  ["a limit", { lead: { limits: { steps: 3 } } }, "limit"],
])("%s that ends the turn leaves no child running", async ([, { interrupts, lead }, status]) => {
  const { runtime, session, looking, steps } = await team([{ text: "Waiting." }, call("subagents")], { lead });
  const result = session.run("Go.");
  await until(() => looking.mock.calls.length);
  await steps(2);
  await (interrupts ? session.interrupt() : session.send("Check on it."));
  expect(await result).toMatchObject({ status, waiting: [] });
  const [child] = await runtime.store.list({ tenant: "default", agent: "scout", limit: 1 });
  expect(await runtime.attach(child.name).status()).toMatchObject({ state: "idle" });
});

test("a crash at any commit repeats no effect of the parent's or the child's, and loses none", async () => {
  const report = await crashTest((world) => {
    const acting = (name) =>
      tool({
        name,
        description: "Acts.",
        recovery: "retry",
        run: (_, ctx) => world.effect(ctx, name, { dedupes: true }),
      });
    const helper = agent({ name: "helper", tools: [acting("dig")], model: script(call("dig")) });
    const model = script(call("helper", { prompt: "Dig." }), call("sweep"));
    return agent({ name: "lead", model, tools: [subagent(helper, { background: true }), acting("sweep")] });
  });
  expect(report).toMatchObject({ faults: [], asked: [] });
  expect(report.effects.toSorted()).toEqual(["dig", "sweep"]);
  expect(report.crashes).toBeGreaterThan(10);
});
