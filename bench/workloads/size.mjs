// What an install puts on disk, with all of its dependencies.
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { BENCH, contenders, megabytes, scratch, table, target } from "../arena.mjs";

const root = scratch();
const npm = (cwd, ...args) => execFileSync("npm", [...args, "--silent"], { cwd, encoding: "utf8" }).trim();

function install(name, source) {
  const folder = join(root, name);
  mkdirSync(folder);
  writeFileSync(join(folder, "package.json"), "{}");
  npm(folder, "install", "--ignore-scripts", source);
  return { MB: megabytes(join(folder, "node_modules")) };
}

const tarball = npm(join(BENCH, ".."), "pack", "--pack-destination", root).split("\n").at(-1);
const results = { perdure: install("perdure", join(root, tarball)) };
if (contenders().includes("ai")) results.pi = install("pi", "@earendil-works/pi-coding-agent@1.10.0");
table(results, { perdure: "Perdure", pi: "pi" });
target("against pi", results.perdure.MB / results.pi?.MB, 0.5);
