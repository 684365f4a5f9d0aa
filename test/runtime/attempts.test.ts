import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { agent, OutcomeUnknown, tool, workflow } from "../../src/index.ts";
import { scriptedModel, virtualClock } from "../../src/testing/index.ts";
import { calls, eventsOf, movableClock, stage } from "../compose/stage.ts";
import { until } from "../support/world.ts";

const failing = (fields = {}) => Promise.reject(Object.assign(new Error("Busy."), fields));

async function stepping(run, options, runtimeOptions = {}) {
  const flow = workflow({ name: "flow", run: (_, ctx) => ctx.step("charge", run, options) });
  return (await stage(runtimeOptions)).session(flow, "s");
}

describe("retry", () => {
  test("makes each attempt with one key, and one approval", async () => {
    const seen = [];
    const run = ({ attempt, idempotencyKey }) => (seen.push([attempt, idempotencyKey]) < 3 ? failing() : "paid");
    const session = await stepping(run, { approval: true, retry: { attempts: 3, delay: 1 } });
    await session.run({});
    await session.approve();
    expect((await session.resume()).output).toBe("paid");
    expect(seen).toEqual([1, 2, 3].map((attempt) => [attempt, seen[0][1]]));
  });

  test("lets go of the session for long waits, which grow to their cap unless the error names one", async () => {
    const clock = movableClock("2030-01-01T00:00Z");
    const run = ({ attempt }) => failing(attempt === 4 ? { retryAfter: "9h" } : {});
    const session = await stepping(run, { retry: { attempts: 5, delay: "1h", factor: 3, maxDelay: "5h" } }, { clock });
    const hours = [];
    let result = await session.run({});
    while (result.status === "waiting") {
      const [{ until, preview }] = result.waiting;
      expect([preview, (await session.resume()).status]).toEqual(["Busy.", "waiting"]);
      hours.push(Math.round((until - clock.now()) / 3_600_000));
      clock.set(new Date(until + 1).toISOString());
      result = await session.resume();
    }
    expect([hours, result.error.message]).toEqual([[1, 3, 5, 9], "Busy."]);
  });

  test("stops at an error that `if` refuses, and leaves an unknown outcome to recovery", async () => {
    let made = 0;
    const retry = { attempts: 9, delay: 0, if: ({ status }) => status !== 402 };
    const refused = await stepping(() => failing({ status: ++made < 2 ? 503 : 402 }), { retry });
    expect([(await refused.run({})).status, made]).toEqual(["failed", 2]);
    const unknown = await stepping(() => Promise.reject(new OutcomeUnknown("Cut off.")), { retry });
    expect((await unknown.run({})).waiting).toMatchObject([{ kind: "unknown-outcome" }]);
  });

  test("ends with an interrupt, or with the code that waited for it", async () => {
    const retry = { attempts: 9, delay: "1h" };
    const session = await stepping(failing, { retry });
    await session.run({});
    await session.interrupt();
    expect((await session.resume()).status).toBe("interrupted");
    const late = () => pause(30).then(failing);
    const race = workflow({
      name: "race",
      run: (_, ctx) =>
        Promise.race([
          ctx.step("a", failing, { retry }),
          ctx.step("b", late, { retry }),
          ctx.step("c", () => pause(10)),
        ]),
    });
    expect((await (await stage()).session(race, "s").run({})).status).toBe("completed");
  });

  test("of a tool shows the model only the last attempt", async () => {
    const run = (_, { attempt }) => (attempt < 2 ? failing() : "found");
    const look = tool({ name: "look", description: "", retry: { attempts: 2, delay: 1 }, run });
    const model = scriptedModel(({ step }) => (step ? { text: "Done." } : calls(["look", {}])));
    const session = (await stage()).session(agent({ name: "a", model, tools: [look] }), "s");
    await session.run("Look.");
    expect((await eventsOf(session, "call.finished")).map(({ content }) => content[0].text)).toEqual(["found"]);
    expect(JSON.stringify(await session.prompt(2))).not.toContain("Busy");
  });

  test.for([{ retry: 3 }, { retry: { attempts: 2, backoff: 2 } }, { limit: { name: "x" } }, { limit: "x" }])(
    "%j is refused where it is given",
    (options) => {
      expect(() => tool({ name: "t", description: "", run() {}, ...options })).toThrow(/"(retry|limit)"/);
    },
  );
});

describe("a named limit", () => {
  function storeFile() {
    const folder = mkdtempSync(join(tmpdir(), "perdure-limit-"));
    onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
    return join(folder, "a.db");
  }

  async function inTwoRuntimes(limit, work) {
    const store = storeFile();
    const flow = workflow({
      name: "f",
      run: (_, ctx) => ctx.map([1, 2, 3, 4], (_, ctx) => ctx.step("s", work, { limit })),
    });
    const runtimes = [await stage({ store }), await stage({ store })];
    return Promise.all(runtimes.map((runtime, n) => runtime.session(flow, `s${n}`).run({})));
  }

  test("bounds concurrency across runtimes on a store", async () => {
    let [running, most] = [0, 0];
    const results = await inTwoRuntimes({ name: "api", concurrency: 3 }, async () => {
      most = Math.max(most, ++running);
      await until(() => most >= 3);
      // Time for one too many to begin.
      await pause(120);
      running--;
    });
    expect([most, results.map(({ status }) => status)]).toEqual([3, ["completed", "completed"]]);
  });

  test("bounds the rate across them, and a long wait holds no process", async () => {
    let made = 0;
    const results = await inTwoRuntimes({ name: "api", rate: { calls: 3, per: "1h" } }, () => made++);
    expect([made, results.flatMap(({ waiting }) => waiting).length]).toEqual([3, 5]);
  });

  test("is freed by its holder's death", async () => {
    const store = storeFile();
    const limit = { name: "api", concurrency: 1 };
    const program = `
      import { open, workflow } from ${JSON.stringify(new URL("../../dist/index.js", import.meta.url))};
      const hang = () => new Promise(() => console.log("held"));
      const flow = workflow({ name: "f", run: (_, ctx) => ctx.step("s", hang, { limit: ${JSON.stringify(limit)} }) });
      await (await open({ store: ${JSON.stringify(store)} })).session(flow, "holder").run({});`;
    const holder = spawn(process.execPath, ["--input-type=module", "-e", program]);
    onTestFinished(() => void holder.kill("SIGKILL"));
    await once(holder.stdout, "data");
    const result = (await stepping(() => holder.killed, { limit }, { store })).run({});
    await pause(300);
    holder.kill("SIGKILL");
    expect((await result).output).toBe(true);
  });
});

test("a takeover says that it waits for the old owner's call, and then asks", async () => {
  const charge = vi.fn(() => new Promise(() => {}));
  const flow = workflow({ name: "flow", run: (_, ctx) => ctx.step("charge", charge, { timeout: "1h" }) });
  const old = await stage();
  old
    .session(flow, "s")
    .run({})
    .catch(() => {});
  await until(() => charge.mock.calls.length);

  // As on PostgreSQL, when a lease runs out.
  const { store } = old;
  await store.abandon(Object(await store.find("default", { name: "s" })), 1);
  const claim = store.claim.bind(store);
  vi.spyOn(store, "claim").mockImplementation(async (row) => ({ ...Object(await claim(row)), overlapping: true }));
  const clock = virtualClock(new Date());
  const notices = [];
  const onEvent = ({ kind, text }) => kind === "notice" && notices.push(text);
  const resumed = (await stage({ store, clock })).session(flow, "s").resume({ onEvent });
  await until(() => notices.length);
  await clock.advance("1h");
  expect((await resumed).waiting).toMatchObject([{ kind: "unknown-outcome" }]);
  expect(notices).toEqual([expect.stringMatching(/Waiting 3\d{3} s for its timeout/)]);
});
