// Perdure and DBOS on one PostgreSQL server, both syncing: one long session, and 200 at once.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import pg from "pg";
import { BENCH, contend, contenders, interleave, table, target } from "../arena.mjs";

const NAMES = { perdure: "Perdure", baseline: "The baseline build", dbos: "DBOS" };
const names = Object.keys(NAMES).filter((name) => contenders().includes(name === "dbos" ? "ai" : name));
// On a disk, where a sync has its cost, and within reach of the user that PostgreSQL runs as.
const root = mkdtempSync("/var/tmp/perdure-bench-");
chmodSync(root, 0o755);
const command = [join(BENCH, "../dist/cli/main.js"), "cluster", "--workers", "0", "--dir", root, "--json"];
const servers = spawn(process.execPath, command, { stdio: ["ignore", "pipe", "inherit"] });
const ended = once(servers, "exit");

let databases = 0;
/** A new database, whose tables the contender has already made. */
async function freshStore(server, contender) {
  const name = `bench_${databases++}`;
  const client = new pg.Client(server);
  await client.connect();
  await client.query(`CREATE DATABASE ${name}`).finally(() => client.end());
  const store = Object.assign(new URL(server), { pathname: `/${name}` }).href;
  contend({ contender, store, sessions: 0, to: 0 });
  return store;
}

try {
  const [line] = await Promise.race([once(createInterface(servers.stdout), "line"), ended]);
  const { store: server } = JSON.parse(line);
  const results = await interleave(names, 3, async (contender) => {
    const long = contend({ contender, store: await freshStore(server, contender), to: 500 });
    const many = contend({ contender, store: await freshStore(server, contender), sessions: 200, to: 20 });
    return { "ms a step": long.total / 500, "200 sessions, ms": many.total };
  });
  table(results, NAMES);
  const ratio = (figure) => results.perdure[figure] / results.dbos?.[figure];
  target("a step, against DBOS's", ratio("ms a step"), 0.48);
  target("200 sessions, against DBOS's time", ratio("200 sessions, ms"), 0.33);
} finally {
  servers.kill("SIGTERM");
  await ended;
  rmSync(root, { recursive: true, force: true });
}
