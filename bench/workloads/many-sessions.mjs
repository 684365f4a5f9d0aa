// 200 sessions of 20 steps, all at once in one process.
import { join } from "node:path";
import { contend, contenders, DURABLE_RIVALS, interleave, scratch, table, target } from "../arena.mjs";

const [SESSIONS, STEPS] = [200, 20];
const root = scratch();

const results = await interleave(contenders(), 3, (contender, round) => {
  if (round && contender === "pi-durable") return undefined;
  const { total, memory } = contend({
    contender,
    store: join(root, `${contender}-${round}.db`),
    sessions: SESSIONS,
    to: STEPS,
  });
  return { "steps a second": (SESSIONS * STEPS * 1000) / total, "peak MiB": memory };
});
table(results);

const { perdure, floor: _, "store-alone": __, baseline: ___, ...rivals } = results;
const best = Math.max(...DURABLE_RIVALS.map((name) => rivals[name]?.["steps a second"]));
target("the best durable rival's rate, against ours", best / perdure["steps a second"], 0.1);
target(
  "memory, against the leanest rival's",
  perdure["peak MiB"] / Math.min(...Object.values(rivals).map((one) => one["peak MiB"])),
  0.5,
);
