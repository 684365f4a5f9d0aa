// Gets the programs that the command needs beyond Node, without ever waiting for a password that nobody can type.

import { spawnSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";

/** Each program, with the package that has it. macOS brings its own sandbox, and git with its developer tools. */
const PROGRAMS = process.platform === "linux" ? { bwrap: "bubblewrap", git: "git" } : {};

const INSTALLERS = {
  "apt-get": "apt-get update -qq; apt-get install -y -qq --no-install-recommends",
  dnf: "dnf install -y -q",
  yum: "yum install -y -q",
  zypper: "zypper --non-interactive install",
  pacman: "pacman -S --needed --noconfirm",
  apk: "apk add",
};

// Outside any workspace, so that no sandboxed command can replace the program that confines it.
const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "perdure", "programs");

const has = (program) => spawnSync("sh", ["-c", 'command -v "$0"', program]).status === 0;
const missing = () => Object.entries(PROGRAMS).flatMap(([program, name]) => (has(program) ? [] : [name]));

/** Standard output belongs to the command that is about to run, so set-up writes to standard error. */
function shell(script, { stdin = "ignore", cwd } = {}) {
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive" };
  spawnSync("sh", ["-c", script], { stdio: [stdin, 2, 2], cwd, env });
}

export function installPrograms() {
  process.env.PATH += delimiter + join(CACHE, "usr/bin");
  const packages = missing().join(" ");
  if (!packages) return;
  const installer = Object.keys(INSTALLERS).find(has);
  if (!installer) return console.error(`Set-up: install ${packages} with your system's package manager.`);

  const install = `${INSTALLERS[installer]} ${packages}`;
  const elevated = `sudo sh -c '${install}'`;
  const root = process.getuid() === 0;
  if (root || (process.stdin.isTTY && has("sudo"))) {
    console.error(`Set-up: installing ${packages}, with: ${root ? install : elevated}`);
    shell(root ? install : elevated, { stdin: root ? "ignore" : "inherit" });
  }
  if (installer === "apt-get" && missing().includes("bubblewrap")) unpack("bubblewrap");
  if (missing().length > 0) {
    console.error(`Set-up: cannot install ${missing().join(" and ")}. Run: ${root ? install : elevated}`);
  }
}

/** Needs no privilege: apt keeps its lists in the cache too. Only for a package that runs from any folder. */
function unpack(name) {
  console.error(`Set-up: unpacking ${name} into ${CACHE}`);
  mkdirSync(join(CACHE, "apt/partial"), { recursive: true });
  const apt = 'apt-get -qq -o Dir::State::Lists="$PWD" -o Dir::Cache="$PWD"';
  const script = `${apt} update; ${apt} download ${name} && dpkg-deb -x ${name}_*.deb ..`;
  shell(`${script}; cd .. && rm -r apt`, { cwd: join(CACHE, "apt") });
}
