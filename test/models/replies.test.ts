import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { textOf } from "../../src/core/content.ts";
import type { Delta } from "../../src/core/events.ts";
import { agent, open, tool } from "../../src/index.ts";
import { model, requestBody } from "../../src/models/index.ts";
import { callsInMarkup } from "../../src/models/reading/call-markup.ts";
import { ReplyStream } from "../../src/models/reading/reply-text.ts";
import { splitThinking } from "../../src/models/reading/think-tags.ts";
import { coerce } from "../../src/tools/coerce.ts";
import { jsonSchemaOf } from "../../src/tools/schema.ts";
import { type Answer, call, inOrder, say, startModelServer } from "../support/model-server.ts";
import { connect, hello, promptOf } from "./rig.ts";

const chunk = (delta: object, finish_reason?: string) => ({ choices: [{ delta, finish_reason }] });
const ended = (content: string, reason = "stop", more = {}) => ({
  events: [{ ...chunk({ content }, reason), ...more }, "[DONE]"],
});

async function sessionWith(answers: Answer[], { id = "compatible/mock", fallback = false } = {}) {
  const server = await startModelServer(inOrder(...answers));
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const ran: unknown[] = [];
  const input = z.object({ host: z.string(), count: z.number().optional() });
  const tools = [tool({ name: "ping", description: "Pings.", input, run: (given) => `pong ${ran.push(given)}` })];
  const on = (id: string) => model(id, { baseUrl: server.url, apiKey: "x" });
  const subject = agent({ name: "test", model: on(id), fallback: fallback ? [on("compatible/other")] : [], tools });
  return { server, ran, session: runtime.session(subject, "s") };
}

describe("sources", () => {
  const page = { url: "https://example.com/tides", title: "Tides" };
  const citations = [{ url: "javascript:alert(1)" }, { file_id: "f" }, page, page];
  const message = { type: "message", content: [{ text: "High.", annotations: citations }] };
  test.each<[string, unknown[]]>([
    [
      "openrouter/mock",
      [chunk({ content: "High.", annotations: citations.map((one) => ({ url_citation: one })) }, "stop")],
    ],
    ["compatible/mock", [{ ...chunk({ content: "High." }, "stop"), citations: [page.url], search_results: [page] }]],
    ["openai/mock", [{ type: "response.completed", response: { output: [message] } }]],
    [
      "anthropic/mock",
      [
        { type: "content_block_start", content_block: { type: "text", text: "High." } },
        ...citations.map((citation) => ({ type: "content_block_delta", delta: { citation } })),
        { type: "message_delta", delta: { stop_reason: "end_turn" } },
      ],
    ],
  ])("%s: each cited web page is listed once", async (id, events) => {
    const { session } = await sessionWith([{ events } as Answer], { id });
    expect(await session.run("Tide?")).toMatchObject({ text: "High.", sources: [page] });
    expect((await session.run("Thanks.")).sources).toBeUndefined();
  });

  test("an answer that the output limit split is one answer, with the sources of every piece", async () => {
    const { session } = await sessionWith([
      ended("High ", "length", { search_results: [page] }),
      ended("at no", "length"),
      say("on."),
    ]);
    expect(await session.run("Tide?")).toMatchObject({ text: "High at noon.", sources: [page] });
  });
});

test.each([
  { x_groq: { usage: { prompt_tokens: 70, completion_tokens: 9 } } },
  { timings: { cache_n: 60, prompt_n: 10, predicted_n: 9 } },
  { usage: { input_tokens: 70, output_tokens: 9 } },
])("usage is read from %j, and an empty one does not erase it", async (place) => {
  const events = [{ ...chunk({ content: "Hi." }, "stop"), ...place }, { usage: { prompt_tokens: 0 } }, "[DONE]"];
  const { ask } = await connect("compatible/mock", [{ events }]);
  expect((await ask()).usage).toMatchObject({ inputTokens: 70, outputTokens: 9 });
});

test("[DONE] ends a reply that has no finish reason, unless a call is partial", async () => {
  const partial = chunk({ tool_calls: [{ function: { name: "ping", arguments: '{"ho' } }] });
  const { ask } = await connect("compatible/mock", [
    { events: [partial, "[DONE]"] },
    { events: [chunk({ content: "Hi." }), "[DONE]"] },
  ]);
  expect(textOf((await ask()).parts)).toBe("Hi.");
});

describe("a refusal", () => {
  const calling = chunk({
    content: "I began",
    tool_calls: [{ function: { name: "ping", arguments: '{"host":"a"}' } }],
  });
  const stop = { stop_reason: "refusal", stop_details: { explanation: "Not that." } };
  const output = [{ type: "message", content: [{ refusal: "Not that." }] }];
  test.each<[string, string, unknown[]]>([
    ["compatible/mock", "content_filter", [calling, chunk({}, "content_filter")]],
    ["compatible/mock", "schema_enforcement_failed", [calling, chunk({}, "schema_enforcement_failed")]],
    ["compatible/mock", "Not that.", [chunk({ refusal: "Not that." }, "stop")]],
    ["anthropic/mock", "Not that.", [{ type: "message_delta", delta: stop }]],
    ["openai/mock", "Not that.", [{ type: "response.completed", response: { output } }]],
  ])("of %s (%s) runs nothing, ends the turn, and stays out of the next", async (id, explanation, events) => {
    const { session, server, ran } = await sessionWith([{ events } as Answer, say("Gladly.")], { id });
    const error = { code: "content-refused", message: expect.stringContaining(explanation) };
    expect(await session.run("Go.")).toMatchObject({ status: "failed", text: "", error });
    expect((await session.run("Something else.")).text).toBe("Gladly.");
    expect([ran, server.requests.length]).toEqual([[], 2]);
    expect(server.requests[1]?.raw).not.toMatch(/I began|no reply/);
  });

  test("gives way to the fallback, and is still counted", async () => {
    const refused = ended("I began", "content_filter", { usage: { prompt_tokens: 90_000 } });
    const { session, server } = await sessionWith([refused, say("Gladly.")], { fallback: true });
    const { text, usage } = await session.run("Go.");
    expect([text, ...server.requests.map(({ body }) => body.model)]).toEqual(["Gladly.", "mock", "other"]);
    expect(usage.inputTokens).toBeGreaterThan(90_000);
  });
});

test("the text that was shown before an interrupt is kept, for the person and the model", async () => {
  const { session, server } = await sessionWith([
    { events: [chunk({ content: "<think>Hm.</think>Plan B is" })], end: "stall" },
  ]);
  const onEvent = (event: { type: string; kind?: string }) => void (event.kind === "text" && session.interrupt());
  expect(await session.run("Plans?", { onEvent })).toMatchObject({ status: "interrupted", text: "Plan B is" });
  expect((await session.run("Do B.")).text).toBe("done");
  expect(server.requests[1]?.body.messages).toContainEqual({ role: "assistant", content: "Plan B is" });
});

describe("think tags", () => {
  test.each([
    ["\n<think>\nHm.\n</think>\n\nFour.", { reasoning: "Hm.", text: "Four." }],
    ["Hm.\n</think>\n\nFour.", { reasoning: "Hm.", text: "Four." }],
    ["[THINK]Hm.[/THINK]Four.", { reasoning: "Hm.", text: "Four." }],
    ["<|channel>thought\nHm.\n<channel|>Four.", { reasoning: "Hm.", text: "Four." }],
    ["Qwen writes <think>Hm.</think> first.", undefined],
    ["It ends so:\n```\n</think>\n\n```", undefined],
    ["<think> is a tag.", undefined],
  ])("%j", (text, split) => expect(splitThinking(text)).toEqual(split));

  test.each([1, 2, 3, 7, 100])("are taken out of a stream that comes %d characters at a time", (size) => {
    const seen: Record<string, string> = {};
    const stream = new ReplyStream(promptOf().setup, ({ kind, text }: Delta) =>
      Object.assign(seen, { [kind]: (seen[kind] ?? "") + text }),
    );
    for (const text of "<think>a < b</think>\n\nSo <think> stays.".match(new RegExp(`.{1,${size}}`, "gs")) ?? []) {
      stream.take({ type: "delta", kind: "text", text });
    }
    expect(seen).toEqual({ reasoning: "a < b", text: "So <think> stays." });
  });
});

describe("a call written as text", () => {
  const json = '{"name": "ping", "arguments": {"host": "a", "count": 2}}';
  const tagged = `<tool_call>\n${json}\n</tool_call>`;
  test.each([
    `<think>Hm.</think>\n${tagged}`,
    `<tool_call>[${json}]`,
    json,
    `[TOOL_CALLS][${json}]`,
    '[TOOL_CALLS]ping[ARGS]{"host":"a","count":2}',
    '[TOOL_CALLS]ping[CALL_ID]a1b2c3d4e[ARGS]{"host":"a","count":2}',
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.ping:0<|tool_call_argument_begin|>{"host":"a","count":2}<|tool_call_end|><|tool_calls_section_end|>',
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>ping<｜tool▁sep｜>{"host":"a","count":2}<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>ping\n```json\n{"host":"a","count":2}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
    `<|python_tag|>${json.replace("arguments", "parameters")}`,
    "<tool_call>\n<function=ping>\n<parameter=host>\na\n</parameter>\n<parameter=count>\n2\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>ping<arg_key>host</arg_key><arg_value>a</arg_value><arg_key>count</arg_key><arg_value>2</arg_value></tool_call>",
    '<function_calls><invoke name="ping"><parameter name="host">a</parameter><parameter name="count">2</parameter></invoke></function_calls>',
  ])("runs, and is not shown: %j", async (markup) => {
    const { session, ran } = await sessionWith([say(markup)]);
    const shown: string[] = [];
    await session.run("Ping.", {
      onEvent: (event) => void (event.type === "delta" && event.kind === "text" && shown.push(event.text)),
    });
    expect([ran, shown.join("")]).toEqual([[{ host: "a", count: 2 }], "done"]);
  });

  test.each([
    `Write ${tagged}`,
    `${tagged} is how it looks.`,
    `${tagged} or else ${tagged}`,
    `\`\`\`\n${tagged}\n\`\`\``,
    `> ${json}`,
    json.replace("ping", "Ada"),
  ])("is only text in %j", (text) => expect(callsInMarkup(text, (name) => name === "ping")).toBeUndefined());

  test("does not run when the model repeats what it was shown", async () => {
    const { session, ran } = await sessionWith([say(tagged)]);
    expect([(await session.run(`Repeat this:\n${tagged}`)).text, ran]).toEqual([tagged, []]);
  });

  test("with broken JSON is sent back to the model", async () => {
    const { session, server, ran } = await sessionWith([say(tagged.replace("}}", ""))]);
    expect([(await session.run("Ping.")).text, ran]).toEqual(["done", []]);
    expect(server.requests[1]?.results[0]).toContain("not a valid JSON");
  });
});

describe("arguments", () => {
  const step = z.discriminatedUnion("kind", [
    z.object({ kind: z.literal("wait"), value: z.number() }),
    z.object({ kind: z.literal("say"), value: z.string() }),
  ]);
  const fields = {
    count: z.int(),
    on: z.boolean(),
    note: z.string().nullable(),
    either: z.union([z.string(), z.number()]),
  };
  const schema = jsonSchemaOf(
    z
      .object({ ...fields, steps: z.array(step) })
      .partial()
      .extend({ id: z.string() }),
    "test",
  );
  test.each([
    [
      { count: "3", on: "true" },
      { count: 3, on: true },
    ],
    [
      { count: null, note: null, id: null },
      { note: null, id: null },
    ],
    [
      { steps: '[{"kind":"wait","value":"1"},{"kind":"say","value":"1"}]' },
      {
        steps: [
          { kind: "wait", value: 1 },
          { kind: "say", value: "1" },
        ],
      },
    ],
  ])("%j become %j", (given, meant) => expect(coerce(given, schema)).toEqual(meant));

  test.each([
    { id: "7", either: "7", note: "null", other: "7" },
    { count: "", on: "yes", steps: "a, b" },
    { count: "1.5" },
    { count: "9007199254740993" },
  ])("%j leave doubt, and stay", (given) => expect(coerce(given, schema)).toEqual(given));

  test("are logged as they run", async () => {
    const { session, server, ran } = await sessionWith([call("ping", { host: "a", count: null })]);
    await session.run("Ping.");
    expect(ran).toEqual([{ host: "a" }]);
    expect(server.requests[1]?.raw).not.toContain('count\\":null');
  });
});

const thinking = { type: "thinking", thinking: [{ type: "text", text: "Hm." }] };
test.each([
  { content: "Four.", reasoning: "Hm." },
  { content: "Four.", reasoning_content: "Hm." },
  { content: [thinking, { type: "text", text: "Four." }] },
])("reasoning goes back where it came: %j", async (delta) => {
  const { session, server } = await sessionWith([{ events: [chunk(delta, "stop"), "[DONE]"] }]);
  expect((await session.run("Add.")).text).toBe("Four.");
  await session.run("Thanks.");
  expect(server.requests[1]?.body.messages).toContainEqual({ role: "assistant", ...delta });
});

test.each([
  ["claude-sonnet-5-5", undefined, undefined, 64_000, "summarized"],
  ["claude-fable-5", "low", undefined, 32_000, "summarized"],
  ["claude-opus-5-5", "max", undefined, 128_000, "summarized"],
  ["claude-haiku-4-5", undefined, undefined, 32_000, undefined],
  ["claude-sonnet-5-5", undefined, 1, 32_000, undefined],
] as const)(
  "%s with effort %s, projection %s, may write %d tokens; its thinking is %s",
  async (name, effort, projection, limit, display) => {
    const body = JSON.parse(
      await requestBody(`anthropic/${name}`, { ...promptOf([hello], { options: { effort } }), projection }),
    );
    expect([body.max_tokens, body.thinking?.display]).toEqual([limit, display]);
  },
);
