// One session of 1,000 steps, each a call that returns 1 KB. Then a new process opens it and takes one more.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  BENCH,
  contend,
  contenders,
  DURABLE_RIVALS,
  interleave,
  median,
  megabytes,
  NAMES,
  OURS,
  scratch,
  table,
  target,
} from "../arena.mjs";
import { chart } from "../chart.mjs";

const STEPS = 1000;
const root = scratch();
const stores = ["floor", "perdure", "baseline", ...DURABLE_RIVALS];

function measure(contender, folder, steps, window) {
  mkdirSync(folder);
  const store = join(folder, "store.db");
  const run = contend({ contender, store, to: steps, window });
  const figures = {
    "ms a step": run.total / steps,
    "late/early": median(run.steps.slice(-100)) / median(run.steps.slice(50, 150)),
  };
  if (!stores.includes(contender)) return figures;
  const size = megabytes(folder);
  return {
    ...figures,
    "store MB": size,
    "reopen ms": contend({ contender, store, from: steps, to: steps + 1, window }).total,
  };
}

// The slowest takes half a minute a round, and its noise is small beside that.
const results = await interleave(contenders(), 5, (name, round) =>
  round && name === "openai-agents" ? undefined : measure(name, join(root, `${name}-${round}`), STEPS),
);
table(results);

const { perdure, floor, ai } = results;
const best = Math.min(...DURABLE_RIVALS.map((name) => results[name]?.["ms a step"]));
target("a step, against the floor", perdure["ms a step"] / floor["ms a step"], 1.5);
target("a step, against the AI SDK", perdure["ms a step"] / ai?.["ms a step"], 1);
target("a step, against the best durable rival", perdure["ms a step"] / best, 0.25);
target("steps 901 to 1,000, against 51 to 150", perdure["late/early"], 1.2);
target("the store, against the floor's", perdure["store MB"] / floor["store MB"], 2);
target("reopening, against the floor", perdure["reopen ms"] / floor["reopen ms"], 2);
const compacted = measure("perdure", join(root, "compacted"), 10 * STEPS, 128_000);
target("reopening 10,000 compacted steps, against 1,000", compacted["reopen ms"] / perdure["reopen ms"], 1);

if (process.env.CHART) {
  const keeps = (name) => (OURS.includes(name) ? "synced" : stores.includes(name) ? "not synced" : "no store");
  const { baseline: _, ...shown } = results;
  const bars = Object.entries(shown).map(([name, figures]) => [
    `${NAMES[name]} (${keeps(name)})`,
    figures["ms a step"],
  ]);
  const svg = chart(
    "Milliseconds a step, over 1,000 steps",
    bars.toSorted((a, b) => a[1] - b[1]),
    "Perdure",
  );
  writeFileSync(join(BENCH, "../docs/images/steps.svg"), svg);
}
