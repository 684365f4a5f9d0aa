// The daemon, beside a build with none: `--baseline=path` names its package folder. It reads /proc, so it needs Linux.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs, promisify } from "node:util";
import { BENCH, interleave, median, table, target } from "../arena.mjs";

const SESSIONS = 20;
const ROUNDS = 9;
const DELTAS = 40;
const IDLE_MS = 10_000;
const READY = "workspace-write";

const { baseline } = parseArgs({ options: { baseline: { type: "string" } } }).values;
const root = mkdtempSync(join(tmpdir(), "perdure-bench-"));
const workspace = join(root, "work");
mkdirSync(workspace);
const buildAt = (folder, name) => ({
  command: resolve(folder, "dist/cli/perdure.cjs"),
  env: { PATH: process.env.PATH, HOME: root, PERDURE_HOME: join(root, name), TERM: "xterm-256color", LANG: "C.UTF-8" },
});
const builds = { daemon: buildAt(join(BENCH, ".."), "new"), ...(baseline && { baseline: buildAt(baseline, "old") }) };

// The model holds each reply open.
const replies = [];
const chunk = (delta, end) => `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason: end }] })}\n\n`;
const finish = (response, delta = { content: "Done." }, end = "stop") =>
  response.end(`${chunk(delta, end)}data: [DONE]\n\n`);
const server = createServer(async (request, response) => {
  if (request.method !== "POST") return response.writeHead(404).end();
  await json(request);
  response.writeHead(200, { "content-type": "text/event-stream" }).flushHeaders();
  replies.push(response);
});
await once(server.listen(0, "127.0.0.1"), "listening");
const MODEL = ["--model", "compatible/mock", "--base-url", `http://127.0.0.1:${server.address().port}/v1`];

async function held(count) {
  for (const deadline = Date.now() + 90_000; replies.length < count; await sleep(20))
    if (Date.now() > deadline) throw new Error(`Only ${replies.length} of ${count} requests came.`);
  return replies.splice(0);
}

const perdure = async (...args) => {
  const { command, env } = builds.daemon;
  return (await promisify(execFile)(process.execPath, [command, ...args], { env, cwd: workspace })).stdout;
};

const terminals = new Set();
function terminal({ command, env }, ...args) {
  const line = [process.execPath, command, ...args].map((word) => `"${word}"`).join(" ");
  const script = `stty cols 100 rows 40; echo "pid $$;"; exec ${line}`;
  const child = spawn("script", ["-qfc", script, "/dev/null"], { cwd: workspace, env });
  const closed = once(child, "close");
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
  const opened = {
    pid: () => Number(/pid (\d+);/.exec(output)[1]),
    async shows(text) {
      const signal = AbortSignal.timeout(60_000);
      while (!output.includes(text)) await once(child.stdout, "data", { signal });
    },
    /** With `force`, it is killed. Otherwise it leaves as a person would, and so keeps its compiled code. */
    async close(force) {
      terminals.delete(opened);
      if (force) child.kill("SIGKILL");
      else child.stdin.write("\x04");
      await closed;
    },
  };
  terminals.add(opened);
  return opened;
}

const read = (path) => {
  try {
    return readFileSync(`/proc/${path}`, "utf8");
  } catch {
    return "";
  }
};
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
/** In milliseconds, over all its threads. */
const cpuOf = (pid) =>
  sum(
    readdirSync(`/proc/${pid}/task`).map((task) => Number(read(`${pid}/task/${task}/schedstat`).split(" ")[0]) / 1e6),
  );
/** In MB. A page that several processes share is counted once among them. */
const pssOf = (pid) => Number(/^Pss:\s+(\d+)/m.exec(read(`${pid}/smaps_rollup`))?.[1] ?? 0) / 1024;
function memoryOf(pids) {
  const all = readdirSync("/proc").filter((name) => /^\d+$/.test(name));
  const parents = all.map((pid) => [Number(pid), Number(read(`${pid}/stat`).split(") ").at(-1).split(" ")[1])]);
  const family = new Set(pids);
  for (const pid of family) for (const [child, parent] of parents) if (parent === pid) family.add(child);
  return { "own MB": sum(pids.map(pssOf)), "with children, MB": sum([...family].map(pssOf)) };
}

async function prompt(name, daemon) {
  const [start, before] = [performance.now(), cpuOf(daemon)];
  const opened = terminal(builds[name], ...MODEL);
  await opened.shows(READY);
  const ms = performance.now() - start;
  const figures = { ms, "CPU ms": cpuOf(opened.pid()) + cpuOf(daemon) - before, MB: pssOf(opened.pid()) };
  await opened.close();
  return figures;
}

/** From the model server's write until the second terminal has drawn it. */
async function deltas() {
  const first = terminal(builds.daemon, ...MODEL, "--session", "shared", "Talk");
  const [reply] = await held(1);
  const second = terminal(builds.daemon, "attach", "shared");
  await second.shows(READY);
  await sleep(500);
  const times = [];
  for (let n = 0; n < DELTAS; n++) {
    const start = performance.now();
    reply.write(chunk({ content: `word${n}x ` }));
    await second.shows(`word${n}x`);
    times.push(performance.now() - start);
    await sleep(30 + Math.random() * 40);
  }
  finish(reply);
  await Promise.all([first.close(), second.close()]);
  return times.sort((one, other) => one - other);
}

/** Each is in the middle of a turn: before any command, and then after one in its sandbox. */
async function memory(start, pids) {
  await Promise.all(Array.from({ length: SESSIONS }, (_, n) => start(`s${n}`)));
  const first = await held(SESSIONS);
  await sleep(1000);
  const before = memoryOf(pids());
  const call = { index: 0, id: "call_0", function: { name: "bash", arguments: '{"command":"true"}' } };
  for (const reply of first) finish(reply, { tool_calls: [call] }, "tool_calls");
  const second = await held(SESSIONS);
  const after = memoryOf(pids());
  for (const reply of second) finish(reply);
  return { before, after };
}

async function idle(pids) {
  const before = pids.map(cpuOf);
  await sleep(IDLE_MS);
  return pids.map((pid, index) => `${((100 * (cpuOf(pid) - before[index])) / IDLE_MS).toFixed(2)}%`);
}

try {
  for (const { env } of Object.values(builds)) mkdirSync(env.PERDURE_HOME);
  await perdure("agents");
  const { pid } = JSON.parse(await perdure("daemon", "status", "--json"));
  const names = Object.keys(builds);
  for (const name of names) await prompt(name, pid);
  const prompts = await interleave(names, ROUNDS, (name) => prompt(name, pid));
  table(prompts, { daemon: "The prompt, with the daemon up", baseline: "The baseline's" });
  target("the time to the prompt", prompts.daemon.ms / prompts.baseline?.ms, 1);
  target("its CPU time, the daemon's included", prompts.daemon["CPU ms"] / prompts.baseline?.["CPU ms"], 1);

  const times = await deltas();
  const [middle, slow] = [median(times), times[Math.floor(DELTAS * 0.9)]];
  const spread = `median ${middle.toFixed(1)} ms, 90th percentile ${slow.toFixed(1)} ms (at most 20 ms)`;
  console.log(`${slow <= 20 ? "met   " : "MISSED"}  a delta to a second terminal: ${spread}`);

  const background = (name) => perdure("run", "Wait", "--background", "--session", name, ...MODEL);
  const ours = await memory(background, () => [pid]);
  const inTerminal = (name) => terminal(builds.baseline, ...MODEL, "--session", name, "Wait");
  const theirs = baseline && (await memory(inTerminal, () => [...terminals].map((one) => one.pid())));
  await Promise.all([...terminals].map((one) => one.close(true)));
  const rows = { a: ours.before, c: ours.after, ...(theirs && { b: theirs.before, d: theirs.after }) };
  const [daemon, processes] = [`${SESSIONS} sessions in the daemon`, `${SESSIONS} of the baseline`];
  table(rows, { a: daemon, b: processes, c: `${daemon}, after a command`, d: `${processes}, after a command` });
  for (const when of theirs ? ["before", "after"] : [])
    for (const key of Object.keys(ours[when]))
      target(`memory ${when} a command (${key})`, ours[when][key] / theirs[when][key], 0.25);

  // The sandboxes of sessions at rest are closed, and the store's poller comes to rest.
  await sleep(8000);
  console.log(`An idle daemon: ${await idle([pid])} of a core`);
  const list = terminal(builds.daemon, "agents");
  await list.shows("attach");
  await sleep(1000);
  const [withList, own] = await idle([pid, list.pid()]);
  console.log(`With perdure agents open: ${withList}, and ${own} for the list itself`);
} finally {
  await Promise.all([...terminals].map((one) => one.close(true)));
  await perdure("daemon", "stop");
  server.close().closeAllConnections();
  rmSync(root, { recursive: true, force: true, maxRetries: 10 });
}
