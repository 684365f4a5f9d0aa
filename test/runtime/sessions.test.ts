import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { textOf } from "../../src/core/content.ts";
import { fold } from "../../src/core/fold.ts";
import { agent, NeverBegan, open, tool } from "../../src/index.ts";
import { scriptedModel, virtualClock } from "../../src/testing/index.ts";

const define = (name, run, more) => tool({ name, description: name, run, ...more });
const call = (name, input) => ({ calls: [{ name, input }] });
const hang = (_, { signal }) => pause(60_000, "late", { signal });

/** A session whose model plays `script`: a function, or a reply for each step and then "done". */
async function start(script, tools = [], { store = ":memory:", clock = undefined, ...more } = {}) {
  const requests = [];
  const model = scriptedModel((request) => {
    requests.push(request);
    return Array.isArray(script) ? (script[request.step] ?? { text: "done" }) : script(request);
  });
  const subject = agent({ name: "subject", model, tools, ...more });
  const runtime = await open({ store, agents: [subject], clock });
  onTestFinished(() => runtime.close({ grace: 0 }));
  const session = runtime.session(subject, "s");
  const events = async () => {
    const all = [];
    for await (const event of session.events()) all.push(event);
    return all;
  };
  const started = () =>
    expect.poll(async () => (await events().catch(() => [])).some(({ type }) => type === "call.started")).toBe(true);
  return { runtime, session, requests, events, started, results: () => requests.at(-1).results };
}

function storeFile() {
  const folder = mkdtempSync(join(tmpdir(), "perdure-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return join(folder, "store.db");
}

describe("the gateway", () => {
  test("gives a tool its input as its schema parsed it, and tells the model how to fix the rest", async () => {
    const input = z.object({ count: z.number(), unit: z.string().default("kg") });
    const deep = `{"a":${"[".repeat(5000)}${"]".repeat(5000)}}`;
    const calls = [{ count: 2 }, { count: "two" }, '{"count":', deep].map((input) => ({ name: "weigh", input }));
    const { session, results } = await start(
      [{ calls: [...calls, { name: "wiegh" }] }],
      [define("weigh", (input) => input, { input })],
    );
    await session.run("Go.");
    const expected = [/"unit":"kg"/, /count: .*number/, /valid JSON/, /nest more than/, /no tool named "wiegh".*weigh/];
    expect(results()).toEqual(expected.map((pattern) => expect.stringMatching(pattern)));
  });

  test("a tool that changes its input, or returns what JSON cannot hold, spoils nothing", async () => {
    const meddle = (input) => Object.assign(input, { self: input });
    const { session, requests, results } = await start([call("meddle", { a: 1 })], [define("meddle", meddle)]);
    expect((await session.run("Go.")).text).toBe("done");
    expect(requests[1].messages[1].calls[0].input).toEqual({ a: 1 });
    expect(results()[0]).toMatch(/The call ran, but its result was lost/);
  });

  test("a write waits for earlier reads, and later reads wait for it", async () => {
    const order = [];
    const run = async ({ id }) => {
      order.push(`+${id}`);
      await pause(5);
      order.push(`-${id}`);
    };
    const calls = ["read", "read", "write", "read"].map((name, id) => ({ name, input: { id } }));
    const { session } = await start([{ calls }], [define("read", run, { readOnly: true }), define("write", run)]);
    await session.run("Go.");
    expect(order).toEqual(["+0", "+1", "-0", "-1", "+2", "-2", "+3", "-3"]);
  });

  test("calls past a tool's rate wait their turn", async () => {
    const clock = virtualClock(0);
    const times = [];
    const ping = define("ping", () => times.push(clock.now()), { rateLimit: { calls: 2, per: "1m" } });
    const { session } = await start(
      [0, 1, 2].map((n) => call("ping", { n })),
      [ping],
      { clock },
    );
    const running = session.run("Go.");
    await expect.poll(() => [times.length, clock.next]).toEqual([2, 60_000]);
    await clock.advance("1m");
    await running;
    expect(times).toEqual([0, 0, 60_000]);
  });

  test("only an effect that never began is tried again by itself", async () => {
    const tries = { shy: 0, broken: 0 };
    const shy = define("shy", () => (++tries.shy < 2 ? Promise.reject(new NeverBegan("refused")) : "sent"));
    const broken = define("broken", () => Promise.reject(new Error(`broke ${++tries.broken}`)));
    const { session, results } = await start([{ calls: [{ name: "shy" }, { name: "broken" }] }], [shy, broken]);
    await session.run("Go.");
    expect(results()).toEqual(["sent", expect.stringMatching(/broke 1/)]);
  });

  test("a read that times out is an error for the model, and a huge result keeps its ends", async () => {
    const tools = [
      define("slow", hang, { readOnly: true, timeout: 10 }),
      define("big", () => `head${"😀".repeat(90_000)}tail`),
    ];
    const { session, results } = await start([{ calls: [{ name: "slow" }, { name: "big" }] }], tools);
    await session.run("Go.");
    const [slow, big] = results();
    expect(slow).toMatch(/timed out/);
    expect(big).toMatch(/^head.*characters cut.*tail$/s);
    expect([big.length < 60_000, big.isWellFormed()]).toEqual([true, true]);
  });

  test("a check cannot clear an attempt that ignored its timeout and may still act", async () => {
    const deaf = define("deaf", () => new Promise(() => {}), { timeout: 1, recovery: () => ({ outcome: "not-done" }) });
    const { session } = await start([call("deaf")], [deaf]);
    expect((await session.run("Go.")).waiting).toMatchObject([{ kind: "unknown-outcome", tool: "deaf" }]);
  });
});

describe("approvals", () => {
  test("a step's approvals open together, run in the model's order, and keep their first answer", async () => {
    const paid = [];
    const calls = ["ann", "bob"].map((to) => ({ name: "pay", input: { to } }));
    const { session, events } = await start(
      [{ calls }],
      [define("pay", ({ to }) => paid.push(to), { approval: true })],
    );
    const [ann, bob] = (await session.run("Go.")).waiting;
    await expect(session.approve()).rejects.toThrow(/several open/);
    expect([await session.approve(bob.id, { by: "carol" }), await session.deny(bob.id)]).toEqual([true, false]);
    expect((await session.resume()).waiting).toEqual([ann]);
    await session.approve();
    await session.resume();
    expect(paid).toEqual(["ann", "bob"]);
    expect((await events()).find(({ type }) => type === "wait.answered").data.by).toBe("carol");
  });

  test("a changed tool voids its approval", async () => {
    const store = storeFile();
    const first = await start([call("pay")], [define("pay", () => "paid", { approval: true })], { store });
    await first.session.run("Go.");
    await first.session.approve();
    const changed = define("pay", () => "paid", { approval: true, description: "Pays double." });
    expect((await (await start([], [changed], { store })).session.resume()).status).toBe("waiting");
  });

  test("an export carries no approval with it, whether or not that had reached the log", async () => {
    const paid = [];
    const tools = [define("pay", () => paid.push(1), { approval: true })];
    const original = await start([call("pay")], tools);
    await original.session.run("Go.");
    await original.session.approve(undefined, { scope: "session" });
    const { runtime } = await start([], tools);
    const imported = await runtime.import(original.session.export());
    expect([(await imported.resume()).status, paid]).toEqual(["waiting", []]);
    await imported.approve();
    expect([(await imported.resume()).status, paid]).toEqual(["completed", [1]]);
  });
});

describe("limits", () => {
  const spend = ({ step }) => ({ ...call("note", { step }), usage: { inputTokens: 100, cost: 1 } });
  test.each([
    ["steps", { steps: 3 }, spend, 3],
    ["steps", { steps: 0 }, spend, 0],
    ["cost", { cost: 2 }, () => ({ ...call("note"), usage: { inputTokens: 1 } }), 1],
    ["failures", {}, ({ step }) => call(`missing${step}`), 10],
    ["repeats", {}, ({ step }) => call("note", { side: step % 2 }), 12],
  ])("%s ends the turn, given %o", async (name, limits, script, requests) => {
    const started = await start(script, [define("note", () => "ok")], { limits });
    expect(await started.session.run("Go.")).toMatchObject({ status: "limit", error: { code: `limit-${name}` } });
    expect(started.requests.length).toBe(requests);
  });

  test("the same call between new ones is no repeat", async () => {
    const script = ({ step }) => (step === 60 ? { text: "done" } : call("note", { n: step % 2 && step }));
    expect((await (await start(script, [define("note", () => "ok")])).session.run("Go.")).status).toBe("completed");
  });

  test("running time stops a call, and days of waiting do not count", async () => {
    const clock = virtualClock();
    const tools = [define("work", hang, { approval: true, recovery: "report" })];
    const { session, started } = await start([call("work")], tools, { clock, limits: { time: "1m" } });
    await session.run("Go.");
    await clock.advance("3d");
    await session.approve();
    const running = session.resume();
    await started();
    await clock.advance("1m");
    expect(await running).toMatchObject({ status: "limit", error: { code: "limit-time" } });
  });
});

describe("the inbox", () => {
  test("a message delivered again gets its own turn's result, and runs nothing", async () => {
    const { session, requests } = await start([{ text: "one" }, { text: "two" }]);
    await session.run("First.", { id: "a" });
    await session.run("Second.", { id: "b" });
    expect([(await session.run("First.", { id: "a" })).text, requests.length]).toEqual(["one", 2]);
  });

  test("steering joins the next step, and a queued message waits for the turn's end", async () => {
    const meanwhile = define("work", () =>
      Promise.all([session.send("Later.", { queue: true }), session.steer("Now.")]),
    );
    const { session, requests } = await start([call("work")], [meanwhile]);
    await session.run("Go.");
    expect(requests.map(({ messages }) => textOf(messages.at(-1).parts))).toEqual(["Go.", "Now.", "Later."]);
  });

  test("an interrupt with no turn to stop does not stop the next", async () => {
    const { session } = await start([]);
    await session.run("One.");
    await session.interrupt();
    expect((await session.run("Two.")).status).toBe("completed");
  });

  test("an interrupted effect is unknown, and holds back the next turn until a person settles it", async () => {
    const { session, started, requests } = await start([call("charge")], [define("charge", hang)]);
    const controller = new AbortController();
    const running = session.run("Go.", { signal: controller.signal });
    await started();
    controller.abort();
    expect(await running).toMatchObject({ status: "interrupted", waiting: [{ kind: "unknown-outcome" }] });
    expect((await session.run("Again.")).status).toBe("waiting");
    await session.resolve(undefined, { outcome: "done", output: "charged" });
    expect((await session.resume()).status).toBe("completed");
    expect(requests[1].results).toEqual(["charged"]);
  });

  test("runs that overlap in one process share the session", async () => {
    const { session, requests } = await start([]);
    const results = await Promise.all(["a", "b", "c"].map((text) => session.run(text)));
    expect(results.map(({ status }) => status)).toEqual(["completed", "completed", "completed"]);
    expect(requests.at(-1).messages.filter(({ role }) => role === "user").length).toBe(3);
  });
});

describe("ownership", () => {
  test("a second runtime is refused and records nothing, and a closed one leaves the turn to the next", async () => {
    const store = storeFile();
    const first = await start([call("look")], [define("look", hang, { readOnly: true })], { store });
    const running = first.session.run("Go.");
    await first.started();
    const second = await start([call("look")], [define("look", () => "seen", { readOnly: true })], { store });
    await expect(second.session.run("Intruder.")).rejects.toMatchObject({ code: "session-busy" });
    await first.runtime.close({ grace: 0 });
    expect((await running).error.code).toBe("suspended");
    expect((await second.session.status()).state).toBe("suspended");
    await second.runtime.start();
    await expect.poll(async () => (await second.session.status()).state).toBe("idle");
    expect(second.results()).toEqual(["seen"]);
    expect(JSON.stringify(await second.events())).not.toMatch(/Intruder/);
  });

  test("a step with one call costs two commits, and the stored snapshot is the fold of the log", async () => {
    const { runtime, session, events } = await start(
      ({ step }) => (step < 50 ? call("note", { step }) : { text: "done" }),
      [define("note", () => "ok")],
    );
    const commit = runtime.store.commit.bind(runtime.store);
    let commits = 0;
    runtime.store.commit = (given) => ++commits && commit(given);
    await session.run("Go.");
    expect(commits).toBeLessThanOrEqual(2 * 50 + 3);
    const { state } = JSON.parse(await runtime.store.snapshot(await runtime.store.find("default", { name: "s" })));
    expect(state).toEqual(JSON.parse(JSON.stringify(fold(await events()))));
  });

  test("a session goes on after its content was erased", async () => {
    const { runtime, session, requests } = await start([call("note", { secret: 1 })], [define("note", () => "secret")]);
    await session.run("A secret.");
    const row = await runtime.store.find("default", { name: "s" });
    const { digestOf } = await import("../../src/store/chain.ts");
    const stored = (await runtime.store.read(row, 0)).filter(({ content }) => content);
    await runtime.store.erase(
      row,
      stored.map((event) => ({ seq: event.seq, digest: digestOf(event) })),
    );
    expect((await session.run("More.")).status).toBe("completed");
    expect(JSON.stringify(requests.at(-1).messages)).not.toMatch(/secret/);
  });
});
