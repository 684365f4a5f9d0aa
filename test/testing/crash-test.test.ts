import { expect, test } from "vitest";
import { agent, open, tool, workflow } from "../../src/index.ts";
import { crashTest, scriptedModel, virtualClock } from "../../src/testing/index.ts";

const mailer = (options) => (world) =>
  agent({
    name: "mailer",
    model: scriptedModel(({ step }) => (step ? { text: "Sent." } : { calls: [{ name: "send" }] })),
    tools: [
      tool({
        name: "send",
        description: "",
        run: (_, ctx) => world.effect(ctx, "mail", options),
        ...options.tool?.(world),
      }),
    ],
  });

test("a tool that is retried against a service that does not dedupe is reported, with the crash", async () => {
  const { faults } = await crashTest(mailer({ tool: () => ({ recovery: "retry" }) }));
  expect(faults).toContainEqual({ kind: "repeated", effect: "mail", crash: 'after the effect "mail"' });
});

test("a recovery function that wrongly says done is reported as a lost effect", async () => {
  const { faults } = await crashTest(mailer({ tool: () => ({ recovery: () => ({ outcome: "done" }) }) }));
  expect(faults).toContainEqual({ kind: "lost", effect: "mail", crash: 'before the effect "mail"' });
});

test.each([
  ["a deduping service", { dedupes: true, tool: () => ({ recovery: "retry" }) }, false],
  [
    "a check",
    { tool: (world) => ({ recovery: (_, ctx) => ({ outcome: world.happened(ctx) ? "done" : "not-done" }) }) },
    false,
  ],
  ["a person", { tool: () => ({ approval: true }) }, true],
])("with %s, no crash repeats or loses the effect", async (_, options, asks) => {
  const report = await crashTest(mailer(options));
  expect(report).toMatchObject({ effects: ["mail"], faults: [] });
  expect(report.crashes).toBeGreaterThan(8);
  expect(report.asked.length > 0).toBe(asks);
});

test("a saga with a timer, a signal and a child is taken back once, wherever it dies", async () => {
  const build = (world) =>
    workflow({
      name: "trip",
      async run(_, ctx) {
        const compensate = (ticket, ctx) => world.effect(ctx, `cancel ${ticket}`);
        await ctx.step("flight", (ctx) => world.effect(ctx, "flight", { output: "F1" }), { compensate });
        await ctx.sleep("40d");
        await ctx.spawn(mailer({})(world), "Tell them.");
        throw new Error(await ctx.waitFor("verdict"));
      },
    });
  const answer = ({ kind }, session) => kind === "signal" && session.signal("verdict", "No cars");
  expect(await crashTest(build, { input: {}, answer })).toMatchObject({
    effects: ["flight", "mail", "cancel F1"],
    faults: [],
  });
});

test("a wait that nothing answers is named", async () => {
  const build = () => workflow({ name: "stuck", run: (_, ctx) => ctx.waitFor("never") });
  await expect(crashTest(build, { input: {} })).rejects.toThrow(/signal "never".*answer function/);
});

test("a virtual clock wakes a sleeping session only when it is advanced far enough", async () => {
  const clock = virtualClock();
  const nap = workflow({ name: "nap", run: (_, ctx) => ctx.sleep("30d") });
  const runtime = await open({ store: ":memory:", agents: [nap], clock });
  const session = runtime.session(nap, "s");
  await session.run({});
  await runtime.start();
  await clock.advance("29d");
  expect((await session.status()).state).toBe("waiting");
  await clock.advance("1d");
  await expect.poll(async () => (await session.status()).state).toBe("idle");
  await runtime.close();
});
