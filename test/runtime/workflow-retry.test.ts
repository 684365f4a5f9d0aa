import { setTimeout as pause } from "node:timers/promises";
import { expect, test } from "vitest";
import { workflow } from "../../src/index.ts";
import { stage } from "../compose/stage.ts";

/** A workflow whose steps note that they ran, and throw while they are `broken`. */
async function repairable(code, ...names) {
  const world = { code, broken: new Set(names), done: [], keys: {} };
  const step = (ctx, name, { wait = 0, ...options } = {}) => {
    const run = async ({ idempotencyKey }) => {
      world.keys[name] = new Set([...(world.keys[name] ?? []), idempotencyKey]);
      if (wait) await pause(wait);
      if (world.broken.has(name)) throw new Error(`${name} is broken.`);
      return world.done.push(name) && name;
    };
    return ctx.step(name.replace(/\d/, ""), run, options);
  };
  const session = (await stage()).session(workflow({ name: "flow", run: (_, ctx) => world.code(ctx, step) }), "s");
  expect((await session.run({})).status).toBe("failed");
  return Object.assign(world, { session });
}

test("a retry goes on from the failed call of a nested workflow, with its key, as often as it takes", async () => {
  const { session, broken, done, keys } = await repairable(
    async (ctx, step) => {
      const run = async (_, ctx) => [
        await step(ctx, "pack", { input: [ctx.idempotencyKey, ctx.now()] }),
        await step(ctx, "label"),
      ];
      await step(ctx, "charge", { input: [ctx.idempotencyKey, ctx.now()] });
      return [await ctx.call(workflow({ name: "ship", run }), {}), await step(ctx, "mail"), await ctx.waitFor("go")];
    },
    "label",
    "mail",
  );
  expect((await session.retry()).error.message).toBe("label is broken.");
  broken.delete("label");
  expect((await session.retry()).error.message).toBe("mail is broken.");
  broken.clear();
  expect((await session.retry()).status).toBe("waiting");
  await session.signal("go", 1);
  expect((await session.resume()).output).toEqual([["pack", "label"], "mail", 1]);
  expect([done, keys.label.size, keys.mail.size]).toEqual([["charge", "pack", "label", "mail"], 1, 1]);
  await expect(session.retry()).rejects.toThrow("its last turn did not fail");
});

test("with fixed code, a failure that was handled and a race both come out as before", async () => {
  const start = async (ctx, step) => [
    await step(ctx, "card").catch(() => step(ctx, "invoice")),
    await Promise.race([step(ctx, "slow", { wait: 30 }), step(ctx, "fast")]),
  ];
  const world = await repairable(async (ctx, step) => (await start(ctx, step)).missing.field, "card");
  world.broken.clear();
  world.code = start;
  expect([(await world.session.retry()).output, world.done]).toEqual([
    ["invoice", "fast"],
    ["invoice", "fast", "slow"],
  ]);
});

test("a failed call may have a new input and so a new key, but a finished one may not", async () => {
  const version = (first, second) => async (ctx, step) => [
    await step(ctx, first),
    await step(ctx, "label", { input: second }),
  ];
  const world = await repairable(version("charge", 1), "label");
  world.broken.clear();
  world.code = version("renamed", 2);
  expect((await world.session.retry()).error).toMatchObject({ code: "divergence", message: /charge/ });
  world.code = version("charge", 2);
  expect((await world.session.retry()).status).toBe("completed");
  expect([world.done, world.keys.label.size]).toEqual([["charge", "label"], 2]);
});

test.for(["fail", "collect"])("of a map with errors: %s, only the items that are not done run", async (errors) => {
  let concurrency = 3;
  const { session, broken, done } = await repairable(
    async (ctx, step) => {
      const each = (n, ctx) => step(ctx, `item${n}`, { wait: n === 1 ? 30 : 0 });
      const results = await ctx.map([0, 1, 2, 3, 4, 5, 6], each, { errors, concurrency });
      if (results.some(({ reason }) => reason)) throw new Error("Some failed.");
    },
    "item1",
    "item5",
  );
  broken.clear();
  concurrency = 1;
  expect((await session.retry()).status).toBe("completed");
  expect(done.toSorted()).toEqual([0, 1, 2, 3, 4, 5, 6].map((n) => `item${n}`));
});

test("a step of the code that handled the thrown error is not missed", async () => {
  const { session, broken, done } = await repairable(
    (ctx, step) =>
      step(ctx, "label").catch(async (cause) => Promise.reject(new Error(await step(ctx, "alert"), { cause }))),
    "label",
  );
  broken.clear();
  expect([(await session.retry()).output, done]).toEqual(["label", ["alert", "label"]]);
});

test("it is refused once compensations have run, and in a fork", async () => {
  const saga = await repairable(
    async (ctx, step) => [await step(ctx, "charge", { compensate() {} }), await step(ctx, "label")],
    "label",
  );
  await expect(saga.session.retry()).rejects.toThrow("compensations have run (charge)");
  const { session } = await repairable((ctx, step) => step(ctx, "label"), "label");
  await expect((await session.fork("copy")).retry()).rejects.toThrow(/cannot be retried/);
});

test.each([
  ["ask", 1, "invalid-value"],
  ["retry", 2, "receipt"],
] as const)("with recovery %s, a step whose result was lost runs %i times", async (recovery, times, output) => {
  let charges = 0;
  const charge = (ctx, result) => ctx.step("charge", () => ++charges && result, { recovery });
  const world = await repairable((ctx) => charge(ctx, () => {}));
  world.code = (ctx) => charge(ctx, "receipt").catch(({ code }) => code);
  expect([(await world.session.retry()).output, charges]).toEqual([output, times]);
});
