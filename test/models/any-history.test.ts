import fc from "fast-check";
import { expect, test } from "vitest";
import { Conversation } from "../../src/context/conversation.ts";
import type { Setup } from "../../src/context/prompt.ts";
import { json, type Part, text } from "../../src/core/content.ts";
import { callId, type Draft, draft, type Event } from "../../src/core/events.ts";
import { NO_USAGE } from "../../src/core/usage.ts";
import { requestBody } from "../../src/models/index.ts";
import { cachedText, readRequest } from "../support/model-wires.ts";

const words = fc.oneof(
  fc.constantFrom("", " \n", "\ud83d", "\\ud83d", "a.b", "\u2028\0", "😀".repeat(300)),
  fc.string({ unit: "binary" }),
);
const image = fc.record<Part & { type: "image" }>({
  type: fc.constant("image"),
  mediaType: fc.constantFrom("image/png", "image/tiff"),
  data: fc.constantFrom("", "AAAA"),
});
const content = fc.array(fc.oneof(words.map(text), image, fc.jsonValue().map(json)), { maxLength: 3 });
const status = fc.constantFrom("ok", "error", "denied", "cancelled", "unknown" as const);

/** What may happen in a session. A call with no result is one that a crash or a fork left open. */
function happenings(signed: unknown) {
  const spoken = fc.oneof(
    words.map(text),
    words.map((text): Part => ({ type: "reasoning", text })),
    fc.constant<Part>({ type: "opaque", item: signed }),
  );
  const call = fc.record({
    name: words,
    wireId: fc.oneof(fc.constantFrom(undefined, "call_0", "x".repeat(70)), words),
    input: fc.oneof(words.map(text), fc.jsonValue().map(json), fc.dictionary(words, words).map(json)),
    result: fc.option(fc.record({ status, content })),
  });
  const step = fc.record({
    is: fc.constant("step"),
    parts: fc.array(spoken, { maxLength: 4 }),
    calls: fc.array(call, { maxLength: 3 }),
  });
  const said = fc.record({ is: fc.constantFrom("message.received", "note.added"), content });
  const broke = fc.record({ is: fc.constantFrom("cleared", "compacted", "rewound", "forked"), at: fc.nat(), content });
  return fc.array(fc.oneof(step, step, said, broke), { maxLength: 25, size: "max" });
}

const setup: Setup = {
  instructions: "Be brief.",
  tools: ["a.b", "a_b"].map((name) => ({ name, description: "\ud83d", input: { anyOf: [{ type: "object" }] } })),
  options: { effort: "high" },
};

test.each([
  ["chat", "compatible/any", { reasoning_details: [{ type: "reasoning.encrypted", data: "signed" }] }],
  ["responses", "openai/any", { type: "reasoning", summary: [], encrypted_content: "signed" }],
  ["messages", "anthropic/any", { type: "thinking", thinking: "", signature: "signed" }],
] as const)(
  "on %s, any history gives a valid request that extends the last unless it was replaced",
  async (wire, id, signed) => {
    const property = fc.asyncProperty(happenings(signed), async (history) => {
      const events: Event[] = [];
      const log = (one: Draft) => events.push({ ...one, seq: events.length + 1, time: 0 });
      let admits = [log(draft("message.received", {}, [text("Begin.")]))];
      let last = "";

      for (const one of history) {
        if (one.is === "step") {
          log(draft("model.requested", { purpose: "step", admits }));
          admits = [];
          const body = await requestBody(id, { setup, messages: Conversation.of(events).messages, session: "s" });
          readRequest(wire, body);
          expect(cachedText(body).slice(0, last.length)).toBe(last);
          last = cachedText(body);

          log(draft("model.replied", { usage: NO_USAGE, calls: one.calls.length }, one.parts));
          const requested = one.calls.map(({ name, wireId, input, result }) => {
            const seq = log(draft("call.requested", { kind: "tool", name, wireId, hash: "" }, [input]));
            return { call: callId(seq), result };
          });
          for (const { call, result } of requested.toReversed()) {
            if (result) log(draft("call.finished", { call, status: result.status }, result.content));
          }
        } else if (!("at" in one)) admits.push(log(draft(one.is, {}, one.content)));
        else if (one.is === "forked") log(draft("session.forked", { key: "", session: "other" }));
        else {
          const at = 1 + (one.at % events.length);
          const ranges = { strip: at, drop: at >> 1, keep: at, from: 1, to: at };
          log(draft("context.replaced", { cause: one.is, ...ranges }, one.content));
          last = "";
        }
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 100 });
  },
);
