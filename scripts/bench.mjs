// `npm run bench [-- name...]`: runs the workloads one at a time, each in a process of its own.

import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { basename } from "node:path";
import { setUp } from "./set-up.mjs";

setUp();
const files = readdirSync("bench/workloads").filter((file) => file.endsWith(".mjs"));
const all = files.map((file) => basename(file, ".mjs"));
const asked = process.argv.slice(2);
const unknown = asked.find((name) => !all.includes(name));
if (unknown) {
  console.error(`There is no workload "${unknown}". Choose from: ${all.join(", ")}`);
  process.exit(2);
}

for (const name of asked.length > 0 ? asked : all) {
  console.log(`\n== ${name}`);
  const { status } = spawnSync(process.execPath, [`bench/workloads/${name}.mjs`], { stdio: "inherit" });
  if (status !== 0) process.exitCode = 1;
}
