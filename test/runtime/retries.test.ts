import { beforeEach, expect, onTestFinished, test, vi } from "vitest";
import type { Delta } from "../../src/core/events.ts";
import { agent, type Model, ModelError, open } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";

// Ten minutes pass at once: a wait only moves the clock that the retries read.
const clock = vi.hoisted(() => ({ now: 0, waits: [] as number[] }));
vi.mock("node:timers/promises", () => ({
  async setTimeout(wait: number) {
    clock.now += wait;
    clock.waits.push(wait);
  },
}));
beforeEach(() => {
  Object.assign(clock, { now: 0, waits: [] });
  const spy = vi.spyOn(process, "uptime").mockImplementation(() => clock.now / 1000);
  return () => spy.mockRestore();
});

const busy = (details = {}) => new ModelError("model-unavailable", "Busy.", { retryable: true, ...details });
const unreachable = () => new ModelError("model-unreachable", "No connection.", { retryable: true });

/** A model that answers with its id, unless `trouble` gives something to throw. */
function flaky(id: string, trouble: (attempt: number) => unknown, more: Partial<Model> = {}): Model {
  let attempts = 0;
  const script = () => {
    const error = trouble(attempts++);
    if (error) throw error;
    return { text: id, usage: { inputTokens: 1000 } };
  };
  return { ...scriptedModel(script, { id }), ...more };
}

async function start() {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const notices: (Delta & { kind: "notice" })[] = [];
  const run = (model: Model, ...fallback: Model[]) =>
    runtime.session(agent({ name: "a", model, fallback }), "s").run("Go.", {
      onEvent: (event) => void (event.type === "delta" && event.kind === "notice" && notices.push(event)),
    });
  return { run, notices };
}

test("an outage of ten minutes is outlasted with growing, uneven waits, each announced with its end", async () => {
  const { run, notices } = await start();
  expect((await run(flaky("own/a", () => clock.now < 599_000 && busy()))).status).toBe("completed");
  const first = clock.waits.slice(0, 6);
  expect(first).toEqual(first.toSorted((a, b) => a - b));
  expect(Math.max(...clock.waits)).toBeLessThanOrEqual(30_001);
  expect(new Set(clock.waits.slice(7)).size).toBeGreaterThan(5);
  expect(notices.map(({ until }) => typeof until)).toEqual(clock.waits.map(() => "number"));
});

test.for<[string, Partial<Model>, () => unknown, number]>([
  ["a busy server", {}, busy, 600],
  ["retryFor", { retryFor: "90s" }, busy, 90],
  ["named waits with no end", { retryFor: "20s" }, () => busy({ retryAfter: 1000 }), 20],
  ["a named wait past retryFor", {}, () => busy({ retryAfter: 3_600_000 }), 0],
  ["a server that never answered", {}, unreachable, 4],
  ["a wrong key", {}, () => new ModelError("model-auth", "Wrong key."), 0],
  ["another client's 401", {}, () => Object.assign(new Error("No."), { status: 401 }), 0],
  ["another client's 529", {}, () => Object.assign(new Error("Overloaded"), { statusCode: 529 }), 600],
  ["fetch with no network", {}, () => new TypeError("fetch failed", { cause: { code: "ENOTFOUND" } }), 4],
  ["a bug in the back end", {}, () => new TypeError("Oops."), 0],
])("%s: the run fails in the time allowed", async ([, options, trouble, seconds]) => {
  const { run } = await start();
  expect((await run(flaky("own/a", trouble, options))).status).toBe("failed");
  expect(clock.now / 1000).toBeGreaterThanOrEqual(seconds);
  expect(clock.now / 1000).toBeLessThanOrEqual(seconds * 1.11);
});

test("a named wait is kept as given, and neither it nor streaming uses up the allowance", async () => {
  const { run } = await start();
  const inner = flaky("own/a", (attempt) => (attempt === 0 ? busy({ retryAfter: 59_000 }) : attempt < 5 && busy()));
  const reply: Model["reply"] = (prompt, context) => {
    clock.now += 300_000;
    context.onDelta({ type: "delta", kind: "text", text: "Slowly" });
    return inner.reply(prompt, context);
  };
  expect((await run({ ...inner, reply, retryFor: "1m" })).status).toBe("completed");
  expect(clock.waits[0]).toBeGreaterThanOrEqual(59_000);
  expect(clock.waits[0]).toBeLessThanOrEqual(60_001);
});

test("a server that the log shows an answer from is waited for, and a new address is not", async () => {
  const { run } = await start();
  const at = (server: string, downUntil: number) =>
    flaky("own/a", () => clock.now < downUntil && unreachable(), { server });
  await run(at("https://one.test", 0));
  expect((await run(at("https://one.test", 300_000))).status).toBe("completed");
  expect((await run(at("https://typo.test", 500_000))).error?.code).toBe("model-unreachable");
});

test("a fallback takes over within seconds, or at once when a long wait is named", async () => {
  const { run } = await start();
  const spare = flaky("own/spare", () => false);
  expect(
    (
      await run(
        flaky("own/a", () => busy({ retryAfter: 60_000 })),
        spare,
      )
    ).text,
  ).toBe("own/spare");
  expect(clock.now).toBe(0);
  expect(
    (
      await run(
        flaky("own/a", () => busy()),
        spare,
      )
    ).text,
  ).toBe("own/spare");
  expect(clock.now).toBeLessThan(2000);
});

test.for<[string, () => unknown]>([
  ["is down too", () => busy()],
  ["has a wrong key", () => new ModelError("model-auth", "Wrong key.")],
])("when the fallback %s, the first model is still waited for", async ([, trouble]) => {
  const { run } = await start();
  const first = flaky("own/a", () => clock.now < 120_000 && busy());
  expect((await run(first, flaky("own/spare", trouble))).text).toBe("own/a");
  expect(clock.now).toBeLessThan(151_000);
});

test("a back end that gives no cost is priced by its own price, or by the list", async () => {
  const own = flaky("own/a", () => false, { price: { input: 2, output: 0 } });
  expect((await (await start()).run(own)).usage.cost).toBe(0.002);
  expect((await (await start()).run(flaky("openai/gpt-4o", () => false))).usage.cost).toBe(0.0025);
});

test("an outage ends the run even when each change of model has a workaround to learn", async () => {
  const { run } = await start();
  const strict: Model = {
    ...flaky("own/strict", () => false),
    reply: ({ setup }) =>
      Promise.reject(
        setup.options.temperature ? new ModelError("model-refused", "temperature is unsupported") : busy(),
      ),
    options: { temperature: 1 },
  };
  expect(
    (
      await run(
        flaky("own/a", () => busy()),
        strict,
      )
    ).error?.code,
  ).toBe("model-unavailable");
  expect(clock.now).toBeLessThan(700_000);
});

test("a first connection that times out is not tried again", async () => {
  const { run } = await start();
  const silent = () => {
    clock.now += 8000;
    return unreachable();
  };
  expect((await run(flaky("own/a", silent))).error?.code).toBe("model-unreachable");
  expect(clock.now).toBe(8000);
});
