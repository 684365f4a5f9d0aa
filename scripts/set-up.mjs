// Brings a checkout to the point where it runs. It imports no package, since none may be installed yet.

import { spawnSync } from "node:child_process";
import { existsSync, lstatSync, readdirSync, readFileSync, statSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { installPrograms } from "./programs.mjs";

const PROJECT = fileURLToPath(new URL("..", import.meta.url));

/** Does only what is missing or out of date, and leaves the process in the project's folder. */
export function setUp() {
  process.chdir(PROJECT);
  checkPlatform();
  if (!packagesAreCurrent()) installPackages();
  if (!buildIsCurrent()) step("building", process.execPath, ["scripts/build.mjs"]);
  installPrograms();
}

function checkPlatform() {
  const [major, minor] = process.versions.node.split(".").map(Number);
  // Node 21 and the first releases of 22 lack what 20.19 has.
  if (!process.getBuiltinModule || (major === 20 && minor < 19)) {
    stop(`Perdure needs Node 20.19, or 22.3 or later, and this is ${process.version}. Get one from https://nodejs.org`);
  }
  if (process.platform === "win32") stop("On Windows, Perdure runs inside WSL. Get that with: wsl --install");
}

function packagesAreCurrent() {
  const record = "node_modules/.package-lock.json";
  if (!existsSync(record)) return false;
  const [wanted, installed] = ["package-lock.json", record].map((file) => JSON.parse(readFileSync(file)).packages);
  return Object.entries(wanted).every(
    ([path, { version, optional }]) => !path || optional || installed[path]?.version === version,
  );
}

function installPackages() {
  if (lstatSync("node_modules", { throwIfNoEntry: false })?.isSymbolicLink()) {
    return console.error("Set-up: node_modules is out of date, but it is a link, so run npm ci where it really is.");
  }
  // Every native part comes prebuilt inside its package, so no install script needs to run.
  const install = ["ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"];
  // Some packages declare a newer Node than our use of them needs, and npm's warnings would fill the first screen.
  step("installing packages", "npm", [...install, "--loglevel=error"]);
}

function buildIsCurrent() {
  // The build writes this file last, so one that failed or was stopped does not count.
  const built = statSync("dist/LICENSES.txt", { throwIfNoEntry: false })?.mtimeMs ?? 0;
  const sources = ["src", "scripts", "console"]
    .filter((folder) => existsSync(folder))
    .flatMap((folder) => [folder, ...readdirSync(folder, { recursive: true }).map((file) => `${folder}/${file}`)]);
  return ["package.json", ...sources].every((path) => lstatSync(path).mtimeMs < built);
}

function step(doing, program, args) {
  console.error(`Set-up: ${doing}`);
  if (spawnSync(program, args, { stdio: ["ignore", 2, 2] }).status !== 0) {
    stop(`Set-up failed while ${doing}. Fix what it says above, then run the same command again.`);
  }
}

function stop(message) {
  console.error(message);
  process.exit(2);
}
