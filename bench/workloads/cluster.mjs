// A fleet on real PostgreSQL and Temporal: how steps grow with workers, and what one step costs.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { Client } from "@temporalio/client";
import { DefaultLogger, NativeConnection, Runtime, Worker } from "@temporalio/worker";
import pg from "pg";
import { agent, open } from "../../dist/index.js";
import { BENCH, interleave, scratch, target } from "../arena.mjs";
import { open as openStoreAlone } from "../contenders/store-alone.mjs";

const [CAP, WINDOW_MS, STEPS, ACTIVITIES] = [5, 6000, 500, 40];
const dist = (path) => join(BENCH, "../dist", path);
// On a disk, where a sync has its cost, and within reach of the user that PostgreSQL runs as.
const root = mkdtempSync("/var/tmp/perdure-bench-");
chmodSync(root, 0o755);
const started = [];

async function perdure(args, env) {
  const options = { env: { ...process.env, PERDURE_HOME: join(root, "home"), ...env }, stdio: ["ignore", "pipe", 2] };
  const child = spawn(process.execPath, [dist("cli/main.js"), ...args], options);
  const ended = once(child, "exit");
  started.unshift({ child, ended });
  const [line] = await Promise.race([once(createInterface(child.stdout), "line"), ended]);
  const said = JSON.parse(line);
  if (!said?.store) throw new Error(`perdure ${args[0]} did not start.`);
  return said;
}

const moduleOf = (name, script) => {
  const path = join(root, `${name}.mjs`);
  writeFileSync(
    path,
    `import { setTimeout as sleep } from "node:timers/promises";
     import { agent, tool } from "${pathToFileURL(dist("index.js"))}";
     import { scriptedModel } from "${pathToFileURL(dist("testing/index.js"))}";
     const act = (step) => ({ calls: [{ name: "act", input: { step } }] });
     export default agent({ name: "${name}", limits: { steps: Infinity }, model: scriptedModel(${script}),
       tools: [tool({ name: "act", description: "", recovery: "retry", run: ({ step }) => step })] });`,
  );
  return ["--agent", path];
};

async function timeEach(count, work) {
  const began = performance.now();
  await work();
  return (performance.now() - began) / count;
}

async function twoCommits(store) {
  const client = new pg.Client(store);
  await client.connect();
  await client.query("CREATE TABLE IF NOT EXISTS raw (seq serial PRIMARY KEY, data text)");
  const insert = () => client.query("INSERT INTO raw (data) VALUES ($1)", ["x".repeat(300)]);
  return timeEach(STEPS, async () => {
    for (let n = 0; n < STEPS * 2; n++) await insert();
  }).finally(() => client.end());
}

async function activityEachStep(address) {
  // Inside the project, where the bundler finds Temporal's packages.
  const workflowsPath = join(scratch(), "steps.js");
  writeFileSync(
    workflowsPath,
    `import { proxyActivities } from "@temporalio/workflow";
     const { act } = proxyActivities({ startToCloseTimeout: "1m" });
     export async function steps(count) { for (let n = 0; n < count; n++) await act(n); }`,
  );
  Runtime.install({ logger: new DefaultLogger("ERROR") });
  const connection = await NativeConnection.connect({ address });
  const taskQueue = "baseline";
  const worker = await Worker.create({ connection, taskQueue, workflowsPath, activities: { act: async (n) => n } });
  const run = (count) =>
    new Client({ connection }).workflow.execute("steps", { taskQueue, workflowId: `steps-${count}`, args: [count] });
  const measure = () => run(2).then(() => timeEach(ACTIVITIES, () => run(ACTIVITIES)));
  return worker.runUntil(measure).finally(() => connection.close());
}

async function ourStep(runtime, name) {
  const session = runtime.session(agent({ name: "quick" }), name);
  await session.send("Go.");
  while ((await runtime.store.find("default", { name })).wakeAt !== undefined) await sleep(200);
  const times = [];
  for await (const { type, time } of session.events()) if (type === "model.replied") times.push(time);
  return (times.at(-1) - times[0]) / STEPS;
}

async function rateOf(workers) {
  const total = async (metric) => {
    const pages = await Promise.all(workers.map(async ({ url }) => (await fetch(`${url}/metrics`)).text()));
    return pages.reduce((sum, page) => sum + Number(page.match(`\n${metric} (\\d+)`)[1]), 0);
  };
  while ((await total("perdure_sessions_running")) < CAP * workers.length) await sleep(200);
  const before = await total("perdure_steps_total");
  const elapsed = await timeEach(1000, () => sleep(WINDOW_MS));
  return ((await total("perdure_steps_total")) - before) / elapsed;
}

let runtime;
try {
  const { store, temporal } = await perdure(["cluster", "--workers", "0", "--dir", root, "--json"]);
  const agents = [
    ...moduleOf("quick", `({ step }) => step < ${STEPS} ? act(step) : { text: "Done." }`),
    ...moduleOf("slow", "({ step }) => sleep(200, act(step))"),
  ];
  const flags = ["--temporal", temporal, "--port", "0", "--concurrency", `${CAP}`, ...agents];
  const hire = () => perdure(["worker", ...flags], { PERDURE_STORE: store });
  const workers = [await hire()];
  runtime = await open({ store });

  const alone = await openStoreAlone({ store, result: String });
  let sessions = 0;
  const steps = {
    "two raw commits": () => twoCommits(store),
    "Perdure's store alone": (name) => timeEach(STEPS, () => alone.run(name, { to: STEPS, onStep() {} })),
    Perdure: (name) => ourStep(runtime, name),
  };
  const measure = async (step) => ({ ms: await steps[step](`quick-${sessions++}`) });
  // A worker lives long, so the rounds in which its code is still being compiled are left out.
  await interleave(Object.keys(steps), 3, measure);
  const costs = await interleave(Object.keys(steps), 7, measure);
  await alone.close();
  costs["one Temporal activity"] = { ms: await activityEachStep(temporal) };
  console.table(Object.entries(costs).map(([step, { ms }]) => ({ step, ms: Number(ms.toPrecision(3)) })));

  for (let n = 0; n < CAP * 3; n++) await runtime.session(agent({ name: "slow" }), `slow-${n}`).send("Go.");
  const one = await rateOf(workers);
  const three = await rateOf([...workers, ...(await Promise.all([hire(), hire()]))]);
  console.table({ "steps a second": { "1 worker": Number(one.toFixed(1)), "3 workers": Number(three.toFixed(1)) } });
  console.log(
    `${three / one >= 2.7 ? "met   " : "MISSED"}  three workers against one: ${(three / one).toFixed(2)}x (at least 2.7x)`,
  );
  target("a step, against two raw commits", costs.Perdure.ms / costs["two raw commits"].ms, 2);
} finally {
  await runtime?.close();
  for (const { child, ended } of started) {
    child.kill("SIGTERM");
    await ended;
  }
  rmSync(root, { recursive: true, force: true });
}
