// In a repository of 50,000 files: the first write, a later snapshot, and the wait for a turn's first request.

import { execFile, execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { codingAgent, Snapshots } from "../../dist/coding/index.js";
import { open } from "../../dist/index.js";
import { scriptedModel } from "../../dist/testing/index.js";

const FILES = 50_000;
const ROUNDS = 9;

const root = mkdtempSync(join(tmpdir(), "perdure-bench-"));
const [large, small, home] = ["large", "small", "home"].map((name) => join(root, name));

function makeRepository(cwd, files) {
  for (let file = 0; file < files; file++) {
    const folder = join(cwd, `package${Math.floor(file / 1000)}`, `module${Math.floor(file / 25)}`);
    if (file % 25 === 0) mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, `file${file}.js`), `export const value = ${file};\n`);
  }
  writeFileSync(join(cwd, ".gitignore"), "node_modules/\n*.log\n");
  const settings = ["user.name=Bench", "user.email=bench@example.com", "core.bigFileThreshold=1", "gc.auto=0"];
  for (const args of [["init"], ["add", "."], ["commit", "-qm", "Start"]]) {
    execFileSync("git", [...settings.flatMap((setting) => ["-c", setting]), ...args], { cwd, stdio: "ignore" });
  }
}

async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** The median of each measure. They take turns, so that a busy moment falls on all alike. */
async function medians(...measures) {
  const samples = measures.map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, measure] of measures.entries()) samples[index].push(await measure());
  }
  return samples.map((times) => times.sort((a, b) => a - b)[ROUNDS >> 1]);
}

/** From a message to the first request, with no snapshot of this workspace yet. */
async function firstRequest(workspace) {
  const fresh = mkdtempSync(join(root, "home-"));
  let asked;
  const model = scriptedModel(() => {
    asked ??= performance.now();
    return { text: "Done." };
  });
  const runtime = await open({ store: ":memory:" });
  const session = runtime.session(codingAgent({ workspace, home: fresh, model }), "bench");
  const start = performance.now();
  await session.run("Hello.");
  await runtime.close();
  return asked - start;
}

/**
 * From the model's request for a call that writes until the call starts, with no snapshot of this workspace yet and no
 * head start, since this model answers at once. A file tool saves its file after it starts, so it is timed to its end.
 */
async function firstWrite(call, until) {
  const fresh = mkdtempSync(join(root, "home-"));
  const model = scriptedModel(({ step }) => (step ? { text: "Done." } : { calls: [call] }));
  const runtime = await open({ store: ":memory:" });
  const times = {};
  const onEvent = ({ type }) => (times[type] ??= performance.now());
  await runtime.session(codingAgent({ workspace: large, home: fresh, model }), "bench").run("Write.", { onEvent });
  await runtime.close();
  rmSync(join(large, "made"));
  return times[until] - times["model.requested"];
}

const row = (label, time, remark = "") =>
  console.log(`${label.padEnd(36)}${time.toFixed(1).padStart(9)} ms  ${remark}`);

try {
  makeRepository(large, FILES);
  makeRepository(small, 1);
  // Git reads again any file that is as new as its index.
  await sleep(2000);
  const snapshots = new Snapshots({ workspace: large, home });
  const gitStatus = () => timed(() => promisify(execFile)("git", ["status"], { cwd: large }));
  const [baseline, command, fileTool] = await medians(
    gitStatus,
    () => firstWrite({ name: "bash", input: { command: "touch made" } }, "call.started"),
    () => firstWrite({ name: "write", input: { path: "made", content: "" } }, "call.finished"),
  );
  row("git status (baseline)", baseline);
  row("first write, by a command", command, `${(command / baseline).toFixed(2)}x (target: at most 10x)`);
  row("first write, by a file tool", fileTool, `${(fileTool / baseline).toFixed(2)}x (target: at most 10x)`);
  await snapshots.take();
  const [status, unchanged] = await medians(gitStatus, () => timed(() => snapshots.take({ prune: true })));
  row("git status (baseline)", status);
  row("snapshot, nothing changed", unchanged, `${(unchanged / status).toFixed(2)}x (target: at most 2x)`);
  writeFileSync(join(large, "new.js"), "export {};\n");
  row("snapshot, one file changed", await timed(() => snapshots.take()));
  const [few, many] = await medians(
    () => firstRequest(small),
    () => firstRequest(large),
  );
  row("first request, 1 file (baseline)", few);
  row("first request, 50,000 files", many, "(target: no later)");
} finally {
  rmSync(root, { recursive: true, force: true });
}
