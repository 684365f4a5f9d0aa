import { expect, onTestFinished } from "vitest";
import { agent, open, workflow } from "../../src/index.ts";
import { usage } from "../../src/observe/index.ts";
import { createServer } from "../../src/server/index.ts";
import { scriptedModel, virtualClock } from "../../src/testing/index.ts";
import { startCollector } from "../observe/collector.ts";
import { test } from "./fixtures.ts";

const [TRACE, SPAN] = ["4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"];
const model = scriptedModel(() => ({ text: "Done.", usage: { inputTokens: 10, outputTokens: 1 } }));
const talker = agent({ name: "talker", model });

test("an operator finds a tenant's failed workflow, sees where it threw, and retries it", async ({ world }) => {
  const module = world.module(`
    import { existsSync } from "node:fs";
    import { workflow } from "perdure";
    function printLabel() { return existsSync("paper") ? "printed" : undefined.length; }
    export default workflow({ name: "ship", run: (_, ctx) => ctx.step("label", printLabel) });`);
  await world.perdure("run", "{}", "--agent", module, "--session", "s", "--tenant", "acme").exits(1);
  expect((await world.perdure("sessions", "--failed", "--all-tenants").exits(0)).stdout).toMatch(/acme +s +failed/);
  expect((await world.perdure("status", "s", "--tenant", "acme").exits(0)).stdout).toContain("at printLabel");
  world.write("paper", "");
  await world.perdure("retry", "s").exits(2);
  expect((await world.perdure("retry", "s", "--tenant", "acme").exits(0)).stdout).toContain("printed");
});

test("a session is stuck once its timer is overdue, and not while it only waits", async () => {
  const clock = virtualClock();
  const nap = workflow({ name: "nap", run: ({ time }, ctx) => ctx.sleep(time) });
  const runtime = await open({ store: ":memory:", clock });
  onTestFinished(() => runtime.close());
  for (const time of ["1h", "9h", "soon"]) await runtime.session(nap, time).run({ time });
  const names = async (query) => (await runtime.list(query)).map(({ session }) => session);
  expect([await names({ stuck: true }), await names({ failed: true })]).toEqual([[], ["soon"]]);
  await clock.advance("2h");
  expect(await names({ stuck: true })).toEqual(["1h"]);
});

test("usage is given for a turn and by user, and forgets a deleted user's name", async ({ world }) => {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const boss = workflow({ name: "boss", run: async (_, ctx) => (await ctx.spawn(talker, "Go.")).text });
  const shared = runtime.session(talker, "shared");
  await shared.run("Hi.", { by: "ann", id: "first" });
  const totals = { usage: { inputTokens: 20 }, turnUsage: { inputTokens: 10 } };
  expect(await shared.run("Hi.", { by: "bob" })).toMatchObject(totals);
  expect(await shared.run("Hi.", { id: "first" })).toMatchObject(totals);
  expect((await runtime.session(boss, "own", { owner: "bob" }).run({})).turnUsage?.inputTokens).toBe(10);
  const byUser = async () =>
    (await usage(runtime, { by: ["user"] })).rows.map((row) => `${row.user} ${row.inputTokens}`);
  expect(await byUser()).toEqual(["ann 10", "bob 20"]);
  await runtime.deleteUser("bob", { home: world.path("../home") });
  expect(await byUser()).toEqual([" 20", "ann 10"]);
});

test("a server's turns join the request's trace, and show in its metrics", async ({ world }) => {
  const collector = await startCollector();
  const boss = workflow({ name: "boss", run: async (_, ctx) => (await ctx.spawn(talker, "Go.")).text });
  const store = world.path("../app.db");
  const authenticate = ({ headers }: Request) =>
    headers.has("tenant") ? { tenant: `${headers.get("tenant")}`, user: "ann", scopes: ["read", "write"] } : undefined;
  const server = await createServer({ store, agents: [boss], authenticate, workspaces: world.path("../workspaces") });
  onTestFinished(() => server.close());
  const ask = (path: string, headers = {}, body?: string) =>
    server.fetch(new Request(`http://127.0.0.1${path}`, { method: body ? "POST" : "GET", headers, body }));
  const staff = { tenant: "default" };
  await ask("/v1/sessions/s/messages", { ...staff, traceparent: `00-${TRACE}-${SPAN}-01` }, '{"text":"{}"}');
  await ask("/v1/sessions/s/result", staff);
  expect([(await ask("/metrics")).status, (await ask("/metrics", { tenant: "acme" })).status]).toEqual([401, 403]);
  expect(await (await ask("/metrics", staff)).text()).toContain('perdure_tokens_total{kind="input"} 10\n');

  Object.assign(world.env, collector.env);
  await world.perdure("trace", "s", "--store", store).exits(0);
  const spans = collector.spans();
  expect(spans.map(({ name }) => name)).toContain("invoke_agent talker");
  expect(new Set(spans.map((span) => `${span.traceId} ${span.attributes["user.id"]}`))).toEqual(
    new Set([`${TRACE} ann`]),
  );
  expect(spans.filter((span) => span.parentSpanId === SPAN).map(({ name }) => name)).toEqual(["invoke_workflow boss"]);
});
