import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { z } from "zod";
import { agent, tool, workflow } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { eventsOf, stage } from "../compose/stage.ts";

const rich = () => ({
  at: new Date(5),
  stock: new Map([[1, new Set(["fig"])]]),
  big: 2n ** 70n,
  buffer: Buffer.from("hi"),
  bytes: new Uint8Array([1, 2, 3]).subarray(1),
  odd: [Number.NaN, undefined],
  error: new RangeError("Far.", { cause: "why" }),
});

const sessionOf = async (run, options = {}) =>
  (await stage()).session(workflow({ name: "flow", run, ...options }), "s");

test("values come back as they went in, live and on replay", async () => {
  const echo = tool({ name: "echo", description: "", run: (input) => input });
  const seen = [];
  const session = await sessionOf(async (input, ctx) => {
    seen.push(input, await ctx.step("load", rich), await ctx.call(echo, rich()));
    return ctx.waitFor("go");
  });
  await session.run(rich());
  await session.signal("go", rich());
  seen.push((await session.resume()).output, (await session.resume()).output);
  expect(seen).toStrictEqual(Array.from({ length: 8 }, rich));
});

test("the log shows JSON, and holds nothing more for a value that is JSON", async () => {
  const session = await sessionOf(async (_, ctx) => {
    await ctx.step("plain", () => ({ a: [1] }));
    await ctx.step("rich", () => [new Set([1n]), Buffer.from("hi")]);
  });
  await session.run({});
  const [plain, other] = await eventsOf(session, "call.finished");
  expect([plain.content, other.content[0].value]).toEqual([[{ type: "json", value: { a: [1] } }], [["1"], "aGk="]]);
});

test("an error keeps its name, fields and cause, through a workflow and on replay", async () => {
  const thrown = Object.assign(
    new TypeError("No.", { cause: Object.assign(new Error("Reset."), { code: "ECONNRESET" }) }),
    {
      status: 402,
      at: new Date(1),
      socket: new AbortController(),
    },
  );
  const inner = workflow({ name: "inner", run: (_, ctx) => ctx.step("charge", () => Promise.reject(thrown)) });
  const seen = [];
  const session = await sessionOf(async (_, ctx) => {
    await ctx.call(inner, {}).catch((error) => seen.push(error));
    await ctx.waitFor("go");
  });
  await session.run({});
  await session.signal("go");
  await session.resume();
  expect(seen).toHaveLength(2);
  for (const error of seen) {
    expect(error).toBeInstanceOf(TypeError);
    expect({ ...error }).toEqual({ code: "failed", status: 402, at: new Date(1) });
    expect([error.message, error.cause.message, error.cause.code]).toEqual(["No.", "Reset.", "ECONNRESET"]);
  }
});

test.for([
  [{ pay: [() => {}] }, '"pay.0" is a function'],
  [new AbortController(), "an instance of AbortController"],
])("a step's result that cannot be kept rejects, and names the place", async ([value, words]) => {
  const session = await sessionOf((_, ctx) => ctx.step("s", () => value).catch(({ code, message }) => [code, message]));
  expect((await session.run({})).output).toEqual(["invalid-value", expect.stringContaining(words)]);
});

test("what an extension takes out of a result is in the log in no form", async () => {
  const hide = (parts) => parts.map((part) => (part.type === "json" ? { type: "json", value: "hidden" } : part));
  const flow = workflow({ name: "flow", run: (_, ctx) => ctx.step("s", () => new Set(["secret"])) });
  const session = (await stage({ extensions: [{ redactStep: hide }] })).session(flow, "s");
  await session.run({});
  expect(JSON.stringify(await eventsOf(session, "call.finished"))).not.toContain("secret");
});

test("an output schema gives its own type, also to a parent", async () => {
  const output = z.object({ due: z.string().transform((text) => new Date(text)) });
  const child = agent({ name: "child", output, model: scriptedModel(() => ({ text: '{"due":"2031-05-04"}' })) });
  const session = await sessionOf(async (_, ctx) => (await ctx.spawn(child, "When?")).output);
  expect((await session.run({})).output).toEqual({ due: new Date("2031-05-04") });
});

test.for([
  [String.raw`^\d\-\_\:$`, "1-_:"],
  [String.raw`^[\w-.]+\@x$`, "a-b.c@x"],
  ["^{a{2}}]$", "{aa}]"],
  [String.raw`^\p{L}\-$`, "é-"],
])("the pattern %s works", async ([pattern, fitting]) => {
  const input = { type: "object", properties: { pattern: { type: "string", pattern } } };
  const session = await sessionOf(() => "ran", { input });
  expect((await session.run({ pattern: fitting })).output).toBe("ran");
  const refusal = await session.run({ pattern: "!" }).then(
    ({ error }) => error,
    (error) => error,
  );
  expect(refusal.message).toContain("does not match");
});

test("a run that format 1 stored replays with the values that it had", async () => {
  const echo = tool({ name: "echo", description: "", run: (input) => input });
  const flow = workflow({
    name: "flow",
    async run(_, ctx) {
      const loaded = await ctx.step("load", () => ({ at: new Date(0), seen: new Set([1]) }), { input: new Set([2]) });
      const echoed = await ctx.call(echo, { stock: new Map([["kale", 3]]) });
      const code = await ctx
        .step("fail", () => Promise.reject(Object.assign(new Error("No."), { code: "X" })))
        .catch((error) => error.code);
      await ctx.waitFor("go");
      return { loaded, echoed, code };
    },
  });
  const lines = readFileSync(new URL("fixtures/format-1-workflow.jsonl", import.meta.url), "utf8")
    .trim()
    .split("\n");
  const session = await (await stage({ agents: [flow] })).import(lines);
  await session.signal("go");
  expect((await session.resume()).output).toEqual({
    loaded: { at: "1970-01-01T00:00:00.000Z", seen: {} },
    echoed: { stock: {} },
    code: "failed",
  });
});
