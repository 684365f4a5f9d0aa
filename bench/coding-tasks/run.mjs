// Small coding tasks on a real model, with Perdure and with pi, with and without a SIGKILL in mid-task.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { AGENTS } from "./agents.mjs";
import { TASKS } from "./tasks.mjs";

const USAGE = `npm run bench:tasks -- --model <provider/name> [--base-url <url>] [--window <tokens>] [--output <tokens>]
  [--steps 8] [--minutes 10] [--agents perdure,pi] [--tasks ${Object.keys(TASKS).slice(0, 2)}] [--logs <folder>]
pi needs Node 22 or later. It has no sandbox, so the model's commands run as you.`;
/** Long enough for a call to take effect, and too short for the slow one to end. */
const KILL_AFTER_MS = 400;

function fail(message) {
  console.error(`${message}\n${USAGE}`);
  process.exit(2);
}

function readFlags() {
  const names = ["model", "base-url", "window", "output", "steps", "minutes", "agents", "tasks", "logs"];
  try {
    return parseArgs({ options: Object.fromEntries(names.map((name) => [name, { type: "string" }])) }).values;
  } catch (error) {
    fail(error.message);
  }
}
const flags = readFlags();
if (!flags.model?.includes("/")) fail("Name a model.");

function count(flag, otherwise) {
  if (flags[flag] === undefined) return otherwise;
  return Number(flags[flag]) > 0 ? Number(flags[flag]) : fail(`--${flag} takes a positive number.`);
}

function chosen(flag, known) {
  const names = flags[flag]?.split(",") ?? Object.keys(known);
  return names.every((name) => Object.hasOwn(known, name)) ? names : fail(`--${flag} takes ${Object.keys(known)}.`);
}

const [agents, tasks] = [chosen("agents", AGENTS), chosen("tasks", TASKS)];
const limits = { steps: count("steps", 8), time: count("minutes", 10) * 60_000 };
const settings = { model: flags.model, baseUrl: flags["base-url"], window: count("window"), output: count("output") };
if (agents.includes("pi") && Number.parseInt(process.versions.node, 10) < 22) fail("This Node is too old for pi.");

// Outside the checkout, whose instructions an agent would read. The paths never change, so a server can cache the prompt.
const root = mkdtempSync(join(tmpdir(), "coding-tasks-"));
process.on("exit", () => rmSync(root, { recursive: true, force: true }));
process.on("SIGINT", () => process.exit(130));
const [home, cwd] = [join(root, "home"), join(root, "project")];
const env = { ...process.env, HOME: home, PERDURE_HOME: join(home, ".perdure"), PI_OFFLINE: "1", PI_TELEMETRY: "0" };

/** Runs one process until it ends, reaches a limit or, with `kill`, has begun its first call. */
async function play(agent, args, run, kill) {
  const child = spawn(process.execPath, args, { cwd, env, stdio: ["ignore", "pipe", "pipe"] });
  const stop = (why) => {
    run.stopped ??= why;
    child.kill("SIGTERM");
  };
  const timer = setTimeout(stop, run.deadline - Date.now(), "out of time");
  child.stderr.on("data", (text) => run.log.push(String(text)));
  createInterface(child.stdout).on("line", (line) => {
    run.log.push(line);
    const event = line.startsWith("{") && line.endsWith("}") ? JSON.parse(line) : {};
    if (agent.isReply(event)) run.steps++;
    if (agent.isRequest(event) && run.steps >= limits.steps) stop("out of steps");
    if (kill && agent.isCall(event)) setTimeout(() => child.kill("SIGKILL"), KILL_AFTER_MS);
  });
  const [code, signal] = await once(child, "close");
  clearTimeout(timer);
  return signal ?? code;
}

async function attempt(name, task, kill) {
  const { files, prompt, check } = TASKS[task];
  for (const folder of [home, cwd]) {
    rmSync(folder, { recursive: true, force: true });
    mkdirSync(folder);
  }
  for (const [path, text] of Object.entries(files)) writeFileSync(join(cwd, path), text);
  execFileSync("git", ["init", "-q"], { cwd });
  const passes = () => spawnSync("sh", ["-c", check], { cwd, env, timeout: 30_000 }).status === 0;
  if (passes()) throw new Error(`The check of ${task} passes before any work is done.`);

  const agent = AGENTS[name]({ home, ...settings });
  const run = { steps: 0, log: [], deadline: Date.now() + limits.time };
  let exit = await play(agent, agent.start(prompt), run, kill);
  const killed = exit === "SIGKILL";
  if (killed) exit = await play(agent, agent.resume(), run, false);

  const label = `${name}-${task}${kill ? "-kill" : ""}`;
  if (flags.logs) {
    mkdirSync(flags.logs, { recursive: true });
    writeFileSync(join(flags.logs, `${label}.log`), run.log.join("\n"));
  }
  const passed = passes();
  const notes = [
    `${run.steps} steps`,
    kill && (killed ? "killed" : "ended before the kill"),
    run.stopped ?? `exit ${exit}`,
  ];
  console.log(`${passed ? "pass" : "FAIL"} ${label}: ${notes.filter(Boolean).join(", ")}`);
  return { name, kill, passed, killed };
}

const results = [];
for (const task of tasks) {
  for (const name of agents) for (const kill of [false, true]) results.push(await attempt(name, task, kill));
}

console.log(`\n| ${flags.model} | Passed | Passed, with a kill | Kills that landed |\n| --- | --- | --- | --- |`);
for (const name of agents) {
  const tally = (matches) => `${results.filter((one) => one.name === name && matches(one)).length} of ${tasks.length}`;
  const cells = [
    tally((one) => one.passed && !one.kill),
    tally((one) => one.passed && one.kill),
    tally((one) => one.killed),
  ];
  console.log(`| ${name} | ${cells.join(" | ")} |`);
}
