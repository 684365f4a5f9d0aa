import { existsSync } from "node:fs";
import { expect, onTestFinished } from "vitest";
import { knowledge } from "../../src/coding/knowledge/index.ts";
import { Memory } from "../../src/coding/knowledge/memory.ts";
import { NO_USAGE } from "../../src/core/usage.ts";
import { agent, type Model, open, tool } from "../../src/index.ts";
import { test, until, type World } from "../support/world.ts";

const traces = (world: World, word: string) => world.shell(`grep -rlai ${word} "$PERDURE_HOME" || true`);

/** Makes one call, and then answers. */
const calling = (name: string, input: object): Model => ({
  id: "scripted",
  window: async () => 100_000,
  reply: async (_, { step }) =>
    step
      ? { parts: [{ type: "text", text: "Done." }], calls: [], usage: NO_USAGE }
      : { parts: [], calls: [{ name, arguments: JSON.stringify(input) }], usage: NO_USAGE },
});

async function scene(world: World, tenant = "default") {
  const home = `${world.home}/.perdure`;
  const runtime = await open({ store: `${home}/store.db` });
  onTestFinished(() => runtime.close());
  world.shell(`mkdir -p "$PERDURE_HOME/workspaces/${tenant}/s"`);
  const workspace = `${home}/workspaces/${tenant}/s`;
  const model = calling("memory", { action: "add", name: "facts", text: "canary fact" });
  const subject = agent({ name: "a", model, tools: knowledge({ home, workspace }).tools });
  const memory = new Memory({ home, workspace, tenant });
  await memory.change({ scope: "project", name: "facts", edit: () => "earlier fact" });
  const session = runtime.session(subject, "s", { tenant, workspace });
  await session.run("Remember the canary.");
  await memory.change({ scope: "project", name: "facts", edit: (text) => `${text}later fact` });
  return { runtime, session, memory, workspace, home };
}

test("a tenant's session goes with its workspace, memory and schedule, while the store stays open", async ({
  world,
}) => {
  const { runtime, session, memory, workspace, home } = await scene(world, "acme");
  world.shell(`echo canary > ${workspace}/file`);
  await session.schedule("daily", "Feed the canary.", { cron: "0 9 * * *" });
  expect(await session.delete({ home })).toEqual({ deleted: ["s"], kept: [] });
  expect([traces(world, "canary"), await runtime.store.list({ limit: 9 })]).toEqual(["", []]);
  expect(memory.read("project", "facts")).toBe("earlier fact\nlater fact\n");
});

test("the operator's memory and a fork are named as kept, and only its own typed lines go", async ({ world }) => {
  const { session, memory, workspace, home } = await scene(world);
  world.shell(`printf '"Remember the canary."\\n"Other."\\n' > "$PERDURE_HOME/history.jsonl"`);
  const fork = await session.fork("copy");
  expect((await session.delete({ home })).kept.map(({ kind }) => kind)).toEqual(["workspace", "memory", "fork"]);
  expect((await fork.delete({ home })).kept).toEqual([]);
  expect(traces(world, "canary").trim()).toBe(`${memory.folder("project")}/facts.md`);
  expect([existsSync(workspace), world.shell('cat "$PERDURE_HOME/history.jsonl"')]).toEqual([false, '"Other."\n']);
});

test("a running session is interrupted and deleted", async ({ world }) => {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  let started = false;
  const wait = tool({
    name: "wait",
    description: "Waits.",
    readOnly: true,
    run(_, { signal }) {
      started = true;
      return new Promise((resolve) => signal.addEventListener("abort", resolve));
    },
  });
  const session = runtime.session(agent({ name: "a", model: calling("wait", {}), tools: [wait] }), "s");
  const running = session.run("Go.");
  await until(() => started);
  expect((await session.delete({ home: world.home })).deleted).toEqual(["s"]);
  expect([(await running).status, await runtime.list()]).toEqual(["interrupted", []]);
});

test("an erased event goes from a fork too", async ({ world }) => {
  const { session } = await scene(world);
  await session.fork("copy");
  let seq = 0;
  for await (const event of session.events()) if (event.type === "message.received") seq = event.seq;
  await world.perdure("erase", "s", "--event", String(seq)).exits(0);
  expect(traces(world, "Remember")).toBe("");
});

test("doctor finds a damaged page", async ({ world }) => {
  const { runtime } = await scene(world);
  await runtime.close();
  world.shell(`cd "$PERDURE_HOME"; at=$(grep -abo 'canary fact' store.db | head -1 | cut -d: -f1)
    dd if=/dev/zero of=store.db bs=1024 seek=$((at / 1024)) count=1 conv=notrunc 2>/dev/null`);
  expect((await world.perdure("doctor").exits(1)).stdout).toMatch(/problem +store +.*damaged/);
});
