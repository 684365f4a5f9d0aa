// `npm run bench [-- name... [--baseline=path]]`: runs the workloads one at a time, each in a process of its own.

import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { basename } from "node:path";
import { setUp } from "./set-up.mjs";

setUp();
const files = readdirSync("bench/workloads").filter((file) => file.endsWith(".mjs"));
const all = files.map((file) => basename(file, ".mjs"));
const options = process.argv.slice(2).filter((arg) => arg.startsWith("--"));
const asked = process.argv.slice(2).filter((arg) => !options.includes(arg));
const unknown = asked.find((name) => !all.includes(name));
if (unknown) {
  console.error(`There is no workload "${unknown}". Choose from: ${all.join(", ")}`);
  process.exit(2);
}

for (const name of asked.length > 0 ? asked : all) {
  console.log(`\n== ${name}`);
  const { status } = spawnSync(process.execPath, [`bench/workloads/${name}.mjs`, ...options], { stdio: "inherit" });
  if (status !== 0) process.exitCode = 1;
}
