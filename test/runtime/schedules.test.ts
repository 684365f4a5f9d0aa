import { describe, expect } from "vitest";
import { z } from "zod";
import { agent, type Runtime, scheduleTool, type Timing, workflow } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { calls, eventsOf, movableClock, stage } from "../compose/stage.ts";
import { test, until } from "../support/world.ts";

async function runDue(runtime: Runtime, now: number): Promise<void> {
  for (let due = await runtime.store.due(now, 9); due.length; due = await runtime.store.due(now + 30_000, 9)) {
    for (const { name } of due) await runtime.attach(name).resume();
  }
}

async function scene(start = "2030-01-01T00:00Z") {
  const clock = movableClock(start);
  const runtime = await stage({ clock });
  const fired: string[] = [];
  const job = workflow({
    name: "job",
    input: z.object({ word: z.string() }),
    run: ({ word }, ctx) => ctx.step("note", () => fired.push(word)),
  });
  const session = runtime.session(job, "target");
  return {
    clock,
    runtime,
    session,
    fired,
    set: (timing: Timing, word = "tick") => session.schedule("job", { word }, timing),
    next: async () => new Date((await runtime.schedules())[0]?.next ?? Number.NaN).toJSON(),
    async goTo(time: string) {
      clock.set(time);
      await runDue(runtime, clock.now());
    },
  };
}

describe("a schedule", () => {
  test("fires in the background after its delay, once", async () => {
    const { runtime, set, fired, next } = await scene();
    await runtime.start();
    await set({ after: 50 });
    await until(async () => fired.length && (await next()) === null);
    expect(fired).toEqual(["tick"]);
    expect((await runtime.list()).map(({ session }) => session)).toEqual(["target"]);
  });

  test("is replaced by name, even when the old one is overdue, and can be removed", async () => {
    const { clock, runtime, set, goTo, fired } = await scene();
    await set({ after: "1h" }, "old");
    clock.set("2030-01-01T02:00Z");
    await set({ cron: "0 9 * * *", timeZone: "UTC" }, "new");
    await goTo("2030-01-01T09:00Z");
    expect(await runtime.schedules()).toMatchObject([{ name: "job", session: "target", cron: "0 9 * * *" }]);
    expect([await runtime.unschedule("job"), await runtime.unschedule("job")]).toEqual([true, false]);
    await goTo("2030-01-02T09:00Z");
    expect(fired).toEqual(["new"]);
  });

  test("that is set again as it was neither repeats a firing nor forgets a missed one", async () => {
    const { clock, set, goTo, fired } = await scene();
    const timing = { at: "2030-01-01T09:00", timeZone: "Asia/Tokyo", missed: "once" } as const;
    expect((await set({ ...timing, at: "2030-01-02T09:00" })).next).toBe(Date.parse("2030-01-02T00:00Z"));
    for (const time of ["2030-01-03T00:00Z", "2030-01-04T00:00Z"]) {
      clock.set(time);
      await set({ ...timing, at: "2030-01-02T09:00" });
      await goTo(time);
    }
    expect(fired).toEqual(["tick"]);
  });

  test.for([
    ["once", 1],
    ["skip", 0],
  ] as const)("with missed: %s fires %i times for a lost week", async ([missed, count]) => {
    const { set, goTo, fired, next } = await scene();
    await set({ cron: "0 9 * * *", timeZone: "UTC", missed });
    await goTo("2030-01-08T12:00Z");
    expect([fired.length, await next()]).toEqual([count, "2030-01-09T09:00:00.000Z"]);
    await goTo("2030-01-12T09:00:10Z");
    expect(fired.length).toBe(count + 1);
  });

  test.for([
    ["2030-03-30T12:00Z", ["2030-03-31T01:00:00.000Z", "2030-04-01T00:30:00.000Z"]],
    ["2030-10-26T12:00Z", ["2030-10-27T00:30:00.000Z", "2030-10-28T01:30:00.000Z"]],
  ] as const)("fires once on the night after %s, when the clocks change", async ([start, [first, second]]) => {
    const { set, goTo, next } = await scene(start);
    await set({ cron: "30 2 * * *", timeZone: "Europe/Oslo" });
    expect(await next()).toBe(first);
    await goTo(first);
    expect(await next()).toBe(second);
  });

  test("stops when its session is deleted or it is interrupted, and starts when it is set again", async () => {
    const { runtime, set, goTo, fired, next } = await scene();
    const daily = { cron: "0 9 * * *", timeZone: "UTC" };
    await set(daily);
    await runtime.attach("schedule-job").interrupt();
    await goTo("2030-01-01T10:00Z");
    expect(await next()).toBe(null);
    await set(daily);
    expect(await next()).toBe("2030-01-02T09:00:00.000Z");
    const row = await runtime.store.find("default", { name: "target" });
    if (row) await runtime.store.remove(row);
    await goTo("2030-01-02T09:00Z");
    expect([await next(), fired]).toEqual([null, []]);
  });

  test.for<[Timing, RegExp]>([
    [{}, /exactly one/],
    [{ after: "1h", cron: "* * * * *" }, /exactly one/],
    [{ after: "soon" }, /not a duration/],
    [{ at: "2030-02-30" }, /not a date/],
    [{ at: "tomorrow" }, /not a date/],
    [{ cron: "61 * * * *" }, /not valid/],
    [{ cron: "0 0 30 2 *" }, /never matches/],
    [{ cron: "0 9 * * *", timeZone: "Mars/Base" }, /not a time zone/],
  ])("refuses %j, and stores nothing", async ([timing, message]) => {
    const { runtime, set } = await scene();
    await expect(set(timing)).rejects.toThrow(message);
    expect(await runtime.store.list({ limit: 9 })).toEqual([]);
  });

  test("can be set by a model, with approval, and wakes its session", async () => {
    const { runtime, goTo } = await scene();
    const set = calls(["schedule", { action: "set", name: "tea", prompt: "Tea time.", after: "1h" }]);
    const model = scriptedModel(({ step, results }) => (step ? { text: results.join() } : set));
    const session = runtime.session(agent({ name: "butler", model, tools: [scheduleTool] }), "s");
    expect((await session.run("Remind me.")).waiting).toMatchObject([{ kind: "approval" }]);
    await session.approve();
    expect((await session.resume()).text).toMatch(/^tea: next at 2030-01-01T01:00/);
    await goTo("2030-01-01T02:00Z");
    expect(JSON.stringify((await eventsOf(session, "message.received"))[1])).toContain("Tea time.");
    expect(await eventsOf(session, "turn.ended")).toHaveLength(2);
  });

  test("fires once, whichever commit or post of its firing the process dies after", async ({ world }) => {
    const program = world.module(`
      import { open, workflow } from "perdure";
      const job = workflow({ name: "job", run() {} });
      const runtime = await open({ store: process.argv[2] + ".db", agents: [job] });
      const { store } = runtime;
      let left = Number(process.argv[2]);
      for (const name of ["commit", "post"]) {
        const write = store[name].bind(store);
        store[name] = (value) => write(value).finally(() => --left || process.kill(process.pid, "SIGKILL"));
      }
      await runtime.session(job, "s").schedule("job", {}, { at: new Date(0) });
      await runtime.attach("s").resume();
      await runtime.close();`);
    const job = workflow({ name: "job", run() {} });
    let point = 1;
    for (; (await world.start(process.execPath, program, `${point}`)).signal; point++) {
      const session = (await stage({ store: world.path(`${point}.db`), agents: [job] })).session(job, "s");
      await session.schedule("job", {}, { at: new Date(0) });
      await session.resume();
      expect(await eventsOf(session, "turn.started"), `after write ${point}`).toHaveLength(1);
    }
    expect(point).toBeGreaterThan(8);
  });
});

test("the command sets, lists, runs and removes a schedule", async ({ world }) => {
  const module = world.module(`
    import { appendFileSync } from "node:fs";
    import { workflow } from "perdure";
    export default workflow({ name: "job", run: (word, ctx) => ctx.step("note", () => appendFileSync("fired", word)) });`);
  world.env.PERDURE_DAEMON = "off";
  await world.perdure("schedule", "set", "job", "a", "--after", "1", "--agent", module).exits(0);
  expect((await world.perdure("schedule", "run", "--once").exits(0)).stdout).toMatch(/^\S+ {2}job {2}completed\n$/);
  await world.perdure("schedule", "set", "job", "b", "--cron", "* * * * * *").exits(0);
  const running = world.perdure("schedule", "run");
  await until(() => world.read("fired").startsWith("abb"));
  expect((await world.perdure("schedule", "--json").exits(0)).json).toMatchObject([{ name: "job", session: "job" }]);
  await world.perdure("schedule", "remove", "job").exits(0);
  expect((await running.kill("SIGTERM")).code).toBe(143);
  await world.perdure("schedule", "remove", "job").exits(2);
  expect((await world.perdure("schedule", "set", "x", "y", "--at", "2001-01-01").exits(2)).stderr).toMatch(
    /has passed/,
  );
});

test("`schedule run --once` waits for a firing that the daemon took first", async ({ world }) => {
  const module = world.module(`
    import { existsSync, writeFileSync } from "node:fs";
    import { setTimeout } from "node:timers/promises";
    import { workflow } from "perdure";
    async function work() {
      writeFileSync("began", "");
      while (!existsSync("go")) await setTimeout(10);
      await setTimeout(1000);
      writeFileSync("done", "");
    }
    export default workflow({ name: "job", run: (_, ctx) => ctx.step("work", work) });`);
  await world.perdure("schedule", "set", "job", "a", "--after", "0", "--agent", module).exits(0);
  await until(() => world.exists("began"));
  world.write("go", "");
  await world.perdure("schedule", "run", "--once").exits(0);
  expect(world.exists("done")).toBe(true);
});
