// Three effects, with SIGKILL just after the first. Then one process resumes, or two at once.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { BENCH, contenders, DURABLE_RIVALS, NAMES, scratch } from "../arena.mjs";

const root = scratch();

async function run(job) {
  const child = spawn(process.execPath, ["--no-warnings", join(BENCH, "contend.mjs"), JSON.stringify(job)], {
    stdio: "ignore",
  });
  const [code, signal] = await once(child, "exit");
  return signal ?? (code ? "error" : "success");
}

const rows = {};
for (const contender of contenders().filter((name) => name === "perdure" || DURABLE_RIVALS.includes(name))) {
  rows[NAMES[contender]] = {};
  for (const count of [1, 2]) {
    const job = {
      contender,
      store: join(root, `${contender}-${count}.db`),
      ledger: join(root, `${contender}-${count}`),
      to: 3,
    };
    await run({ ...job, dies: true });
    const endings = await Promise.all(Array.from({ length: count }, () => run({ ...job, resumes: true })));
    const effects = readFileSync(job.ledger, "utf8").trim().split("\n");
    rows[NAMES[contender]][count === 1 ? "one resumes" : "two resume"] =
      `${effects.length} effects; ${endings.sort().join(", ")}`;
  }
}
console.table(rows);
