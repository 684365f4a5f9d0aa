// What confinement costs: a sandboxed `true` beside a bare bubblewrap, a turn with no command, and 1 GB of output.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { codingAgent } from "../../dist/coding/index.js";
import { open } from "../../dist/index.js";
import { scriptedModel } from "../../dist/testing/index.js";

const ROUNDS = 90;

const root = mkdtempSync(join(tmpdir(), "perdure-bench-"));
const workspace = join(root, "workspace");
mkdirSync(workspace);

const median = (times) => times.toSorted((a, b) => a - b)[times.length >> 1];

async function timeProgram(program, ...args) {
  const start = performance.now();
  const [code] = await once(spawn(program, args, { stdio: "ignore" }), "exit");
  if (code !== 0) throw new Error(`${program} exited with ${code}.`);
  return performance.now() - start;
}

/** Runs one turn of these commands. Gives the time from each request to the next, and whether a sandbox was made. */
async function turn(name, commands, store = ":memory:") {
  const home = join(root, name);
  const asked = [];
  const model = scriptedModel(({ step }) => {
    asked.push(performance.now());
    return step < commands.length
      ? { calls: [{ name: "bash", input: { command: commands[step] } }] }
      : { text: "Done." };
  });
  const runtime = await open({ store });
  const result = await runtime.session(codingAgent({ workspace, home, model }), name).run("Go.");
  await runtime.close();
  if (result.status !== "completed") throw new Error(`The turn ended as ${result.status}.`);
  return {
    steps: asked.slice(1).map((time, step) => time - asked[step]),
    sandboxed: existsSync(join(home, "sandboxes")),
  };
}

const row = (name, figure, target = "") => console.log(`${name.padEnd(52)}${figure.padStart(10)}   ${target}`);
const ms = (time) => `${time.toFixed(1)} ms`;

try {
  await timeProgram("git", "init", workspace);
  // Each differs from the last, or the limit on repeats would end the turn.
  const commands = Array.from({ length: ROUNDS }, (_, round) => `true ${round}`);
  const bare = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "bash", "-c", "true"];
  const baseline = [];
  for (const _ of commands) baseline.push(await timeProgram("bwrap", ...bare));
  const { steps } = await turn("memory", commands);
  const durable = await turn("durable", commands, join(root, "store.db"));
  if (!durable.sandboxed) throw new Error("The commands ran in no sandbox.");
  const idle = await turn("idle", []);
  const flood = await turn("flood", ["yes | head -c 1000000000"]);

  row("Baseline: `true` in a bare bubblewrap", ms(median(baseline)));
  row("A step with a sandboxed `true`, log in memory", ms(median(steps)), "target: at most the baseline");
  row("The same, with every commit synced", ms(median(durable.steps)));
  row("The first such step, which starts the sandbox", ms(durable.steps[0]));
  row("Sandboxes started by a turn with no command", String(Number(idle.sandboxed)), "target: 0");
  row("A command with 1 GB of output", ms(flood.steps[0]));
  row("Peak memory of this process", `${Math.round(process.resourceUsage().maxRSS / 1024)} MB`, "target: under 200 MB");
} finally {
  rmSync(root, { recursive: true, force: true });
}
