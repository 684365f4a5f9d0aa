import { expect, test } from "vitest";
import { agent, open, workflow } from "../../src/index.ts";
import { scriptedModel, virtualClock } from "../../src/testing/index.ts";
import { stage } from "../compose/stage.ts";

/** An order's code: as it first was, with a patch, and once the patch's condition is gone. */
async function shop() {
  const world = { stage: "old", broken: false, done: [] };
  const isNew = (ctx) => world.stage === "clean" || (world.stage === "patched" && ctx.patched("screen"));
  const flow = workflow({
    name: "order",
    async run(_, ctx) {
      const step = (ctx, name) => ctx.step(name, () => void world.done.push(`${ctx.session.name} ${name}`));
      await ctx.map([1], (_, item) => step(item, isNew(item) ? "screen" : "trust"));
      await ctx.waitFor("paid");
      await ctx.step("print", () => (world.broken ? Promise.reject(new Error("No paper.")) : 1));
      await step(ctx, isNew(ctx) ? "insure" : "send");
    },
  });
  const runtime = await stage();
  const pay = (session) => session.signal("paid").then(() => session.resume());
  return { world, pay, session: (name) => runtime.session(flow, name) };
}

test.each([false, true])("a run keeps its answer to a patch (through a retry: %s)", async (broken) => {
  const { world, session, pay } = await shop();
  await session("old").run({});
  world.stage = "patched";
  await session("new").run({});
  for (const name of ["old", "new"]) {
    world.broken = broken;
    expect((await pay(session(name))).status).toBe(broken ? "failed" : "completed");
    world.broken = false;
    if (broken) expect((await session(name).retry()).status).toBe("completed");
  }
  expect(world.done).toEqual(["old trust", "new screen", "old send", "new insure"]);
});

test("a patch's condition can be deleted, and a session's next run takes the patch", async () => {
  const { world, session, pay } = await shop();
  await session("s").run({});
  world.stage = "patched";
  await pay(session("s"));
  await session("s").run({});
  world.stage = "clean";
  expect((await pay(session("s"))).status).toBe("completed");
  expect(world.done).toEqual(["s trust", "s send", "s screen", "s insure"]);
});

test("a workflow's run stays on its version, and keeps to its limits", async () => {
  const at = (version) => workflow({ name: "flow", version, run: (_, ctx) => ctx.waitFor("go").then(() => version) });
  const [one, two] = [at("1"), at("2")];
  const runtime = await open({ store: ":memory:", agents: [one, two] });
  await runtime.session(one, "s").run({});
  await runtime.attach("s").signal("go");
  expect((await runtime.session(two, "s").resume()).output).toBe("1");

  const child = agent({ name: "child", model: scriptedModel(() => ({ text: "Done." })) });
  const run = async (_, ctx) => [await ctx.spawn(child, "One."), await ctx.spawn(child, "Two.")];
  const { error } = await runtime.session(workflow({ name: "few", limits: { children: 1 }, run }), "few").run({});
  expect(error?.message).toContain("subagent");
  await runtime.close();
});

test("firings that come while a session waits become one for each schedule", async () => {
  const clock = virtualClock();
  const ran = [];
  const flow = workflow({
    name: "flow",
    run: ({ name }, ctx) => (name ? ctx.step("note", () => ran.push(name)) : ctx.waitFor("go")),
  });
  const runtime = await open({ store: ":memory:", agents: [flow], clock });
  const session = runtime.session(flow, "s");
  await session.run({});
  for (const name of ["a", "b"]) await session.schedule(name, { name }, { cron: "0 * * * *", timeZone: "UTC" });
  const pass = async () => {
    await clock.advance("1h");
    for (const name of ["schedule-a", "schedule-b", "s"]) await runtime.attach(name).resume();
  };
  for (let hour = 0; hour < 4; hour++) await pass();
  await session.signal("go");
  await session.resume();
  expect(ran).toEqual(["a", "b"]);
  await pass();
  expect(ran).toEqual(["a", "b", "a", "b"]);
  await runtime.close();
});
