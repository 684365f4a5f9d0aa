import fc from "fast-check";
import { expect, test } from "vitest";
import { milliseconds } from "../../src/core/duration.ts";
import { agent, open, PerdureError, tool, workflow } from "../../src/index.ts";
import { exportSession } from "../../src/runtime/export.ts";
import { fixTiming } from "../../src/runtime/timing.ts";
import { openStore } from "../../src/store/index.ts";
import { settingsOf } from "../../src/store/postgres/settings.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { parseArguments } from "../../src/tools/arguments.ts";
import { logged } from "../store/conversation.ts";

const RUNS = { seed: 1, timeout: 20_000, numRuns: Number(process.env.FUZZ_RUNS ?? 200) };
const SLOW = { timeout: 3_600_000 };

const anyText = fc.string({ unit: "binary" });
const madeOf = (...pieces) => fc.string({ unit: fc.oneof(fc.constantFrom(...pieces), fc.nat(70).map(String)) });
const holds = (...parts) => fc.assert(fc.asyncProperty(...parts), RUNS);

/** The value, or nothing if it was refused in words. Any other error fails the property. */
async function unlessRefused(work) {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof PerdureError)) throw error;
  }
}

test("a duration is the sum of its terms, or is refused", SLOW, async () => {
  const units = Object.entries({ ms: 1, S: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 });
  const term = fc.tuple(fc.nat(999), fc.constantFrom("", " "), fc.constantFrom(...units));
  await holds(fc.array(term, { minLength: 1 }), async (terms) => {
    const text = terms.map(([amount, gap, [unit]]) => amount + gap + unit).join(" ");
    expect(milliseconds(text)).toBe(terms.reduce((sum, [amount, , [, size]]) => sum + amount * size, 0));
  });
  await holds(fc.oneof(anyText, madeOf("s", "m", ".", " ", "-", "e", "9".repeat(400))), async (text) => {
    const total = (await unlessRefused(() => milliseconds(text))) ?? 0;
    expect(Number.isFinite(total) && total >= 0).toBe(true);
  });
  expect(() => milliseconds(`${"1".repeat(1_000_000)}x`)).toThrow(/not a duration/);
});

test("a schedule's date is the one that Date reads, and any other timing is fixed or refused", SLOW, async () => {
  await holds(fc.date({ min: new Date(0), max: new Date("9999"), noInvalidDate: true }), async (date) => {
    expect(await fixTiming({ at: date.toISOString() }, 0)).toMatchObject({ at: date.getTime() });
  });
  const dates = madeOf("2030-", "02-", "30", "T", " ", ":", "00", "Z", "+", "-").map((at) => ({ at }));
  const field = madeOf("*", "*", "/", ",", "-", "L", "#", "MON", "?").filter((text) => text.length < 6);
  const patterns = fc.array(field, { minLength: 5, maxLength: 6 }).map((fields) => ({ cron: fields.join(" ") }));
  const timings = fc.oneof(dates, patterns, fc.record({ at: anyText }), fc.record({ cron: anyText }));
  await holds(timings, async (timing) => {
    const fixed = await unlessRefused(() => fixTiming({ ...timing, timeZone: "Europe/Oslo" }, 0));
    expect(!fixed || "cron" in fixed || Number.isInteger(fixed.at)).toBe(true);
  });
});

test("a model's arguments are an object as JSON reads it, or an error", SLOW, async () => {
  await holds(fc.json(), fc.nat(), anyText, async (json, at, noise) => {
    for (const raw of [json, json.slice(0, at % json.length) + noise + json.slice(at % json.length)]) {
      const { input, error } = parseArguments(raw);
      if (error === undefined) expect(input).toEqual(JSON.parse(raw.trim() ? raw : "{}"));
      else expect(error).not.toBe("");
    }
  });
});

test("a store gives back any text, and lists keys by prefix", SLOW, async () => {
  const store = await openStore(":memory:");
  const text = fc.string({ unit: fc.constantFrom("\0", "\x01", "\x02", "\x03", "%", "_", "a", "é", "😀") });
  await holds(text, text, text, async (key, value, prefix) => {
    await store.documents.swap("t", key, undefined, value);
    expect(await store.documents.list("t", prefix)).toEqual(key.startsWith(prefix) ? [{ key, value }] : []);
    expect(await store.documents.swap("t", key, value, undefined)).toBe(true);
  });
  await store.close();
});

test("a PostgreSQL URL gives settings, or is refused", SLOW, async () => {
  const rest = madeOf(
    "@",
    ":",
    "/",
    "?",
    "&",
    "%",
    "[",
    "h",
    "lease=",
    "connections=",
    "sslmode=",
    "listen_port=",
    "s",
  );
  await holds(rest, async (text) => {
    const { lease = 1, connections = 1 } = (await unlessRefused(() => settingsOf(`postgres://${text}`))) ?? {};
    expect(Math.min(lease, connections)).toBeGreaterThan(0);
  });
});

const pay = tool({ name: "pay", description: "", approval: true, run: () => "Paid." });
const trip = workflow({
  name: "trip",
  run: (_, ctx) => Promise.all([ctx.step("book", () => 1, { compensate() {} }), ctx.step("pack", () => 2)]),
});
const calls = [{ name: "trip" }, { name: "pay" }];
const clerk = agent({
  name: "ops",
  tools: [pay, trip],
  limits: { steps: 5 },
  model: scriptedModel(({ step, purpose }) => (step < 2 && purpose === "step" ? { calls } : { text: "Done." })),
});

async function lifeOfAClerk() {
  const runtime = await open({ store: ":memory:" });
  const session = runtime.session(clerk, "a");
  await session.run("Go.");
  await session.approve();
  await session.compact();
  await session.deny();
  await session.resume();
  const life = { lines: await all(session.export()), events: await all(session.events()) };
  await runtime.close();
  return life;
}

async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

test("an export with any edit is refused whole, or means the same", SLOW, async () => {
  const { lines, events } = await lifeOfAClerk();
  const whole = lines.join("\n");
  const runtime = await open({ store: ":memory:" });
  const noise = fc.oneof(anyText, madeOf('"', "{", "}", ",", "\n", " ", "null"));
  await holds(fc.nat(whole.length), fc.oneof(fc.nat(2), fc.nat(900)), noise, async (at, cut, added) => {
    const session = await unlessRefused(() => runtime.import(whole.slice(0, at) + added + whole.slice(at + cut)));
    if (session) expect((await all(session.events())).slice(0, -1)).toEqual(events);
    const rows = await runtime.store.list({ limit: 9 });
    expect(rows.length).toBe(session ? 1 : 0);
    for (const row of rows) await runtime.store.remove(row);
  });
  await runtime.close();
});

test(
  "a forged export, with its events moved about and rightly hashed, is refused or runs to an end",
  SLOW,
  async () => {
    const { events } = await lifeOfAClerk();
    const drafts = events.slice(1).map(({ type, data, content }) => ({ type, data, content }));
    const place = fc.nat(drafts.length - 1);
    const forge = await openStore(":memory:");
    const runtime = await open({ store: ":memory:", agents: [clerk] });
    await holds(place, fc.array(fc.tuple(place, place), { maxLength: 4 }), async (end, copies) => {
      const forged = [...drafts];
      for (const [from, to] of copies) forged[to] = drafts[from];
      await forge.create([logged("a", forged.slice(0, end))]);
      const original = await forge.find("default", { name: "a" });
      const session = await unlessRefused(() => runtime.import(exportSession(forge, original)));
      await unlessRefused(() => session?.status());
      expect((await unlessRefused(() => session?.resume()))?.error?.code).not.toBe("internal");
      for (const store of [forge, runtime.store]) await store.remove(original);
    });
    await Promise.all([forge.close(), runtime.close()]);
  },
);
