// Waking a workflow that has 10,000 steps behind it, beside one that has 1,000.

import { open, workflow } from "../../dist/index.js";

const ROUNDS = 7;

const long = workflow({
  name: "long",
  async run({ steps }, ctx) {
    for (let step = 0; step < steps; step++) await ctx.step("count", () => step, { recovery: "retry" });
    for (;;) await ctx.waitFor("wake");
  },
});

const runtime = await open({ store: ":memory:" });
const sessions = [];
for (const steps of [1000, 10_000]) {
  const session = runtime.session(long, `steps-${steps}`);
  await session.run({ steps });
  sessions.push({ session, times: [] });
}
// They take turns, so that a busy moment falls on both alike.
for (let round = 0; round < ROUNDS; round++) {
  for (const { session, times } of sessions) {
    await session.signal("wake");
    const start = performance.now();
    const { status } = await session.resume();
    times.push(performance.now() - start);
    if (status !== "waiting") throw new Error(`The workflow ended as ${status}.`);
  }
}
await runtime.close();

const [few, many] = sessions.map(({ times }) => times.sort((a, b) => a - b)[ROUNDS >> 1]);
const row = (label, time, remark = "") =>
  console.log(`${label.padEnd(36)}${time.toFixed(1).padStart(9)} ms  ${remark}`);
row("replay 1,000 steps (baseline)", few);
row("replay 10,000 steps", many, `${(many / few).toFixed(2)}x (target: at most 12x)`);
