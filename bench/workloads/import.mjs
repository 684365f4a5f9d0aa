// How long each library takes to import, in a new process.
import { execFileSync } from "node:child_process";
import { BASELINE, BENCH, contenders, interleave, table, target } from "../arena.mjs";

const MODULES = {
  perdure: "../dist/index.js",
  baseline: `${BASELINE}/dist/index.js`,
  ai: "ai",
  "openai-agents": "@openai/agents",
  "pi-durable": "@earendil-works/pi-durable",
  langgraph: "@langchain/langgraph",
};

const results = await interleave(
  contenders().filter((name) => name in MODULES),
  7,
  (name) => {
    const program = `const began = performance.now(); await import("${MODULES[name]}"); console.log(performance.now() - began);`;
    return {
      ms: Number(
        execFileSync(process.execPath, ["--no-warnings", "--input-type=module", "--eval", program], { cwd: BENCH }),
      ),
    };
  },
);
table(results);

const { perdure, baseline: _, ...rivals } = results;
target("against the lightest rival", perdure.ms / Math.min(...Object.values(rivals).map(({ ms }) => ms)), 0.25);
