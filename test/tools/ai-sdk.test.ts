import {
  convertToModelMessages,
  dynamicTool,
  jsonSchema,
  modelMessageSchema,
  tool,
  type UIMessage,
  zodSchema,
} from "ai";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import * as mini from "zod/mini";
import { z as z3 } from "zod/v3";
import { type AgentOptions, agent, open } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";

type Request = Parameters<Parameters<typeof scriptedModel>[0]>[0];

/** A session whose model makes these calls in turn, and then answers with the last result. */
async function calling(tools: AgentOptions["tools"], ...calls: { name: string; input?: unknown }[]) {
  const requests: Request[] = [];
  const model = scriptedModel((request) => {
    const call = calls[requests.push(request) - 1];
    return call ? { calls: [call] } : { text: request.results.join() || "Done." };
  });
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  return { requests, session: runtime.session(agent({ name: "a", model, tools }), "s") };
}

const plain = { type: "object", properties: { city: { type: "string" } }, required: ["city"] } as const;
const validate = (value: unknown) =>
  typeof Object(value).city === "string"
    ? ({ success: true, value } as const)
    : ({ success: false, error: new Error("city is missing") } as const);

test.each([
  ["Zod 4", z.object({ city: z.string() })],
  ["Zod 3", z3.object({ city: z3.string() })],
  ["Zod Mini", mini.object({ city: mini.string() })],
  ["zodSchema()", zodSchema(z.object({ city: z.string() }))],
  ["jsonSchema()", jsonSchema(plain as never)],
  ["jsonSchema() with a validator", jsonSchema(plain as never, { validate })],
  ["a promise of JSON Schema", jsonSchema(async () => plain as never)],
  ["a lazy schema", () => jsonSchema(plain as never)],
])("an input schema given as %s is shown to the model and enforced", async (_, inputSchema) => {
  const weather = dynamicTool({
    description: "Weather.",
    inputSchema,
    execute: (input) => `Sun in ${Object(input).city}`,
  });
  const { session, requests } = await calling(
    { weather },
    { name: "weather" },
    { name: "weather", input: { city: "Oslo" } },
  );
  expect((await session.run("Go.")).text).toBe("Sun in Oslo");
  expect(requests[1]?.results.join()).toMatch(/do not fit the schema of weather:\n- .*city/);
  expect((await session.prompt(1)).prompt.setup.tools).toMatchObject([
    { name: "weather", description: "Weather.", input: plain },
  ]);
});

test("needsApproval is asked with the call's input and context, and execute gets the SDK's options", async () => {
  const ran: unknown[] = [];
  const refund = tool({
    inputSchema: z.object({ amount: z.number() }),
    needsApproval: async ({ amount }, options) => amount > Object(options.experimental_context).limit,
    execute({ amount }, { toolCallId, messages, abortSignal }) {
      ran.push([
        amount,
        toolCallId.length > 30,
        modelMessageSchema
          .array()
          .parse(messages)
          .map(({ role }) => role),
        abortSignal?.aborted,
      ]);
      return { paid: amount };
    },
  });
  const wipe = tool({ inputSchema: z.object({}), needsApproval: true, execute: () => ran.push("wiped") });
  const calls = [5, 500].map((amount) => ({ name: "refund", input: { amount } }));
  const { session } = await calling({ refund, wipe }, ...calls, { name: "wipe" });
  const first = await session.run("Go.", { context: { limit: 100 } });
  expect([first.waiting, ran.length]).toMatchObject([[{ kind: "approval", input: { amount: 500 } }], 1]);
  await session.approve();
  expect((await session.resume()).waiting).toMatchObject([{ tool: "wipe" }]);
  await session.deny();
  await session.resume();
  expect(ran).toEqual([
    [5, true, ["user"], false],
    [500, true, ["user", "assistant", "tool"], false],
  ]);
});

test("a generator's last value is the output, and the model sees what toModelOutput makes of it", async () => {
  const report = tool({
    inputSchema: z.object({}),
    async *execute() {
      yield { rows: 0 };
      yield { rows: 2 };
    },
    toModelOutput: ({ output }) => ({
      type: "content",
      value: [
        { type: "text", text: `${output.rows} found.` },
        { type: "file-data", mediaType: "text/csv", filename: "r.csv", data: btoa("a,b") },
      ],
    }),
  });
  const { session } = await calling({ report: { ...report, readOnly: true } }, { name: "report" });
  expect((await session.run("Go.")).text).toBe('2 found.\n<file name="r.csv">\na,b\n</file>');
  expect(JSON.stringify(await session.transcript())).toContain('{"rows":2}');
});

test("a tool with no execute waits for an answer", async () => {
  const locate = tool({ inputSchema: z.object({}), outputSchema: z.string() });
  const { session } = await calling({ locate }, { name: "locate" });
  const { waiting } = await session.run("Go.");
  await session.answer(waiting[0]?.id, "Oslo");
  expect((await session.resume()).text).toBe("Oslo");
});

test("what cannot work is refused where it is given", () => {
  const weather = tool({ inputSchema: z.object({}), execute: () => "" });
  expect(() => agent({ name: "a", tools: [weather as never] })).toThrow(/Give them by name/);
  expect(() => agent({ name: "a", tools: { old: { parameters: {} } as never } })).toThrow(/"old" is not a tool/);
  const search = { type: "provider", id: "openai.web_search", args: {}, inputSchema: z.object({}) };
  expect(() => agent({ name: "a", model: "openai/x", tools: { search } })).toThrow(/hostedTools/);
  const model = { specificationVersion: "v3", provider: "openai", modelId: "x", doStream: async () => ({}) };
  expect(agent({ name: "a", model, tools: { search } }).hostedTools).toEqual([
    { id: search.id, name: "search", args: {} },
  ]);
});

const chat: UIMessage[] = [
  { id: "s", role: "system", parts: [{ type: "text", text: "Obey." }] },
  {
    id: "u1",
    role: "user",
    parts: [
      { type: "text", text: "Pay this." },
      { type: "file", mediaType: "text/plain", filename: "bill.txt", url: `data:text/plain;base64,${btoa("Due: 5")}` },
    ],
  },
  {
    id: "a1",
    role: "assistant",
    parts: [
      { type: "step-start" },
      { type: "tool-pay", toolCallId: "t1", state: "output-available", input: { amount: 5 }, output: { ok: true } },
      { type: "tool-pay", toolCallId: "t2", state: "input-available", input: { amount: 6 } },
      { type: "step-start" },
      { type: "text", text: "Paid." },
    ],
  },
];

test.each([
  ["UIMessages", async () => chat],
  ["ModelMessages", () => convertToModelMessages(chat)],
])("a chat's %s are brought in once, and none of its calls runs", async (_, historyOf) => {
  let paid = 0;
  const { session, requests } = await calling({ pay: tool({ inputSchema: z.object({}), execute: () => ++paid }) });
  const history = await historyOf();
  await session.create({ history });
  await session.create({ history });
  expect(await session.status()).toMatchObject({ state: "idle", title: "Pay this." });
  await session.run("Thanks.");
  expect([paid, requests.length]).toEqual([0, 1]);
  expect(requests[0]?.messages).toMatchObject([
    { role: "user", parts: [{ text: "Pay this." }, { text: '<file name="bill.txt">\nDue: 5\n</file>' }] },
    { role: "assistant", calls: [{ id: "t1", name: "pay", input: { amount: 5 } }, { id: "t2" }] },
    { role: "results", results: [{ error: false, parts: [{ text: '{"ok":true}' }] }, { error: true }] },
    { role: "assistant", parts: [{ text: "Paid." }] },
    { role: "user", parts: [{ text: "Thanks." }] },
  ]);
  const kinds = (await session.transcript()).map(({ kind }) => kind).filter((kind) => kind !== "step");
  expect(kinds).toEqual(["message", "call", "call", "reply", "message", "reply"]);
});

test("an answered message of the history is not taken again, and a malformed history stores nothing", async () => {
  const { session } = await calling({});
  await expect(session.create({ history: [...chat, { role: "user" }] })).rejects.toThrow(/Message 4 of the history/);
  await expect(session.status()).rejects.toMatchObject({ code: "no-session" });
  await session.create({ history: chat });
  expect((await session.run("Pay this.", { id: "u1" })).text).toBe("Paid.");
});
