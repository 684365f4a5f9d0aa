// The terminal interface in a pseudo-terminal: time to the prompt, and to echo a key, in an empty and a long session.
// pi is the one in bench/node_modules, which needs Node 22, or else the command in the variable PI.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { agent, open, tool } from "../../dist/index.js";
import { scriptedModel } from "../../dist/testing/index.js";

const STEPS = 5000;
const TURN = 500;
const ROUNDS = 5;
const KEYS = "一二三四五六七八九十";

const root = mkdtempSync(join(tmpdir(), "perdure-bench-"));
const [workspace, home] = [join(root, "work"), join(root, "home")];
for (const folder of [workspace, home]) mkdirSync(folder);
const env = { PATH: process.env.PATH, HOME: root, PERDURE_HOME: home, TERM: "xterm-256color", LANG: "C.UTF-8" };

async function makeLongSession() {
  const look = tool({
    name: "look",
    description: "Looks.",
    readOnly: true,
    run: ({ step }) => `Line ${step}\n`.repeat(8),
  });
  const model = scriptedModel(({ step }) =>
    step % TURN === TURN - 1
      ? { text: "Done." }
      : { text: `Step **${step}**.`, calls: [{ name: "look", input: { step } }] },
  );
  const long = agent({ name: "coding", model, tools: [look], limits: { steps: TURN } });
  const runtime = await open({ store: join(home, "store.db"), agents: [long] });
  for (let turn = 0; turn < STEPS / TURN; turn++)
    await runtime.session(long, "long", { workspace }).run(`Turn ${turn}`);
  const { steps } = await runtime.attach("long").status();
  await runtime.close();
  if (steps !== STEPS) throw new Error(`The session has ${steps} steps.`);
}

/** The prompt counts as there when `ready` is drawn. Then each key is timed until it is drawn too. */
async function measure(command, ready, more = {}) {
  const start = performance.now();
  const child = spawn("script", ["-qfc", `stty cols 100 rows 40; exec ${command}`, "/dev/null"], {
    cwd: workspace,
    env: { ...env, ...more },
  });
  const closed = once(child, "close");
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text) => {
    output += text;
  });
  const drawn = async (text) => {
    const signal = AbortSignal.timeout(20_000);
    while (!output.includes(text)) await once(child.stdout, "data", { signal });
  };
  try {
    await drawn(ready);
    const prompt = performance.now() - start;
    await sleep(500);
    const keys = [];
    for (const key of KEYS) {
      const pressed = performance.now();
      child.stdin.write(key);
      await drawn(key);
      keys.push(performance.now() - pressed);
      await sleep(25);
    }
    return { prompt, key: median(keys) };
  } finally {
    child.kill("SIGKILL");
    await closed;
  }
}

const median = (values) => values.toSorted((one, other) => one - other)[Math.floor(values.length / 2)];

const main = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));
const perdure = `"${process.execPath}" "${main}" --model compatible/none --base-url http://127.0.0.1:9/v1`;
const installed = fileURLToPath(new URL("../node_modules/.bin/pi", import.meta.url));
const usable = existsSync(installed) && Number.parseInt(process.versions.node, 10) >= 22;
const piCommand = process.env.PI ?? (usable && `"${process.execPath}" "${installed}"`);
const quietPi = { PI_OFFLINE: "1", PI_TELEMETRY: "0", PI_SKIP_VERSION_CHECK: "1" };
const subjects = {
  "an empty session": () => measure(perdure, "workspace-write"),
  [`${STEPS} steps`]: () => measure(`${perdure} --session long`, "workspace-write"),
  ...(piCommand && { pi: () => measure(piCommand, "0.0%", quietPi) }),
};

try {
  await makeLongSession();
  const samples = Object.keys(subjects).map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, run] of Object.values(subjects).entries()) samples[index].push(await run());
  }
  const medians = samples.map((runs) => ({
    prompt: median(runs.map(({ prompt }) => prompt)),
    key: median(runs.map(({ key }) => key)),
  }));
  for (const [index, name] of Object.keys(subjects).entries()) {
    const { prompt, key } = medians[index];
    console.log(`${name}: prompt in ${prompt.toFixed(0)} ms, a key in ${key.toFixed(1)} ms`);
  }
  const [empty, long, pi] = medians;
  console.log(
    `Opening the long session: ${(long.prompt / empty.prompt).toFixed(2)}x the empty one (target: at most 2x)`,
  );
  console.log(`A key in the long session: ${(long.key - empty.key).toFixed(1)} ms more (target: the same)`);
  console.log(
    `The prompt: ${pi ? `${(empty.prompt / pi.prompt).toFixed(2)}x pi's time` : "pi was not run"} (target: under 1x)`,
  );
} finally {
  rmSync(root, { recursive: true, force: true, maxRetries: 10 });
}
