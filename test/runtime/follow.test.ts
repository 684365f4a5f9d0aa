import { expect, onTestFinished, test } from "vitest";
import { agent, open } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";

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
