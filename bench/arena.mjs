// What the workloads that have rivals share: installing them, running one, and reporting.
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, statSync } from "node:fs";
import { join, resolve } from "node:path";

export const BENCH = import.meta.dirname;

const baselineFlag = process.argv.find((arg) => arg.startsWith("--baseline="));
/** Another built checkout, such as the last release, which then runs as one more contender. */
export const BASELINE = baselineFlag && resolve(baselineFlag.slice("--baseline=".length));

export const NAMES = {
  floor: "Raw SQLite",
  "store-alone": "Perdure's store alone",
  perdure: "Perdure",
  ...(BASELINE && { baseline: "The baseline build" }),
  ai: "AI SDK",
  "openai-agents": "OpenAI Agents",
  "pi-durable": "pi-durable",
  langgraph: "LangGraph",
};
/** They sync every commit. */
export const OURS = ["floor", "store-alone", "perdure", ...(BASELINE ? ["baseline"] : [])];
export const DURABLE_RIVALS = ["pi-durable", "langgraph"];

/** The contenders that can run here. The rivals are installed on first use, unless `RIVALS=0`. */
export function contenders() {
  if (process.env.RIVALS === "0") return OURS;
  if (!existsSync(join(BENCH, "node_modules"))) {
    console.log("Installing the rivals into bench/node_modules, about 1 GB. RIVALS=0 leaves them out.");
    execFileSync("npm", ["ci"], { cwd: BENCH, stdio: "inherit" });
  }
  if (Number.parseInt(process.versions.node, 10) >= 22) return Object.keys(NAMES);
  console.log("The durable rivals are left out: run the benchmark on Node 22 or later to include them.");
  return Object.keys(NAMES).filter((name) => !DURABLE_RIVALS.includes(name));
}

/** A folder on the checkout's disk, since a temporary one may be in memory, where a sync costs nothing. */
export function scratch() {
  mkdirSync(join(BENCH, ".scratch"), { recursive: true });
  const folder = mkdtempSync(join(BENCH, ".scratch", "run-"));
  process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function contend(job) {
  const [folder, contender] =
    job.contender === "baseline" ? [join(BASELINE, "bench"), "perdure"] : [BENCH, job.contender];
  const args = ["--no-warnings", join(folder, "contend.mjs"), JSON.stringify({ ...job, contender })];
  return JSON.parse(execFileSync(process.execPath, args));
}

export const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

export function megabytes(folder) {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  return files.reduce((sum, { parentPath, name }) => sum + statSync(join(parentPath, name)).size, 0) / 1e6;
}

/** Measures each contender in turn, round after round, so that a noisy moment hits all alike. Gives the medians. */
export async function interleave(names, rounds, measure) {
  const runs = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    for (const name of names) {
      const figures = await measure(name, round);
      if (figures) runs[name].push(figures);
    }
  }
  const medians = (list) =>
    Object.fromEntries(Object.keys(list[0]).map((key) => [key, median(list.map((one) => one[key]))]));
  return Object.fromEntries(names.map((name) => [name, medians(runs[name])]));
}

export function table(results, names = NAMES) {
  const rounded = (figures) =>
    Object.fromEntries(Object.entries(figures).map(([key, n]) => [key, Number(n.toPrecision(3))]));
  console.table(Object.fromEntries(Object.entries(results).map(([name, figures]) => [names[name], rounded(figures)])));
}

/** Prints a ratio beside its target, unless a contender that it needs was left out. */
export function target(what, ratio, most) {
  if (!(ratio > 0 && Number.isFinite(ratio))) return;
  console.log(`${ratio <= most ? "met   " : "MISSED"}  ${what}: ${ratio.toFixed(2)}x (at most ${most}x)`);
}
