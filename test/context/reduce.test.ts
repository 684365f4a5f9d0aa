import fc from "fast-check";
import { expect, test } from "vitest";
import { text } from "../../src/core/content.ts";
import { analyseContext, ModelError, type Part } from "../../src/index.ts";
import { call, job, lorem, type Server, say, sessionOn } from "./counting-model.ts";

const reading = (size: number, more = {}) => job(60, () => call("emit", { size, ...more }));

test.each([
  ["English", {}, 4],
  ["Chinese", { unit: "漢字" }, 2],
  ["pictures", { images: 1 }, 4],
  ["a byte a token", {}, 1],
])("with %s, no request overflows and the prefix seldom breaks", async (_, more, bytesPerToken) => {
  const { session, refused, events, last } = await sessionOn({
    window: 32_000,
    bytesPerToken,
    script: reading(900, more),
  });
  expect((await session.run("Leave billing alone.")).text).toBe("Done.");
  expect(refused).toEqual([]);
  expect(analyseContext(await events()).breaks.length).toBeLessThan(9);
  expect(last()).toContain("Leave billing alone.");
});

test("a wide window is cleared long before it is full, since its old results are paid for at every step", async () => {
  const { session, taken, events } = await sessionOn({ window: 128_000, script: reading(8000) });
  await session.run("Go.");
  expect(analyseContext(await events()).breaks.map(({ cause }) => cause)).toEqual(["cleared", "cleared"]);
  expect(Math.max(...taken.map(({ text }) => text.length / 4))).toBeLessThan(70_000);
});

test("room is kept for a reply of the length that the agent allows", async () => {
  const { session, taken } = await sessionOn({ window: 16_000, script: reading(2000) }, { maxOutputTokens: 7000 });
  await session.run("Go.");
  expect(Math.max(...taken.map(({ text }) => text.length / 4))).toBeLessThan(9000);
});

test("an error outlasts a result, whose stub names a call that can be searched and read back", async () => {
  const work = (step: number) =>
    call("emit", { size: step < 2 ? 500 : 3000, unit: "ab ", mark: step, fail: step === 1 });
  const server: Server = { window: 16_000, script: job(30, work) };
  const { session, last, taken } = await sessionOn(server);
  await session.run("Go.");
  const [first, second] = taken.at(-1)?.prompt.messages.filter((message) => message.role === "results") ?? [];
  expect(JSON.stringify(second)).not.toContain("cut");
  const id = /characters cut from call (c\d+)/.exec(JSON.stringify(first))?.[1];

  const script = [call("recall", { query: "A0AB" }), call("recall", { id }), say("Found.")];
  server.script = ({ purpose }) => (purpose === "step" ? (script.shift() ?? {}) : say("A summary."));
  await session.compact();
  await session.run("Find it.");
  expect(last()).toContain(`${id} (emit), offset`);
  expect(last()).toContain(`${lorem(250, "ab ")}0${lorem(250, "ab ")}`);
});

test("what a guardrail withheld cannot be recalled", async () => {
  const script = job(2, (step) => (step ? call("recall", { query: "ipsum" }) : call("emit", { size: 50 })));
  const afterCall = ({ tool }: { tool: string }) => (tool === "emit" ? { block: "Private." } : undefined);
  const { session, last } = await sessionOn({ window: 16_000, script }, { guardrails: [{ afterCall }] });
  await session.run("Go.");
  expect(last()).toContain("No match.");
});

test("a message too large for the window is cut, and the session goes on", async () => {
  const { session, refused, last } = await sessionOn({ window: 8000, script: () => say("Read.") });
  expect((await session.run(`Begin ${lorem(2_000_000)} end`)).text).toBe("Read.");
  expect(last()).toMatch(/Begin .*characters cut from message e\d+.* end/);
  expect(last().length).toBeGreaterThan(10_000);
  expect((await session.run("And now?")).text).toBe("Read.");
  expect(refused).toEqual([]);
});

test.each([12, 400])("a step with %i large results is cut down, and the user's messages are not", async (calls) => {
  const script = job(1, () => call("emit", ...Array<object>(calls).fill({ size: 40_000 })));
  const { session, refused, last } = await sessionOn({ window: 8000, script });
  expect((await session.run(lorem(4000, "keep "))).text).toBe("Done.");
  expect(last()).toContain(lorem(4000, "keep "));
  expect(refused).toEqual([]);
});

test.each(["named", "unnamed", "unknown"] as const)(
  "a window is learnt from a refusal that leaves it %s",
  async (wording) => {
    const { session, refused } = await sessionOn({ window: 12_000, claimed: 200_000, wording, script: reading(3000) });
    expect((await session.run("Go.")).text).toBe("Done.");
    expect(refused.length).toBeLessThanOrEqual(wording === "named" ? 1 : 2);
  },
);

test("a refusal for another reason fails the run, and teaches no window", async () => {
  const server: Server = { window: 100_000, script: reading(3000) };
  const { session, taken, last } = await sessionOn(server);
  server.script = (asked) =>
    asked.step < 10 ? reading(3000)(asked) : Promise.reject(new ModelError("model-refused", "No."));
  expect((await session.run("Go.")).error).toEqual({ code: "model-refused", message: "No." });
  expect(taken.length).toBeLessThanOrEqual(13);
  server.script = reading(3000);
  await session.resume();
  expect(last().length).toBeGreaterThan(150_000);
});

test("notes that can never fit are named, and the session goes on once they are shorter", async () => {
  const note = { topic: "The rules", text: lorem(100_000) };
  const extensions = [{ notes: () => [note] }];
  const { session, taken, last } = await sessionOn({ window: 8000, script: () => say("Done.") }, { extensions });
  const { error } = await session.run("Go.");
  expect(error).toMatchObject({ code: "context-too-small", message: expect.stringMatching(/8000 tokens.*The rules/) });
  expect(taken).toEqual([]);
  note.text = lorem(18_000);
  expect((await session.resume()).text).toBe("Done.");
  expect(last()).toContain(note.text);
});

test("a window that was too small is forgotten, since the server may have been given more", async () => {
  const server: Server = { window: 2000, claimed: 100_000, script: () => say("Done.") };
  const { session, refused } = await sessionOn(server, { instructions: lorem(12_000) });
  expect((await session.run("Go.")).error?.code).toBe("context-too-small");
  expect(refused).toHaveLength(1);
  server.window = 32_000;
  expect((await session.resume()).text).toBe("Done.");
});

test("whatever is said and returned, every turn ends with an answer and each request can be rebuilt", async () => {
  const size = fc.constantFrom(10, 500, 3000, 20_000, 200_000);
  const unit = fc.constantFrom("word ", "漢字", "😀", '\u0001"\n');
  const result = fc.record({ size, unit, images: fc.constantFrom(0, 0, 1, 9), fail: fc.boolean() });
  const step = fc.record({ size, unit, results: fc.array(result, { minLength: 1, maxLength: 5 }) });
  const turn = fc.record({
    size,
    unit,
    images: fc.constantFrom(0, 0, 12),
    steps: fc.array(step, { maxLength: 6 }),
    compact: fc.boolean(),
  });
  const world = fc.record({
    window: fc.constantFrom(3000, 8000, 30_000),
    claimed: fc.constantFrom(undefined, 100_000),
    bytesPerToken: fc.constantFrom(1, 2.5, 5),
    wording: fc.constantFrom("named", "unnamed"),
    summary: fc.constantFrom(0, 100, 500_000),
    turns: fc.array(turn, { minLength: 1, maxLength: 5 }),
  });
  const property = fc.asyncProperty(world, async ({ turns, summary, ...rest }) => {
    const server: Server = { ...rest, script: () => ({}) };
    const { session, taken, refused, events } = await sessionOn(server);
    for (const { size, unit, images, steps, compact } of turns) {
      const left = [...steps];
      server.script = ({ purpose }) => {
        if (purpose !== "step") return summary ? say(lorem(summary)) : {};
        const next = left.shift();
        return next ? { ...say(lorem(next.size, next.unit)), ...call("emit", ...next.results) } : say("Done.");
      };
      const pictures = Array<Part>(images).fill({ type: "image", mediaType: "image/png", data: "AAAA" });
      const ended = await session.run([text(`Go. ${lorem(size, unit)}`), ...pictures]);
      expect(ended.error ?? ended.text).toBe("Done.");
      if (compact) expect((await session.compact()).error).toBeUndefined();
    }
    const sent = new Set([...taken, ...refused].map(({ text }) => text));
    const { requests } = analyseContext(await events());
    for (const n of [requests, Math.ceil(requests / 2)]) {
      expect(sent.has(JSON.stringify((await session.prompt(n)).prompt.messages))).toBe(true);
    }
  });
  await fc.assert(property, {
    seed: Number(process.env.SEED ?? 1),
    numRuns: Number(process.env.RUNS ?? 10),
    endOnFailure: true,
  });
}, 300_000);
