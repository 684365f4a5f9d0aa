import { setTimeout as pause } from "node:timers/promises";
import { describe, expect } from "vitest";
import { undoTool } from "../../src/coding/history/undo.ts";
import { undo } from "../../src/coding/index.ts";
import { agent, tool, type WorkflowContext, workflow } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { eventsOf, movableClock, stage } from "../compose/stage.ts";
import { PROJECT, test, until } from "../support/world.ts";

type Code = (ctx: WorkflowContext, log: string[]) => Promise<unknown>;

/** A session of a workflow whose code can be swapped, as a deployment would. */
async function deployed(first: Code) {
  const clock = movableClock("2030-01-01T00:00Z");
  const log: string[] = [];
  const current = { code: first };
  const flow = workflow({ name: "flow", run: (_, ctx) => current.code(ctx, log) });
  return { clock, log, current, flow, session: (await stage({ clock })).session(flow, "s") };
}

const booked = (ctx: WorkflowContext, log: string[], name: string) =>
  ctx.step(name, () => void log.push(name), { compensate: () => void log.push(`no ${name}`) });

describe("changed code", () => {
  const echo = tool({ name: "echo", description: "", run: (input) => input });
  const child = agent({ name: "child", model: scriptedModel(() => ({ text: "Hello." })) });
  const version =
    ({ step = "book", input = 1, word = "a", prompt = "Go.", signal = "go" } = {}): Code =>
    async (ctx, log) => {
      await ctx.step(step, () => void log.push(step), { input, compensate: () => log.push("compensated") });
      await ctx.call(echo, { word });
      await ctx.spawn(child, prompt);
      return ctx.waitFor(signal);
    };

  test.for<[string, Code]>([
    ["a renamed step", version({ step: "other" })],
    ["a step's other input", version({ input: 2 })],
    ["a call's other input", version({ word: "b" })],
    ["a child's other prompt", version({ prompt: "Stop." })],
    ["another signal", version({ signal: "stop" })],
    ["a new step before the old", async (ctx, log) => booked(ctx, log, "new").then(() => version()(ctx, log))],
    ["a removed step", (ctx) => ctx.waitFor("go")],
    ["an early return", async () => "early"],
    ["an early throw", () => Promise.reject(new Error("A bug"))],
  ])("with %s is a divergence, and the old code then carries on", async ([, changed]) => {
    const { session, current, log } = await deployed(version());
    await session.run({});
    await session.signal("go", "done");
    current.code = changed;
    expect(await session.resume()).toMatchObject({ status: "failed", error: { code: "divergence" } });
    current.code = version();
    expect([(await session.resume()).output, log]).toEqual(["done", ["book"]]);
  });

  test("may add steps after the point that a session has reached", async () => {
    const { session, current, log } = await deployed(version());
    await session.run({});
    current.code = (ctx, log) => version()(ctx, log).then(() => booked(ctx, log, "new"));
    await session.signal("go");
    expect([(await session.resume()).status, log]).toEqual(["completed", ["book", "new"]]);
  });

  test("that is gone for good is left by an interrupt", async () => {
    const { session, current } = await deployed(version());
    await session.run({});
    current.code = version({ step: "other" });
    await session.interrupt();
    expect((await session.resume()).status).toBe("interrupted");
    expect((await session.status()).state).toBe("idle");
  });
});

describe("waits", () => {
  test("signals are kept, and taken in order", async () => {
    const { session } = await deployed(async (ctx) => [await ctx.waitFor("n"), await ctx.waitFor("n")]);
    await session.create();
    for (const value of [1, 2]) await session.signal("n", value);
    expect((await session.run({})).output).toEqual([1, 2]);
  });

  test("a signal that comes before subagents wait for it reaches one of them, at any depth", async () => {
    const using = (job) =>
      agent({
        name: job.name,
        tools: [job],
        model: scriptedModel(({ step, results }) => (step ? { text: results[0] } : { calls: [{ name: job.name }] })),
      });
    const waiter = using(workflow({ name: "wait", run: (_, ctx) => ctx.waitFor("go") }));
    const middle = using(workflow({ name: "pass", run: async (_, ctx) => (await ctx.spawn(waiter, "Go.")).text }));
    const { session } = await deployed(async (ctx) => {
      const results = await Promise.all([waiter, middle, waiter].map((child) => ctx.spawn(child, "Go.")));
      return results.map(({ text }) => text).sort();
    });
    await session.create();
    for (const value of ["a", "b"]) await session.signal("go", value);
    expect((await session.run({})).waiting).toMatchObject([{ kind: "signal", name: "go" }]);
    await session.signal("go", "c");
    expect((await session.resume()).output).toEqual(["a", "b", "c"]);
  });

  test.for([
    ["2030-01-01T00:30Z", "yes"],
    ["2030-01-01T02:00Z", "timeout"],
  ] as const)("a signal sent at %s gives %s, however late the session wakes", async ([time, output]) => {
    const { session, clock } = await deployed((ctx) => ctx.waitFor("go", { timeout: "1h" }).catch(({ code }) => code));
    await session.run({});
    clock.set(time);
    await session.signal("go", "yes");
    clock.set("2030-02-01T00:00Z");
    expect((await session.resume()).output).toBe(output);
  });

  test("a race replays as it went, and its loser does not outlive the workflow", async () => {
    const { session, clock, log } = await deployed(async (ctx, log) => {
      log.push(
        await Promise.race([ctx.waitFor<string>("a"), ctx.sleep("1h").then(() => "timer"), ctx.waitFor<string>("b")]),
      );
      await ctx.waitFor("end");
    });
    await session.run({});
    clock.set("2030-01-01T02:00Z");
    await session.resume();
    await session.signal("a", "signal");
    await session.signal("end");
    expect(await session.resume()).toMatchObject({ status: "completed", waiting: [] });
    expect(log).toEqual(["timer", "timer"]);
  });

  test("a step that outlasts its timeout has an unknown outcome, and is not compensated until that is settled", async () => {
    const { session, log } = await deployed(async (ctx, log) => {
      const hang = ({ signal }: { signal: AbortSignal }) =>
        new Promise((_, reject) => signal.addEventListener("abort", reject));
      await ctx.step("pay", hang, { timeout: 20, compensate: (receipt) => log.push(`refund ${receipt}`) });
      throw new Error("Sold out");
    });
    expect([(await session.run({})).waiting[0]?.kind, log]).toEqual(["unknown-outcome", []]);
    await session.resolve(undefined, { outcome: "done", output: "r1" });
    expect([(await session.resume()).status, log]).toEqual(["failed", ["refund r1"]]);
  });
});

describe("a saga", () => {
  test("that is interrupted while it waits takes back its steps", async () => {
    const { session, log } = await deployed((ctx, log) => booked(ctx, log, "flight").then(() => ctx.sleep("1d")));
    await session.run({});
    await session.interrupt();
    expect([(await session.resume()).status, log]).toEqual(["interrupted", ["flight", "no flight"]]);
  });

  test("takes back a finished inner saga, and goes on past a compensation that fails", async () => {
    const { session, log } = await deployed(async (ctx, log) => {
      const inner = workflow({
        name: "inner",
        run: (_, ctx) => booked(ctx, log, "hotel").then(() => booked(ctx, log, "spa")),
      });
      await booked(ctx, log, "flight");
      await ctx.call(inner, {});
      await ctx.step("car", () => {}, { compensate: () => Promise.reject(new Error("Closed")) });
      throw new Error("No visa");
    });
    expect((await session.run({})).error?.message).toMatch(/No visa.*car could not be taken back: Closed/s);
    expect(log).toEqual(["flight", "hotel", "spa", "no spa", "no hotel", "no flight"]);
  });

  test("shows a step's preview with its approval, and is taken back on a denial", async () => {
    const { session, log } = await deployed(async (ctx, log) => {
      await booked(ctx, log, "flight");
      await ctx.step("pay", () => log.push("pay"), { approval: true, preview: "Pay $420." });
    });
    expect((await session.run({})).waiting).toMatchObject([{ kind: "approval", preview: "Pay $420." }]);
    await session.deny();
    expect([(await session.resume()).status, log]).toEqual(["failed", ["flight", "no flight"]]);
  });

  test("that is undone twice runs again only the compensation that failed", async () => {
    let open = false;
    const { flow, log } = await deployed(async (ctx, log) => {
      await booked(ctx, log, "flight");
      await ctx.step("car", () => {}, {
        compensate: () => (open ? log.push("no car") : Promise.reject(new Error("Closed"))),
      });
    });
    const session = (await stage()).session(agent({ name: "own", tools: [flow, undoTool("unused")] }), "s");
    await session.call(flow, {});
    await undo(session, { compensate: true });
    open = true;
    expect((await undo(session, { action: "compensate" })).output?.effects).toMatchObject([{ state: "compensated" }]);
    expect(log).toEqual(["flight", "no flight", "no car"]);
  });

  test("belongs to its session: a fork neither waits for it nor takes it back", async () => {
    const { session, log } = await deployed((ctx, log) => booked(ctx, log, "flight").then(() => ctx.waitFor("go")));
    await session.run({});
    const copy = await session.fork("copy");
    await copy.interrupt();
    expect((await copy.resume()).waiting).toEqual([]);
    await session.signal("go");
    expect([(await session.resume()).status, log]).toEqual(["completed", ["flight"]]);
    expect(await eventsOf(copy, "call.cancelled")).toEqual([]);
  });

  test("asks about a compensation that a crash cut short, and repeats none", async ({ world }) => {
    const module = world.module(`
      import { appendFileSync } from "node:fs";
      import { workflow } from "perdure";
      const mark = (word) => appendFileSync("effects", word + ";");
      export default workflow({ name: "trip", async run({ to }, ctx) {
        await ctx.step("flight", () => mark(to), { compensate: () => mark("no flight") });
        await ctx.step("hotel", () => {}, { compensate: () => (mark("no hotel"), process.kill(process.pid, "SIGKILL")) });
        throw new Error("No visa");
      } });`);
    expect((await world.perdure("run", '{"to":"Oslo"}', "-s", "s", "--agent", module)).signal).toBe("SIGKILL");
    expect((await world.perdure("resume", "s", "--json").exits(3)).json.waiting).toMatchObject([
      { kind: "unknown-outcome" },
    ]);
    expect((await world.perdure("resolve", "s", "--done").exits(1)).stderr).toMatch(/No visa/);
    expect(world.read("effects")).toBe("Oslo;no hotel;no flight;");
  });
});

test("types flow from schemas through steps, calls and children to the result", async ({ world }) => {
  const config = {
    extends: `${PROJECT}/tsconfig.json`,
    include: [`${PROJECT}/src/markdown.d.ts`, `${PROJECT}/test/runtime/fixtures/workflow-types.ts`],
  };
  const compilerOptions = {
    noEmit: true,
    emitDeclarationOnly: false,
    rootDir: PROJECT,
    typeRoots: [`${PROJECT}/node_modules/@types`],
  };
  await world
    .start(
      `${PROJECT}/node_modules/.bin/tsc`,
      "-p",
      world.write("tsconfig.json", JSON.stringify({ ...config, compilerOptions })),
    )
    .exits(0);
});

test("a signal that comes before the session's first message is kept", async () => {
  const { session } = await deployed((ctx) => ctx.waitFor("go"));
  await session.signal("go", 7);
  expect(await session.run({})).toMatchObject({ status: "completed", output: 7 });
});

test("a subagent that had nothing to take back is not said to be taken back", async () => {
  const child = agent({ name: "child", model: scriptedModel(() => ({ text: "Hello." })) });
  const delegate = workflow({ name: "delegate", run: (_, ctx) => ctx.spawn(child, "Greet.") });
  const { session } = await deployed(async (ctx, log) => {
    await booked(ctx, log, "hotel");
    await ctx.call(delegate, {});
    throw new Error("No cars.");
  });
  expect((await session.run({})).error?.message).toBe("No cars.\nTaken back: hotel.");
});

test("a branch that is slow to make its call again is no divergence", async () => {
  let delay = 0;
  const { session, log } = await deployed(async (ctx, log) => {
    await Promise.all([
      ctx.waitFor("go"),
      pause(delay).then(() => booked(ctx, log, "hotel")),
      ctx.step("first", () => until(() => log.length)),
    ]);
  });
  await session.run({});
  delay = 800;
  await session.signal("go");
  expect([(await session.resume()).status, log]).toEqual(["completed", ["hotel"]]);
});

test("a workflow reads its own tenant's sessions and no other's, and can end its turn at a limit", async () => {
  const runtime = await stage();
  const greeter = agent({ name: "greeter", model: scriptedModel(() => ({ text: "Hello." })) });
  await runtime.session(greeter, "ours", { tenant: "a" }).run("Hi.");
  await runtime.session(greeter, "theirs", { tenant: "b" }).run("Hi.");
  const seen: unknown[] = [];
  const flow = workflow({
    name: "flow",
    async run(_, ctx) {
      await ctx.step("look", async () => {
        const query = { agent: "greeter", tenant: "b" };
        for await (const { name } of ctx.sessions.list(query)) seen.push(name);
        for (const name of ["ours", "theirs"]) seen.push((await ctx.sessions.events(name))[0]?.type);
        seen.push(await ctx.sessions.find("theirs"), ctx.self.name);
      });
      await ctx.stop({ code: "enough", message: "Enough." });
    },
  });
  const result = await runtime.session(flow, "s", { tenant: "a" }).run({});
  expect(seen).toEqual(["ours", "session.created", undefined, undefined, "flow"]);
  expect(result).toMatchObject({ status: "limit", error: { code: "enough" } });
});
