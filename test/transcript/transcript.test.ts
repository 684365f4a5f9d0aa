import { expect, onTestFinished, test } from "vitest";
import { agent, type Model, open } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { Transcript } from "../../src/transcript/transcript.ts";

test("a reply is completed whole, whatever was voided or lost of its deltas", async () => {
  const scripted = scriptedModel(() => ({ text: "The code is 1234." }));
  const model: Model = {
    ...scripted,
    reply(prompt, context) {
      context.onDelta({ type: "delta", kind: "text", text: "A false start" });
      context.onDelta({ type: "delta", kind: "reset", text: "Trying again." });
      context.onDelta({ type: "delta", kind: "text", text: "The code" });
      return scripted.reply(prompt, { ...context, onDelta() {} });
    },
  };
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const transcript = new Transcript();
  const told: string[] = [];
  await runtime.session(agent({ name: "a", model }), "s").run("Go.", {
    onEvent(event) {
      for (const change of transcript.take(event)) {
        if ("text" in change) told.push(change.text);
        if (change.type === "item.completed" && change.item.kind === "reply") told.push(`= ${change.item.text}`);
      }
    },
  });
  expect(told).toEqual(["A false start", "Trying again.", "The code", " is 1234.", "= The code is 1234."]);
  expect(transcript.turn?.answer).toBe("The code is 1234.");
});
