// A map over 100,000 items on a SQLite file, beside one over 10,000. Each phase has a process of its own.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { open, workflow } from "../../dist/index.js";

const squares = workflow({
  name: "squares",
  async run({ items }, ctx) {
    const square = (n, ctx) => ctx.step("square", () => n * n, { recovery: "retry" });
    const all = await ctx.map(Array(items).keys(), square, { concurrency: 50 });
    await ctx.waitFor("wake");
    return all.at(-1);
  },
});

async function measure(store, phase, items) {
  const runtime = await open({ store });
  const session = runtime.session(squares, "s");
  const start = performance.now();
  if (phase === "replay") await session.signal("wake");
  const { status, output } = await (phase === "run" ? session.run({ items }) : session.resume());
  if (phase === "run" ? status !== "waiting" : output !== (items - 1) ** 2) throw new Error(`It ended as ${status}.`);
  console.log(JSON.stringify({ time: performance.now() - start, memory: process.resourceUsage().maxRSS / 1024 }));
  await runtime.close();
}

function compare() {
  const folder = mkdtempSync(join(tmpdir(), "perdure-map-"));
  for (const phase of ["run", "replay"]) {
    const [few, many] = [10_000, 100_000].map((items) =>
      JSON.parse(
        execFileSync(process.execPath, [process.argv[1], "--measure", join(folder, `${items}.db`), phase, items]),
      ),
    );
    const row = (label, { time, memory }, remark = "") =>
      console.log(
        `${label.padEnd(36)}${time.toFixed(0).padStart(9)} ms ${memory.toFixed(0).padStart(5)} MB  ${remark}`,
      );
    row(`${phase} 10,000 items (baseline)`, few);
    row(`${phase} 100,000 items`, many, `${(many.time / few.time).toFixed(1)}x (target: at most 12x, and 300 MB)`);
  }
  rmSync(folder, { recursive: true });
}

const [flag, store, phase, items] = process.argv.slice(2);
if (flag === "--measure") await measure(store, phase, Number(items));
else compare();
