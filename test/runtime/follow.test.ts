import { readdirSync } from "node:fs";
import { expect, onTestFinished, vi } from "vitest";
import { agent, open } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { expectReplySoFar } from "../support/latecomer.ts";
import { test } from "../support/world.ts";

test("a viewer that joins late gets the reply so far, and no file keeps it afterwards", async ({ world }) => {
  await expectReplySoFar(world.path("store.db"));
  await expect.poll(() => readdirSync(world.path("store.db-owners")).join()).not.toContain(".live");
});

test("a reader gets each event once, and one that stalls holds few large ones", async () => {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const session = runtime.session(agent({ name: "a", model: scriptedModel(() => ({ text: "Hi." })) }), "s");
  await session.create();
  for (let n = 0; n < 100; n++) await session.signal("news", n < 10 ? `${n}`.repeat(600_000) : n);
  await session.run("Hi");

  const read = vi.spyOn(runtime.store, "read");
  const seqs: number[] = [];
  const readsAtSignal: number[] = [];
  for await (const { seq, type } of session.events()) {
    seqs.push(seq);
    if (type === "signal.received") readsAtSignal.push(read.mock.calls.length);
  }
  expect(seqs).toEqual(seqs.map((_, index) => index + 1));
  expect(readsAtSignal).toHaveLength(100);
  expect(new Set(readsAtSignal.slice(0, 10)).size).toBe(5);
  expect(read.mock.calls.length).toBeLessThan(15);
});

test("a reader that lags gets deltas in their place, and none that comes after its reply", async () => {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const session = runtime.session(agent({ name: "a", model: scriptedModel(({ step }) => ({ text: `${step}` })) }), "s");
  await session.create();
  const events = session.events({ follow: true, deltas: true });
  await events.next();
  for (const words of ["One.", "Two."]) await session.run(words);

  const seen: string[] = [];
  for await (const event of events) {
    if (event.type === "delta") seen.push(event.text);
    else if (event.type.startsWith("model.")) seen.push(event.type);
    if (event.type === "delta" && event.kind === "notice") break;
    const row =
      seen.length === 6 && event.type === "model.replied" && (await runtime.store.find("default", { name: "s" }));
    if (!row) continue;
    runtime.store.publish(row, { type: "delta", kind: "text", text: "late", after: event.seq - 1 });
    runtime.store.publish(row, { type: "delta", kind: "notice", text: "end" });
  }
  expect(seen).toEqual(["model.requested", "0", "model.replied", "model.requested", "1", "model.replied", "end"]);
});
