import { setTimeout as pause } from "node:timers/promises";
import { expect, test } from "vitest";
import { workflow } from "../../src/index.ts";
import { crashTest } from "../../src/testing/index.ts";
import { stage } from "../compose/stage.ts";

const range = (length) => [...Array(length).keys()];
const sessionOf = async (run) => (await stage()).session(workflow({ name: "flow", run }), "s");

test.for([1, 3, 9])("items replay by their own calls, when the concurrency has gone from 3 to %i", async (later) => {
  let [concurrency, made, running, most] = [3, 0, 0, 0];
  const slowly = async (n) => {
    most = Math.max(most, ++running);
    await pause((7 - n) * 3);
    running--;
    return ++made && n;
  };
  const each = async (n, ctx) => {
    const first = await ctx.step("first", () => slowly(n));
    return ctx.map([10, 20], (more, ctx) => ctx.step("second", () => ++made && first + more));
  };
  const session = await sessionOf(async (_, ctx) => [
    await ctx.map(range(7), each, { concurrency }),
    await ctx.waitFor("go"),
  ]);
  await session.run({});
  concurrency = later;
  await session.signal("go");
  expect((await session.resume()).output[0]).toEqual(range(7).map((n) => [n + 10, n + 20]));
  expect([made, most]).toEqual([21, 3]);
});

test("a map fails at its first error, or collects them", async () => {
  const made = [];
  const each = (n, ctx) => ctx.step("s", () => (made.push(n) && n === 1 ? Promise.reject(new Error("One.")) : n));
  const fast = await sessionOf((_, ctx) => ctx.map(range(5), each, { concurrency: 1 }));
  expect([(await fast.run({})).error.message, made]).toEqual(["One.", [0, 1]]);
  const all = await sessionOf((_, ctx) => ctx.map(range(2), each, { errors: "collect" }));
  expect((await all.run({})).output).toMatchObject([
    { status: "fulfilled", value: 0 },
    { status: "rejected", reason: { message: "One." } },
  ]);
});

test("a map of nothing ends, and one that is cancelled stops its items' waits", async () => {
  const session = await sessionOf(async (_, ctx) => {
    const naps = ctx.map(range(3), (_, ctx) => ctx.sleep("1d"));
    const none = await ctx.map([], () => 1);
    naps.cancel();
    return [none, await naps.catch(({ code }) => code), await ctx.waitFor("go")];
  });
  expect((await session.run({})).waiting).toMatchObject([{ kind: "signal" }]);
  await session.signal("go", 1);
  expect((await session.resume()).output).toEqual([[], "cancelled", 1]);
});

test("a log that has outgrown memory replays", async () => {
  const session = await sessionOf(async (_, ctx) => {
    const all = await ctx.map(range(3000), (n, ctx) => ctx.step("s", () => n), { concurrency: 100 });
    await ctx.waitFor("go");
    return all;
  });
  await session.run({});
  await session.signal("go");
  expect((await session.resume()).output).toEqual(range(3000));
});

test("no crash repeats or loses an effect of a map whose steps are retried", async () => {
  const build = (world) => {
    const pay = (n) => (ctx) => (ctx.attempt <= n ? Promise.reject(new Error("Busy.")) : world.effect(ctx, `pay ${n}`));
    const each = (n, ctx) => ctx.step("pay", pay(n), { retry: { attempts: 3, delay: n === 1 ? "1h" : 5 } });
    return workflow({ name: "payroll", run: (_, ctx) => ctx.map(range(3), each, { concurrency: 2 }) });
  };
  const { effects, faults } = await crashTest(build, { input: {} });
  expect([effects.toSorted(), faults]).toEqual([["pay 0", "pay 1", "pay 2"], []]);
});
