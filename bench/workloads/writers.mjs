// Eight isolated writers at once, beside eight that take turns. And a copy of a large repository, beside `git worktree add`.

import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { codingAgent } from "../../dist/coding/index.js";
import { open } from "../../dist/index.js";
import { scriptedModel } from "../../dist/testing/index.js";

const WRITERS = 8;
/** Each writer writes this many files, one a reply, and then answers. */
const WRITES = 19;
const REPLY_MS = 200;
const ROUNDS = 3;

const root = mkdtempSync(join(tmpdir(), "perdure-bench-"));
const git = (cwd, ...args) =>
  execFileSync("git", ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0", ...args], {
    cwd,
    stdio: "ignore",
  });
const median = (values) => values.toSorted((one, other) => one - other)[values.length >> 1];

function repository(name, files, packages) {
  const cwd = join(root, name);
  const write = (path, text) => {
    mkdirSync(join(cwd, path, ".."), { recursive: true });
    writeFileSync(join(cwd, path), text);
  };
  for (let file = 0; file < files; file++)
    write(`src/${Math.floor(file / 25)}/${file}.js`, `export default ${file};\n`);
  for (let file = 0; file < packages * 20; file++) write(`node_modules/${file % packages}/${file}.js`, "");
  write(".gitignore", "node_modules/\n");
  for (const args of [["init"], ["add", "."], ["commit", "-m", "Start"], ["repack", "-ad"]]) git(cwd, ...args);
  return cwd;
}

/** Gives the time of the whole turn, and the time from the task's call to its child's first request. */
async function turn(workspace, { writers, writes, isolated, replyMs }) {
  const times = {};
  const model = scriptedModel(async ({ step, messages }) => {
    const [, writer] = /Writer (\w+)/.exec(JSON.stringify(messages.filter(({ role }) => role === "user"))) ?? [];
    if (writer) times.asked ??= performance.now();
    await sleep(replyMs);
    if (writer && step < writes)
      return { calls: [{ name: "write", input: { path: `${writer}/${step}.txt`, content: "text\n" } }] };
    if (writer || step) return { text: "Done." };
    times.called = performance.now();
    const task = () => ({ name: "task", input: { prompt: `Writer ${crypto.randomUUID().slice(0, 8)}`, isolated } });
    return { calls: Array.from({ length: writers }, task) };
  });
  const runtime = await open({ store: join(root, "store.db") });
  const start = performance.now();
  const { status } = await runtime
    .session(codingAgent({ model, workspace, home: join(root, "home") }), crypto.randomUUID())
    .run("Lead.");
  const whole = performance.now() - start;
  await runtime.close();
  if (status !== "completed") throw new Error(`The turn ended as ${status}.`);
  return { whole, ready: times.asked - times.called };
}

try {
  const small = repository("small", 200, 10);
  const team = { writers: WRITERS, writes: WRITES, replyMs: REPLY_MS };
  const inTurn = (await turn(small, { ...team, isolated: false })).whole;
  const atOnce = (await turn(small, { ...team, isolated: true })).whole;
  console.log(
    `${WRITERS} writers: ${Math.round(atOnce)} ms at once, ${Math.round(inTurn)} ms in turn: ${(inTurn / atOnce).toFixed(1)}× sooner`,
  );

  const large = repository("large", 50_000, 1000);
  const [copies, worktrees] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    copies.push((await turn(large, { writers: 1, writes: 0, isolated: true, replyMs: 0 })).ready);
    const start = performance.now();
    git(large, "worktree", "add", "--detach", join(root, `worktree-${round}`));
    worktrees.push(performance.now() - start);
  }
  const [copy, worktree] = [median(copies), median(worktrees)];
  console.log(
    `A copy of 50,000 files: ${Math.round(copy)} ms, git worktree add ${Math.round(worktree)} ms: ${(copy / worktree).toFixed(2)}×`,
  );
} finally {
  rmSync(root, { recursive: true, force: true });
}
