import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { beforeAll, describe, expect } from "vitest";
import { freePort } from "../../src/cluster/local-postgres.ts";
import { Quotas } from "../../src/host/quotas.ts";
import { agent, type Session } from "../../src/index.ts";
import { startCollector } from "../observe/collector.ts";
import { lacks } from "../support/programs.ts";
import { test, type World } from "../support/world.ts";
import { cannotHave, dataFolder, eventsOf, sender, startServers, startWorker, until } from "./fleet.ts";
import { startGateway } from "./gateway.ts";

/** PERDURE_STEPS=5000 runs the long form. */
const STEPS = Number(process.env.PERDURE_STEPS ?? 40);
const NAMED = agent({ name: "clerk" });

const clerk = (world: World, body: string, version = "v1") =>
  world.module(
    `import { appendFileSync, existsSync } from "node:fs";
     import { setTimeout as sleep } from "node:timers/promises";
     import { agent, subagent, tool, workflow } from "perdure";
     import { scriptedModel } from "perdure/testing";
     const once = ({ step }) => step % 2 ? { text: "${version} " + process.pid } : { calls: [{ name: "act" }] };
     const held = tool({ name: "act", description: "", async run() {
       appendFileSync("acts", process.pid + "\\n");
       while (!existsSync("go")) await sleep(20);
     } });
     export default agent({ name: "clerk", version: "${version}", ${body} });`,
    `${version}.mjs`,
  );
const HELD = "model: scriptedModel(once), tools: [held]";

async function answerOf(session: Session): Promise<string> {
  await until(async () => (await session.status()).state === "idle");
  const reply = (await eventsOf(session)).findLast(({ type }) => type === "model.replied");
  return Object(reply?.content?.[0]).text;
}

test("a worker refuses a store that others cannot share", async ({ world }) => {
  expect((await world.perdure("worker").exits(2)).stderr).toContain("postgres://");
});

describe.skipIf(await cannotHave("postgres", "temporal"))("workers (need PostgreSQL and Temporal)", () => {
  let servers: Awaited<ReturnType<typeof startServers>>;
  beforeAll(async () => {
    servers = await startServers();
    return servers.stop;
  });

  /** A database and a task queue of the test's own. */
  async function fleet(world: World) {
    const name = `t${randomBytes(6).toString("hex")}`;
    const client = new pg.Client(servers.postgres.url);
    await client.connect();
    await client.query(`CREATE DATABASE ${name}`).finally(() => client.end());
    const store = servers.postgres.url.replace(/postgres$/, name);
    world.env.PERDURE_STORE = store;
    const hire = (...flags: string[]) => startWorker(world, store, servers.temporal.address, "--queue", name, ...flags);
    return { runtime: await sender(store), hire, store, queue: name };
  }

  test("on SIGTERM a worker ends its running call, and another finishes the turn", async ({ world }) => {
    const { runtime, hire } = await fleet(world);
    const flags = ["--agent", clerk(world, HELD)];
    const first = await hire(...flags);
    expect(await (await first.get("/healthz?ready")).text()).toBe("ready\n");
    const session = runtime.session(NAMED, "s");
    await session.send("Go.");
    await world.written("acts");
    expect(await (await first.get("/metrics")).text()).toMatch(
      /delay_seconds_count 1\n.*_running 1\n.*_waiting 0\n.*_due 0\n/s,
    );

    first.running.child.kill("SIGTERM");
    await until(async () => (await first.get("/healthz?ready")).status === 503);
    expect((await first.get("/healthz")).status).toBe(200);
    world.write("go", "");
    await first.running.exits(0);
    expect(first.lines().map(({ event }) => event)).toEqual(["started", "draining", "rested", "closed"]);
    const second = await hire(...flags);
    expect(await answerOf(session)).toBe(`v1 ${second.pid}`);
    expect(world.read("acts")).toBe(`${first.pid}\n`);
  });

  test("a background child survives its worker's death, and its parent hears of its end", async ({ world }) => {
    const { runtime, hire } = await fleet(world);
    const child = 'agent({ name: "child", model: scriptedModel(once), tools: [{ ...held, recovery: "retry" }] })';
    const lead = `({ step, messages }) => step ? { text: /has ended .ok/.test(JSON.stringify(messages)) ? "Heard." : "Waiting." } : { calls: [{ name: "child", input: { prompt: "Act." } }] }`;
    const flags = [
      "--agent",
      clerk(world, `model: scriptedModel(${lead}), tools: [subagent(${child}, { background: true })]`),
    ];
    const first = await hire(...flags);
    const session = runtime.session(NAMED, "s");
    await session.send("Go.");
    await world.written("acts");
    await first.crash();
    world.write("go", "");
    const second = await hire(...flags);
    expect(await answerOf(session)).toBe("Heard.");
    expect(world.read("acts")).toBe(`${first.pid}\n${second.pid}\n`);
  });

  test("a tenant's concurrency holds across workers", async ({ world }) => {
    const { runtime, hire } = await fleet(world);
    await new Quotas(runtime.store.documents).set("acme", { concurrency: 2 });
    const flags = ["--agent", clerk(world, HELD), "--concurrency", "2"];
    const workers = await Promise.all([hire(...flags), hire(...flags)]);
    const sessions = ["a", "b", "c", "d"].map((name) => runtime.session(NAMED, name, { tenant: "acme" }));
    for (const session of sessions) await session.send("Go.");
    const refusals = async () => {
      const pages = await Promise.all(workers.map(async ({ get }) => (await get("/metrics")).text()));
      return pages.reduce((sum, page) => sum + Number(/quota-concurrency"} (\d+)/.exec(page)?.[1] ?? 0), 0);
    };
    const acts = () => (world.exists("acts") ? world.read("acts").trim().split("\n").length : 0);
    await until(async () => acts() >= 2 && (await refusals()) >= 4);
    expect(acts()).toBe(2);
    world.write("go", "");
    for (const session of sessions) expect(await answerOf(session)).toMatch(/^v1/);
  });

  test(
    "a long turn with a timer leaves Temporal a short history, with none of its words",
    async ({ world }) => {
      const { runtime, hire } = await fleet(world);
      const long = `limits: { steps: Infinity },
      model: scriptedModel(({ step }) => step > ${STEPS} ? { text: "PRIVATE" }
        : { calls: [{ name: step < ${STEPS} ? "read" : "nap", input: { step } }] }),
      tools: [
        tool({ name: "read", description: "", readOnly: true, run: ({ step }) => step + "PRIVATE.\\n".repeat(11_400) }),
        workflow({ name: "nap", run: (_, ctx) => ctx.sleep("1s") }),
      ]`;
      await hire("--agent", clerk(world, long));
      const session = runtime.session(NAMED, "long");
      await session.send("PRIVATE");
      const row = () => runtime.store.find("default", { name: "long" });
      await expect
        .poll(async () => (await row())?.index, { timeout: 90_000 + STEPS * 50 })
        .toMatchObject({
          state: "idle",
          summary: expect.stringContaining(`"steps":${STEPS + 2}`),
        });
      const flags = ["--address", servers.temporal.address, "-w", `perdure-${(await row())?.id}`, "-o", "json"];
      const { stdout } = await promisify(execFile)("temporal", ["workflow", "show", ...flags], { env: world.env });
      const payloads = [...stdout.matchAll(/"data":\s*"(.*?)"/g)].map(([, data = ""]) => atob(data)).join();
      expect(payloads).toContain('"tenant":"default"');
      expect(stdout + payloads).not.toContain("PRIVATE");
      expect(JSON.parse(stdout).events.length).toBeLessThan(60);
    },
    240_000 + STEPS * 50,
  );

  test("each session runs on a worker that has its version, until it is moved", async ({ world }) => {
    const { runtime, hire } = await fleet(world);
    world.write("go", "");
    const [v1, v2] = [clerk(world, HELD), clerk(world, HELD, "v2")];
    await world.perdure("versions", "rollout", "clerk", "v1=50", "v2=50").exits(0);
    const [old, fresh] = await Promise.all([hire("--agent", v1), hire("--agent", v2)]);
    const sessions = ["a", "b", "c", "d", "e", "f"].map((name) => runtime.session(NAMED, name));
    const answers = () => Promise.all(sessions.map((session) => session.send("Go.").then(() => answerOf(session))));
    const first = await answers();
    expect(new Set(first)).toEqual(new Set([`v1 ${old.pid}`, `v2 ${fresh.pid}`]));
    await world.perdure("versions", "rollout", "clerk", "v2=100").exits(0);
    expect(await answers()).toEqual(first);

    await old.running.kill("SIGTERM");
    await world.perdure("versions", "migrate", v2).exits(0);
    expect(new Set(await answers())).toEqual(new Set([`v2 ${fresh.pid}`]));
  });

  test("a worker counts the attempt that a dead one lost, and sends the spans of both", async ({ world }) => {
    const { runtime, hire } = await fleet(world);
    const collector = await startCollector();
    Object.assign(world.env, collector.env, { OTEL_BSP_SCHEDULE_DELAY: "600000" });
    const module = clerk(world, 'model: scriptedModel(once), tools: [{ ...held, recovery: "retry" }]');
    const first = await hire("--agent", module);
    const session = runtime.session(NAMED, "s");
    await session.send("Go.");
    await world.written("acts");
    await first.crash();
    world.write("go", "");
    const second = await hire("--agent", module);
    expect(await answerOf(session)).toBe(`v1 ${second.pid}`);
    expect(await (await second.get("/metrics")).text()).toMatch(/lost_attempts_total 1\n.*takeovers_total 1\n/s);
    await second.running.kill("SIGTERM");
    const operations = collector.spans().map(({ attributes }) => attributes["gen_ai.operation.name"]);
    expect(operations.filter((name) => name === "chat")).toHaveLength(2);
    expect(operations).toEqual(expect.arrayContaining(["execute_tool", "invoke_agent"]));
    expect(new Set(collector.spans().map(({ traceId }) => traceId)).size).toBe(1);
    expect(collector.metrics()).not.toEqual([]);
  });

  test.skipIf(lacks("openssl"))("Temporal is reached over TLS, with a key and a certificate", async ({ world }) => {
    const { runtime, store, queue } = await fleet(world);
    const { address, settings } = await startGateway(world, servers.temporal.address);
    world.write("go", "");
    const refusal = async (change: object) => {
      Object.assign(world.env, settings, change);
      return (await world.perdure("worker", "--temporal", address, "--queue", queue).exits(2)).stderr;
    };
    const [key, authority] = await Promise.all([
      refusal({ TEMPORAL_API_KEY: "the-wrong-key" }),
      refusal({ TEMPORAL_TLS_SERVER_NAME: "another.test" }),
    ]);
    expect(key).toMatch(/The key is wrong.* TEMPORAL_API_KEY/);
    expect(key).not.toContain("the-wrong-key");
    expect(authority).toMatch(/certificate.* TEMPORAL_TLS/i);
    Object.assign(world.env, settings);
    const worker = await startWorker(world, store, address, "--queue", queue, "--agent", clerk(world, HELD));
    const session = runtime.session(NAMED, "s");
    await session.send("Go.");
    expect(await answerOf(session)).toBe(`v1 ${worker.pid}`);
  });

  test("a timer and a running turn go on when Temporal has lost its data", async ({ world }) => {
    const { runtime, hire } = await fleet(world);
    const napping = `model: scriptedModel(({ step }) => [{ calls: [{ name: "act" }] }, { calls: [{ name: "nap" }] }][step] ?? { text: "Done." }),
      tools: [held, workflow({ name: "nap", run: (_, ctx) => ctx.sleep("2s") })]`;
    const worker = await hire("--agent", clerk(world, napping));
    const [sleeper, runner] = [runtime.session(NAMED, "sleeper"), runtime.session(NAMED, "runner")];
    world.write("go", "");
    await sleeper.send("Go.");
    await until(async () => (await eventsOf(sleeper)).some(({ type }) => type === "call.parked"));
    rmSync(world.path("go"));
    await runner.send("Go.");
    await until(() => world.read("acts") === `${worker.pid}\n`.repeat(2));
    await servers.temporal.restart(async () => {
      const data = join(servers.folder, "temporal");
      rmSync(data, { recursive: true });
      mkdirSync(data);
    });
    world.write("go", "");
    expect([await answerOf(sleeper), await answerOf(runner)]).toEqual(["Done.", "Done."]);
    expect(world.read("acts")).toBe(`${worker.pid}\n`.repeat(2));
  });

  test("a worker says where it looked for Temporal", async ({ world }) => {
    world.env.TEMPORAL_ADDRESS = `127.0.0.1:${await freePort()}`;
    const { stderr } = await world.perdure("worker", "--store", servers.postgres.url).exits(2);
    expect(stderr).toContain(`Cannot use Temporal at ${world.env.TEMPORAL_ADDRESS}`);
  });

  test("one command starts a cluster that runs what it is sent, and SIGTERM stops it", async ({ world }) => {
    const folder = dataFolder();
    world.write("go", "");
    const cluster = world.perdure(
      "cluster",
      "--dir",
      folder,
      "--workers",
      "1",
      "--agent",
      clerk(world, HELD),
      "--json",
    );
    try {
      const { store } = JSON.parse(await until(() => cluster.output.stdout));
      const session = (await sender(store)).session(NAMED, "s");
      await session.send("Go.");
      expect(await answerOf(session)).toMatch(/^v1/);
    } finally {
      cluster.child.kill("SIGTERM");
      await cluster.finally(() => rmSync(folder, { recursive: true }));
    }
    expect((await cluster.exits(0)).stderr).toContain('"event":"closed"');
  });
});
