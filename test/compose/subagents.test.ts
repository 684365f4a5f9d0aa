import { describe, expect, test } from "vitest";
import { z } from "zod";
import { undoTool } from "../../src/coding/history/undo.ts";
import { undo } from "../../src/coding/index.ts";
import { type Agent, type AgentOptions, agent, subagent, type Tool, tool, workflow } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { until } from "../support/world.ts";
import { calls, eventsOf, stage } from "./stage.ts";

/** Calls each of its tools in turn, and answers with the last result. */
function caller(name: string, tools: Tool[], options: Partial<AgentOptions> = {}): Agent {
  const visible = tools.filter(({ hidden }) => !hidden);
  const model = scriptedModel(({ step, results }) => ({
    usage: { outputTokens: 10 },
    ...(visible[step] ? calls([visible[step].name, { prompt: "Go." }]) : { text: results.join() || name }),
  }));
  return agent({ name, model, tools, ...options });
}

const act = (name: string, log: string[], more = {}) =>
  tool({ name, description: "", run: () => `${name} ${log.push(name)}`, ...more });

const stuck = agent({ name: "stuck", model: scriptedModel(() => new Promise(() => {})) });

describe("an agent as a tool", () => {
  test("gives its typed output, and its parent pays", async () => {
    const model = scriptedModel(() => ({ text: '{"stars":4}', usage: { outputTokens: 7 } }));
    const critic = subagent(agent({ name: "critic", model, output: z.object({ stars: z.number() }) }));
    const flow = workflow({ name: "flow", run: async (_, ctx) => (await ctx.call(critic, { prompt: "Rate." })).stars });
    expect(await (await stage()).session(flow, "s").run({})).toMatchObject({ output: 4, usage: { outputTokens: 7 } });
  });

  test("gives a long answer cut short", async () => {
    const talker = agent({ name: "talker", model: scriptedModel(() => ({ text: "x".repeat(50_000) })) });
    const { text } = await (await stage()).session(caller("top", [subagent(talker)]), "s").run("Go.");
    expect(text).toMatch(/^x{8000}\n\[34000 characters cut\]\nx{8000}$/);
  });

  test("says so when it times out or reaches a limit", async () => {
    const runtime = await stage();
    const late = await runtime.session(caller("top", [subagent(stuck, { timeout: 30 })]), "a").run("Go.");
    expect(late.text).toMatch(/did not finish. It timed out/);
    const busy = subagent(caller("busy", [act("one", []), act("two", [])]), { limits: { steps: 1 } });
    expect((await runtime.session(caller("top", [busy]), "b").run("Go.")).text).toMatch(/limit of 1 steps/);
  });

  test("is held to its parent's rules, and asks through its parent", async () => {
    const log: string[] = [];
    const tools = [act("wipe", log), act("pay", log, { approval: true })];
    const child = caller("child", tools, { permissions: { allow: ["wipe", "pay"] } });
    const session = (await stage()).session(caller("top", [subagent(child)], { permissions: { deny: ["wipe"] } }), "s");
    expect((await session.run("Go.")).waiting).toMatchObject([{ kind: "approval", tool: "pay" }]);
    await session.approve();
    expect([(await session.resume()).text, log]).toEqual(["pay 1", ["pay"]]);
  });

  test("passes its taint up", async () => {
    const reader = caller("reader", [act("fetch", [], { traits: { private: true, untrusted: true } })]);
    const top = caller("top", [subagent(reader), act("mail", [], { traits: { sends: true } })]);
    expect((await (await stage()).session(top, "s").run("Go.")).waiting).toMatchObject([{ tool: "mail" }]);
  });
});

describe("children of a workflow", () => {
  test("the first to end wins a race, and the others are interrupted", async () => {
    const flow = workflow({
      name: "flow",
      async run(_, ctx) {
        const slow = ctx.spawn(stuck, "Go.");
        const { text } = await Promise.any([slow, ctx.spawn(caller("quick", []), "Go.")]);
        slow.cancel();
        return [text, (await slow).status];
      },
    });
    expect((await (await stage()).session(flow, "s").run({})).output).toEqual(["quick", "interrupted"]);
  });

  test("a turn starts no more than its limit", async () => {
    const fan = workflow({
      name: "fan",
      run: async (_, ctx) =>
        (await Promise.allSettled([1, 2, 3].map(() => ctx.spawn(caller("one", []), "Go.")))).map(
          ({ status }) => status,
        ),
    });
    const { text } = await (await stage()).session(caller("top", [fan], { limits: { children: 2 } }), "s").run("Go.");
    expect(JSON.parse(text)).toEqual(["fulfilled", "fulfilled", "rejected"]);
  });

  test("writers of one place take turns, even across a wait and from different workflows", async () => {
    const log: string[] = [];
    const writer = (name: string, exclusive?: string) =>
      caller(name, [act(name, log, { approval: true })], { exclusive });
    const flow = workflow({
      name: "flow",
      run: (_, ctx) =>
        Promise.all([
          ctx.spawn(writer("first", "here"), "Go."),
          ctx.call(subagent(writer("second", "here")), { prompt: "Go." }),
          ctx.spawn(writer("free"), "Go."),
        ]),
    });
    const session = (await stage()).session(flow, "s");
    const { waiting } = await session.run({});
    expect(waiting.map(({ tool }) => tool)).toEqual(["first", "free"]);
    for (const { id } of waiting) await session.approve(id);
    expect((await session.resume()).waiting).toMatchObject([{ tool: "second" }]);
    await session.approve();
    expect([(await session.resume()).status, log.at(-1)]).toEqual(["completed", "second"]);
  });

  test("an interrupt reaches them all", async () => {
    const runtime = await stage();
    const flow = workflow({ name: "flow", run: (_, ctx) => Promise.all([1, 2].map(() => ctx.spawn(stuck, "Go."))) });
    const session = runtime.session(flow, "s");
    await session.create();
    const running = session.run({});
    await until(async () => (await eventsOf(session, "wait.opened")).length === 2);
    await session.interrupt();
    expect((await running).status).toBe("interrupted");
    for (const { data } of await eventsOf(session, "wait.opened")) {
      expect((await runtime.attach(data.name ?? "").status()).state).toBe("idle");
    }
  });
});

describe("what a subagent did", () => {
  const booking = (name: string, log: string[], fails = () => false) =>
    act(name, log, {
      compensate() {
        if (fails()) throw new Error("The line is busy");
        log.push(`no ${name}`);
      },
    });

  test("is listed by undo call by call, and compensated once, at any depth", async () => {
    const log: string[] = [];
    let busy = true;
    const inner = caller("inner", [booking("hotel", log, () => busy)]);
    const child = caller("child", [booking("flight", log), act("mail", log), subagent(inner)]);
    const session = (await stage()).session(caller("top", [subagent(child), undoTool("unused")]), "s");
    const { usage } = await session.run("Go.");
    const states = async (options = {}) =>
      (await undo(session, options)).output?.effects.map(({ tool, state }) => `${tool} ${state}`);
    expect(await states()).toEqual(["flight compensable", "mail compensable", "hotel compensable"]);
    expect(await states({ action: "compensate" })).toEqual(["flight compensated", "mail lasting", "hotel failed"]);
    busy = false;
    expect(await states({ action: "compensate" })).toEqual(["flight compensated", "mail lasting", "hotel compensated"]);
    expect(log).toEqual(["flight", "mail", "hotel", "no flight", "no hotel"]);
    expect((await session.status()).usage).toEqual(usage);
  });

  test("is compensated when the saga that called it fails", async () => {
    const log: string[] = [];
    const saga = workflow({
      name: "saga",
      async run(_, ctx) {
        await ctx.call(subagent(caller("clerk", [booking("flight", log)])), { prompt: "Book." });
        throw new Error("No rooms");
      },
    });
    expect((await (await stage()).session(saga, "s").run({})).status).toBe("failed");
    expect(log).toEqual(["flight", "no flight"]);
  });
});
