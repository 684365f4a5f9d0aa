// Isolated writers under torture. Run as a program, it works on one job after another until it is killed.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { globSync } from "tinyglobby";
import { codingAgent } from "../../dist/coding/index.js";
import { open } from "../../dist/index.js";
import { scriptedModel } from "../../dist/testing/index.js";

const WRITERS = ["a", "b"];
const section = (writer) => `[${writer}]\n.\n.\n.\n`;

/** Each writer adds a file of its own, and a line to a file that both change, where a second merge would show. */
function script({ step, messages }) {
  const [, job, writer] = /JOB (\S+) (\S+)/.exec(JSON.stringify(messages));
  const task = (name) => ({ name: "task", input: { prompt: `JOB ${job} ${name} END`, isolated: true } });
  const steps = WRITERS.includes(writer)
    ? [
        [{ name: "read", input: { path: "shared" } }],
        [
          { name: "edit", input: { path: "shared", old_string: `[${writer}]\n`, new_string: `[${writer}]\n${job}\n` } },
          { name: "write", input: { path: `${job}-${writer}`, content: job } },
        ],
      ]
    : [WRITERS.map(task)];
  return steps[step] ? { calls: steps[step] } : { text: "Done." };
}

/** An edit is the one call here that cannot safely run twice, so the user first looks for it in the writers' copies. */
function isInCopy(home, edited) {
  const files = globSync("sandboxes/*-copies/**/shared", { cwd: join(home, "home"), absolute: true });
  return edited !== undefined && files.some((path) => readFileSync(path, "utf8").includes(edited));
}

/** Finishes the jobs that were begun, and then with `goOn` begins more. Gives their names. */
async function work(home, { goOn, onEvent }) {
  const runtime = await open({ store: join(home, "store.db") });
  const agent = codingAgent({ model: scriptedModel(script), workspace: join(home, "work"), home: join(home, "home") });
  if (onEvent) runtime.listen(onEvent);
  const jobs = (await runtime.list({ limit: 1000 })).map((_, n) => `job${n}`);
  for (let n = Math.max(0, jobs.length - 1); goOn || n < jobs.length; n++) {
    const session = runtime.session(agent, `job${n}`);
    let result = await session.run(`JOB job${n} lead END`, { id: "once" });
    // A call that was lost three times waits for a user.
    while (result.status === "waiting") {
      const [{ id, input }] = result.waiting;
      await session.resolve(id, { outcome: isInCopy(home, input?.new_string) ? "done" : "retry" });
      result = await session.resume();
    }
    assert.equal(result.status, "completed", JSON.stringify(result));
  }
  await runtime.close();
  return jobs;
}

export function setUpMerges(home) {
  writeFileSync(join(home, "work", "shared"), WRITERS.map(section).join(""));
  const git = "git init -q && git add . && git -c user.name=Test -c user.email=test@example.com commit -qm Start";
  execFileSync("sh", ["-c", git], { cwd: join(home, "work") });
}

/** Every writer's change is in the workspace once and whole, and no copy is left. Gives the number of merges. */
export async function auditMerges(home) {
  const jobs = await work(home, { goOn: false });
  const read = (name) => readFileSync(join(home, "work", name), "utf8");
  const lines = jobs.toReversed().map((job) => `${job}\n`);
  assert.equal(read("shared"), WRITERS.map((name) => section(name).replace("\n", `\n${lines.join("")}`)).join(""));
  const added = readdirSync(join(home, "work")).filter((name) => ![".git", "ledger", "shared"].includes(name));
  const expected = jobs.flatMap((job) => WRITERS.map((name) => [`${job}-${name}`, job]));
  assert.deepEqual(added.map((name) => [name, read(name)]).sort(), expected.sort());
  const kept = readdirSync(join(home, "home", "sandboxes"), { recursive: true });
  assert.deepEqual(
    kept.filter((path) => path.includes("-copies")),
    [],
  );
  return expected.length;
}

if (process.argv[1] === import.meta.filename)
  await work(process.argv[2], { goOn: true, onEvent: () => console.log("+") });
