// What 100,000 sleeping sessions cost a running process, beside 100. Each store is measured in a process of its own.

import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { open, workflow } from "../../dist/index.js";

const IDLE_MS = 4000;
const WAKINGS = 61;
const BATCH = 5000;

const sleeper = workflow({ name: "sleeper", run: (_, ctx) => ctx.waitFor("wake", { timeout: "30d" }) });

/** One session is put to sleep, and its log is copied for the rest, which saves minutes. */
async function fill(path, count) {
  const runtime = await open({ store: path });
  const { store } = runtime;
  await runtime.session(sleeper, "original").run({});
  const original = await store.find("default", { name: "original" });
  const { tenant, index, wakeAt } = original;
  const events = await store.read(original, 0);
  const copy = (n) => ({ tenant, id: randomUUID(), name: `s${n}`, index, events, wakeAt: wakeAt + n });
  for (let done = 0; done < count; done += BATCH) {
    await store.create(Array.from({ length: Math.min(BATCH, count - done) }, (_, n) => copy(done + n)));
  }
  await runtime.close();
}

async function measure(path, count) {
  const runtime = await open({ store: path, agents: [sleeper] });
  await runtime.start();
  await sleep(500);
  const before = process.cpuUsage();
  await sleep(IDLE_MS);
  const { user, system } = process.cpuUsage(before);
  const memory = process.memoryUsage.rss() / 1e6;

  let woke;
  runtime.listen(({ type }) => type === "turn.ended" && woke());
  const times = [];
  for (let n = 0; n < WAKINGS; n++) {
    const start = performance.now();
    const ended = new Promise((resolve) => {
      woke = resolve;
    });
    await runtime.attach(`s${Math.floor((n * count) / WAKINGS)}`).signal("wake");
    await ended;
    times.push(performance.now() - start);
  }
  await runtime.close();
  return { memory, cpu: (user + system) / IDLE_MS, wake: times.sort((a, b) => a - b)[WAKINGS >> 1] };
}

const row = (label, value, unit, remark = "") =>
  console.log(`${label.padEnd(36)}${value.toFixed(1).padStart(9)} ${unit.padEnd(5)} ${remark}`);

async function compare(root) {
  const figures = [];
  for (const count of [100, 100_000]) {
    const path = join(root, `${count}.db`);
    await fill(path, count);
    figures.push(JSON.parse(execFileSync(process.execPath, [process.argv[1], path, `${count}`])));
  }
  const [few, many] = figures;
  row("memory, 100 asleep (baseline)", few.memory, "MB");
  row(
    "memory, 100,000 asleep",
    many.memory,
    "MB",
    `${(many.memory - few.memory).toFixed(1)} MB more (target: under 10)`,
  );
  row("idle CPU, 100 asleep (baseline)", few.cpu, "ms/s");
  row("idle CPU, 100,000 asleep", many.cpu, "ms/s", "(target: no more)");
  row("wake one of 100 (baseline)", few.wake, "ms");
  row("wake one of 100,000", many.wake, "ms", `${(many.wake / few.wake).toFixed(2)}x (target: at most 1.5x)`);
}

if (process.argv[3]) console.log(JSON.stringify(await measure(process.argv[2], Number(process.argv[3]))));
else {
  const root = mkdtempSync(join(tmpdir(), "perdure-bench-"));
  await compare(root).finally(() => rmSync(root, { recursive: true, force: true }));
}
