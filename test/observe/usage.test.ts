import { expect, onTestFinished } from "vitest";
import { agent, open, type Store, tool } from "../../src/index.ts";
import { timeline, usage } from "../../src/observe/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { systemClock } from "../../src/tools/clock.ts";
import { eventsOf } from "../../src/transcript/session-api.ts";
import { test } from "../cli/fixtures.ts";
import { call, say, steps } from "../support/model-server.ts";
import { until } from "../support/world.ts";

const EACH = { inputTokens: 100, cachedTokens: 25, outputTokens: 10, cost: 0.1 };
const talker = agent({ name: "talker", version: "1", model: scriptedModel(() => ({ text: "Done.", usage: EACH })) });
const caller = (called: ReturnType<typeof tool>) =>
  agent({
    name: "caller",
    tools: [called],
    model: scriptedModel(({ step }) => ({
      usage: EACH,
      ...(step ? { text: "Done." } : { calls: [{ name: called.name }] }),
    })),
  });

async function openAt(day: string) {
  const time = { now: Date.parse(day) };
  const runtime = await open({ store: ":memory:", clock: { ...systemClock, now: () => time.now } });
  onTestFinished(() => runtime.close());
  return { runtime, time };
}

test("a child's work and a fork's past count once, by day, tenant, agent and version", async () => {
  const { runtime, time } = await openAt("2020-01-31T23:59Z");
  const delegate = tool({
    name: "delegate",
    description: "",
    recovery: "replay",
    run: (_, ctx) => ctx.spawn(talker, "Go."),
  });
  const session = runtime.session(caller(delegate), "a");
  await session.run("Go.");
  time.now += 120_000;
  await (await session.fork("b")).run("Again.");
  await runtime.session(talker, "a", { tenant: "acme" }).run("Hello.");

  const { rows, total } = await usage(runtime, { by: ["day", "tenant", "agent", "version"] });
  expect(rows.map((row) => [row.day, row.tenant, row.agent, row.version, row.requests, row.calls])).toEqual([
    ["2020-01-31", "default", "caller", "", 2, 1],
    ["2020-01-31", "default", "talker", "1", 1, 0],
    ["2020-02-01", "acme", "talker", "1", 1, 0],
    ["2020-02-01", "default", "caller", "", 1, 0],
  ]);
  expect(total).toMatchObject({ cost: 0.5, inputTokens: 500, cachedShare: 0.25 });
  const bySession = await usage(runtime, { by: ["session"], tenant: "default" });
  expect(bySession.rows.map((row) => [row.session, row.cost])).toEqual([
    ["a", Number((await session.status()).usage.cost?.toFixed(9))],
    ["b", 0.1],
  ]);
  expect((await usage(runtime, { tenant: "default", since: "2020-02-01" })).total.requests).toBe(1);
  expect((await usage(runtime, { rebuild: true })).total).toEqual(total);
  await expect(usage(runtime, { since: "2020-02-30" })).rejects.toMatchObject({ code: "invalid-query" });
});

test("totals from before models and sessions were counted are split up, and keep what deleted sessions used", async () => {
  const { runtime } = await openAt("2020-01-01");
  const session = runtime.session(talker, "kept");
  await session.run("Hello.");
  const { store } = runtime;
  const { id } = Object(await store.find("default", { name: "kept" }));
  const figures = {
    cost: 0.3,
    inputTokens: 300,
    cachedTokens: 75,
    outputTokens: 30,
    requests: 3,
    unpriced: 0,
    calls: 0,
  };
  const cell = { day: "2020-01-01", tenant: "default", agent: "talker", version: "1", sandboxSeconds: 0, ...figures };
  const old = {
    "usage/head": { batch: 1, first: 0, since: Date.now(), running: [] },
    "usage/day/2020-01-01": { batch: 1, value: [cell] },
    [`usage/session/${id}/default`]: { batch: 1, value: { seq: (await eventsOf(session)).length } },
  };
  for (const [key, value] of Object.entries(old)) await store.documents.swap("", key, undefined, JSON.stringify(value));
  await session.run("Again.");

  const { rows, total } = await usage(runtime, { by: ["session", "model"] });
  expect(rows.map((row) => [row.session, row.model, row.cost])).toEqual([
    ["", "", 0.2],
    ["kept", (await session.status()).model, 0.2],
  ]);
  expect((await usage(runtime)).total).toEqual(total);
});

test("a session that is deleted before anyone asks is still counted, once", async () => {
  const { runtime } = await openAt("2020-01-01");
  await runtime.session(talker, "hers", { owner: "ada" }).run("Hello.");
  await runtime.deleteUser("ada");
  const session = runtime.session(talker, "s");
  await session.run("Hello.");
  expect((await usage(runtime)).total.requests).toBe(2);
  await session.run("Again.");
  await session.delete();
  expect((await usage(runtime, { by: ["user"] })).rows).toMatchObject([{ user: "", requests: 3 }]);
});

test("a deleted user's name leaves the figures by session too", async () => {
  const { runtime } = await openAt("2020-01-01");
  await runtime.session(talker, "hers", { owner: "ada" }).run("Hello.");
  const report = async () => (await usage(runtime, { by: ["session", "user"] })).rows;
  expect(await report()).toMatchObject([{ session: "hers", user: "ada", cost: 0.1 }]);
  await runtime.deleteUser("ada");
  expect(await report()).toMatchObject([{ session: "", user: "", cost: 0.1 }]);
});

test("a session that has run for long is still followed, and settled ones are not read again", async () => {
  const { runtime, time } = await openAt("2020-01-01");
  let finish: (() => void) | undefined;
  const bash = tool({ name: "bash", description: "", run: () => new Promise<void>((resolve) => (finish = resolve)) });
  await runtime.session(talker, "settled").run("Hello.");
  const running = runtime.session(caller(bash), "long").run("Go.");
  await until(() => finish);
  expect((await usage(runtime)).total).toMatchObject({ requests: 2, calls: 0 });
  time.now += 2500;
  finish?.();
  await running;
  expect((await usage(runtime)).total).toMatchObject({ requests: 3, calls: 1, sandboxSeconds: 2.5 });
  const { documents } = runtime.store;
  const unreadable = { documents, list: (query) => runtime.store.list(query) } as Store;
  expect((await usage({ store: unreadable })).total.requests).toBe(3);
});

test("nothing counts twice, wherever a reader dies and however many race", async () => {
  for (let writes = 0, died = true; died; writes++) {
    const { runtime, time } = await openAt("2020-01-01");
    for (const name of ["a", "b", "c"]) {
      await runtime.session(talker, name).run("Hello.");
      time.now += 86_400_000;
    }
    const { store } = runtime;
    let left = writes;
    const swap: Store["documents"]["swap"] = (...given) =>
      left-- > 0 ? store.documents.swap(...given) : Promise.reject(new Error("Killed"));
    const dying = {
      documents: { ...store.documents, swap },
      list: store.list.bind(store),
      read: store.read.bind(store),
    } as Store;
    died = await usage({ store: dying }).then(
      () => false,
      () => true,
    );
    const reports = await Promise.all([usage(runtime), usage(runtime), usage(runtime)]);
    for (const { rows } of reports) expect(rows.map(({ requests }) => requests)).toEqual([1, 1, 1]);
    expect(died || writes > 7).toBe(true);
  }
});

test("a timeline shows an approval as a wait of its call, and no crash", async () => {
  const { runtime, time } = await openAt("2020-01-01");
  const session = runtime.session(
    caller(tool({ name: "send", description: "", approval: true, run: () => "sent" })),
    "s",
  );
  await session.run("Go.");
  time.now += 5000;
  await session.approve();
  await session.resume();
  const spans = timeline(await eventsOf(session));
  expect(spans.map(({ kind, status, start, end = 0 }) => [kind, status, end - start])).toEqual([
    ["turn", "completed", 5000],
    ["model", "ok", 0],
    ["call", "ok", 5000],
    ["wait", "approve", 5000],
    ["model", "ok", 0],
  ]);
  expect(spans[3]?.parent).toBe(spans[2]?.seq);
});

test("the command agrees with the session's own figures, and says what has no price", async ({
  world,
  server,
  run,
}) => {
  server.script = steps(call("bash", { command: "sleep 0.1" }), say("Done."));
  const { json } = await run("Go.", "--json").exits(0);
  const { total } = (await world.perdure("usage", "--since", "7d", "--json").exits(0)).json;
  expect(total).toMatchObject({ ...json.usage, calls: 1, unpriced: 2 });
  expect(total.sandboxSeconds).toBeGreaterThanOrEqual(0.1);
  const { stdout, stderr } = await world.perdure("usage", "--by", "Agent, version").exits(0);
  expect(stdout).toMatch(/^coding +- +unknown/m);
  expect(stderr).toContain("2 requests with no known price");
});
