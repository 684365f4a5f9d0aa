import { expect, test, vi } from "vitest";
import { overriding, simulate } from "./simulator.ts";

const { SEED, SIMULATE_MINUTES } = process.env;
const seeds = (count) => Array.from({ length: count }, (_, n) => n + 1);

async function firstFault(run) {
  for (const seed of seeds(200)) {
    const fault = await run(seed).then(
      () => undefined,
      (error) => error,
    );
    if (fault) return fault.message;
  }
}

test("no effect repeats, nothing acknowledged is lost, each request extends the last, and every run rests", {
  timeout: 86_400_000,
}, async () => {
  const total = { seeds: 0, crashes: 0, commits: 0, effects: 0 };
  const end = Date.now() + Number(SIMULATE_MINUTES ?? 0) * 60_000;
  const first = Number(SEED ?? 1);
  while (total.seeds < (SEED ? 1 : 50) || Date.now() < end) {
    for (const [name, count] of Object.entries(await simulate(first + total.seeds++))) total[name] += count;
  }
  if (SIMULATE_MINUTES) console.log(total);
  expect(total.commits).toBeGreaterThan(0);
  if (!SEED) expect(total.crashes).toBeGreaterThan(300);
});

test.skipIf(SEED)("a timer under a workflow that waits for a person is not shown as due", async () => {
  expect((await simulate(203)).crashes).toBeGreaterThan(2);
});

test.skipIf(SEED)("a seed always plays out the same", async () => {
  expect(await simulate(7)).toEqual(await simulate(7));
});

/** The simulator, on a recovery table that runs an unknown call again. */
async function withBrokenTable({ invariants }) {
  vi.resetModules();
  vi.doMock("../../src/core/recovery.ts", async (original) => {
    const table = await original();
    const recover = (call, now) =>
      call.recovery === "ask" && !call.cancelled ? { type: "review", call } : table.recover(call, now);
    return { ...table, recover };
  });
  if (!invariants) vi.doMock("../../src/core/invariants.ts", () => ({ violation() {} }));
  const planted = await import("./simulator.ts");
  vi.doUnmock("../../src/core/recovery.ts");
  vi.doUnmock("../../src/core/invariants.ts");
  return planted.simulate;
}

test.skipIf(SEED)("it catches a recovery table that runs an unknown call again", async () => {
  const broken = await withBrokenTable({ invariants: false });
  expect(await firstFault(broken)).toMatch(/^Seed \d+: the effect of (asked|approved) was repeated/);
});

test.skipIf(SEED)("the journal refuses that second attempt before it has an effect", async () => {
  expect(await firstFault(await withBrokenTable({ invariants: true }))).toMatch(/could take effect twice/);
});

test.skipIf(SEED)("it catches a store that acknowledges a message and loses it", async () => {
  const tamper = (store) =>
    overriding(store, { post: async (post) => post.key.endsWith("message 2") || store.post(post) });
  expect(await firstFault((seed) => simulate(seed, { tamper }))).toMatch(/^Seed \d+: an acknowledged message was lost/);
});
