import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text as readText } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { text, textOf } from "../../src/core/content.ts";
import { defaultModel, type ModelOptions, model, requestBody } from "../../src/models/index.ts";
import { type Answer, call, say } from "../support/model-server.ts";
import { chunk } from "../support/model-wires.ts";
import { connect, hello, KEY, png, promptOf, stopTime } from "./rig.ts";

describe.each(["compatible/mock", "openai/mock", "anthropic/mock"])("%s", (id) => {
  test("a step's call, reasoning and image go back in a request that extends the last", async () => {
    const branch = (name: string) => ({ type: "object", properties: { [name]: { type: "string" } } });
    const tools = ["files.read", "files_read"].map((name) => ({
      name,
      description: "",
      input: { oneOf: [branch("a"), branch("b")] },
    }));
    const { server, ask } = await connect(id, []);
    server.script = ({ tools }) => ({ ...call(tools[0] ?? "", { a: "\ud83d" }), reasoning: "hmm" });
    const { parts, calls } = await ask(promptOf([hello], { tools }));
    expect(calls.map(({ name }) => name)).toEqual(["files.read"]);

    const made = { id: "x", name: "files.read", input: JSON.parse(calls[0]?.arguments ?? "") };
    const results = [{ id: "x", error: false, parts: [png(1)] }];
    const next = promptOf([hello, { role: "assistant", parts, calls: [made] }, { role: "results", results }], {
      tools,
    });
    const { usage } = await ask(next);
    const [first, second] = server.requests;
    expect(second?.raw).toBe(await requestBody(id, next));
    expect(second?.prompt.startsWith(first?.prompt ?? "?")).toBe(true);
    expect(second?.raw).toContain(id.startsWith("compatible") ? '"reasoning_content":"hmm"' : "signed:hmm");
    expect(second?.raw).toContain(png(1).data);
    expect(second?.headers).toMatchObject({
      "x-perdure-session": "s1",
      "x-perdure-step": "3",
      "x-perdure-last-tool": "bash",
    });
    expect(usage).toEqual({
      inputTokens: second?.tokens,
      cachedTokens: Math.floor((first?.prompt.length ?? 0) / 4),
      outputTokens: 10,
    });
  });

  test.for<[string, Answer]>([
    ["a cut connection", { events: [], end: "cut" }],
    ["a stream with no end", { events: [] }],
    ["a stall", { events: [{ type: "ping" }], end: "stall" }],
    ["an error in a 200", { events: [{ type: "error", error: { type: "overloaded_error", message: "Busy" } }] }],
    ["a 429 that only says quota", { status: 429, body: { error: { message: "Quota exceeded per minute" } } }],
  ])("after %s it asks again", async ([, fault]) => {
    const { ask, deltas } = await connect(id, [fault, say("whole"), say("whole")], {
      idleTimeout: "end" in fault && fault.end === "stall" ? 700 : "1m",
    });
    expect(textOf((await ask()).parts)).toBe("whole");
    expect(deltas.slice(0, 2).map(({ kind }) => kind)).toEqual(["reset", "notice"]);
  });

  test("a call's input is streamed, under its place in the reply and its tool's own name", async () => {
    const { server, ask, deltas } = await connect(id, []);
    const inputs = [{ path: "a" }, { path: "b" }];
    server.script = ({ tools }) => ({ calls: inputs.map((input) => ({ name: tools[0] ?? "", input })) });
    await ask(promptOf([hello], { tools: [{ name: "files.read", description: "", input: { type: "object" } }] }));
    const streamed = ["", ""];
    for (const delta of deltas) {
      if (delta.kind === "input" && delta.tool === "files.read") streamed[delta.index] += delta.text;
    }
    expect(streamed).toEqual(inputs.map((input) => JSON.stringify(input)));
  });

  test("a reply ended by the output limit is marked", async () => {
    const { ask } = await connect(id, [{ ...call("write", '{"path": "a'), cut: true }]);
    expect(await ask()).toMatchObject({ cut: true, calls: [{ arguments: '{"path": "a' }] });
  });
});

const piece = (more: object, args: string, name: string | null = "bash") =>
  chunk({ tool_calls: [{ ...more, function: { name, arguments: args } }] });
const [A, B] = ['{"n":1}', '{"n":2}'];

test.each([
  ["no index", [piece({ id: "x" }, A), piece({ id: "y" }, B)]],
  ["one index", [piece({ id: "x", index: 0 }, A), piece({ id: "y", index: 0 }, B)]],
  ["no id", [piece({ index: 0 }, A), piece({ index: 1 }, B)]],
  ["neither", [piece({}, A), piece({}, B)]],
  ["one id", [piece({ id: "x", index: 0 }, A), piece({ id: "x", index: 1 }, B)]],
  ["interleaved pieces", [piece({ index: 0 }, '{"n"'), piece({ index: 1 }, B), piece({ index: 0 }, ":1}", null)]],
  [
    "the name in every piece",
    [piece({ index: 0 }, '{"n"'), piece({ index: 0 }, ":1}"), piece({ index: 0 }, ""), piece({ index: 1 }, B)],
  ],
])("two calls with %s are kept apart, and usage is estimated", async (_name, events) => {
  const { ask } = await connect("compatible/mock", [{ events: [...events, chunk({}, "stop"), "[DONE]"] }]);
  const { calls, usage } = await ask();
  expect(calls.map((one) => one.name + one.arguments)).toEqual([`bash${A}`, `bash${B}`]);
  expect(usage.inputTokens).toBeGreaterThan(0);
});

test.each([
  ["model-auth", 401, { message: `Incorrect API key: ${KEY}` }],
  ["model-auth", 400, { message: "API key not valid. Please pass a valid API key." }],
  ["model-quota", 429, { message: "Pay up", code: "insufficient_quota" }],
  ["model-not-found", 404, { message: "No such model" }],
  ["model-refused", 307, { message: "Moved" }],
])("%s fails at once, and shows no key", async (code, status, error) => {
  const { ask, server } = await connect("openai/mock", [
    { status, body: { error }, headers: { location: "/v1/responses" } },
  ]);
  await expect(ask()).rejects.toMatchObject({ code, retryable: false, message: expect.not.stringContaining(KEY) });
  expect(server.requests).toHaveLength(1);
});

test.each([
  "prompt is too long: 9000 tokens > 8192 maximum",
  "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.",
  "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
  "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
  "input length and `max_tokens` exceed context limit: 5000 + 4000 > 8192",
  "Input length 9000 exceeds the maximum allowed input length of 8192 tokens.",
  "Prompt has 9000 tokens, but the configured context size is 8,192 tokens",
  "Prompt contains 9000 tokens and 0 draft tokens, too large for model with 8192 maximum context length",
  "input length (9000 tokens) exceeds the model's maximum context length (8192 tokens)",
])("the window is learnt from: %s", async (message) => {
  const { ask } = await connect("compatible/mock", [{ status: 400, body: { error: { message } } }]);
  await expect(ask()).rejects.toMatchObject({ code: "context-overflow", window: 8192 });
});

test("a prompt that Ollama cut is noticed and explained", async () => {
  const events = [chunk({ content: "Eh?" }, "stop"), { usage: { prompt_tokens: 4096 } }, "[DONE]"];
  const { ask } = await connect("ollama/mock", [{ events }]);
  const long = promptOf([{ role: "user", parts: [text("some words ".repeat(3000))] }]);
  await expect(ask(long)).rejects.toMatchObject({
    window: 4096,
    message: expect.stringContaining("OLLAMA_CONTEXT_LENGTH"),
  });
});

test("images past a limit become notes, and so do those that the server refuses", async () => {
  const blind = { status: 400, body: { error: { message: "Could not process image" } } };
  const { ask, server } = await connect("anthropic/mock", [blind]);
  await ask(
    promptOf([{ role: "user", parts: [png(9000), png(1, 4_000_000), ...Array.from({ length: 21 }, () => png(1))] }]),
  );
  expect(server.requests.map(({ raw }) => raw.split('"base64"').length - 1)).toEqual([10, 0]);
  expect(server.requests[0]?.raw).toMatch(/over 8000 pixels.*limit of 3.75 MB/);
});

test("OpenAI masks tools without changing them, enforces the output, and compacts", async () => {
  const item = { type: "compaction", encrypted_content: "all of it" };
  const events = [{ type: "response.completed", response: { output: [item] } }];
  const { made, context, server } = await connect("openai/mock", [{ events }], { nativeCompaction: true });
  const tools = ["a", "b"].map((name) => ({ name, description: "", input: {} }));
  const output = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };
  const reply = await made.compact?.({ ...promptOf([hello], { tools, options: { output } }), allowed: ["b"] }, context);
  expect(reply?.parts).toEqual([{ type: "opaque", item }]);
  expect(server.requests[0]?.tools).toEqual(["a", "b"]);
  expect(server.requests[0]?.body).toMatchObject({
    tool_choice: { tools: [{ name: "b" }] },
    text: { format: { strict: true } },
  });
});

test("a hosted search is untrusted, and goes back whole", async () => {
  const blocks = [
    { type: "server_tool_use", id: "s", name: "web_search", input: {} },
    { type: "web_search_tool_result", tool_use_id: "s" },
  ];
  const events = [
    ...blocks.map((content_block, index) => ({ type: "content_block_start", index, content_block })),
    { type: "message_delta", delta: { stop_reason: "pause_turn" } },
  ];
  const { ask } = await connect("anthropic/mock", [{ events }]);
  expect(await ask()).toMatchObject({ untrusted: true, paused: true, parts: blocks.map((item) => ({ item })) });
});

test("prices and windows come from the list, unless they are given", async () => {
  const costOf = async (id: string, options?: ModelOptions) =>
    (await (await connect(id, [], options)).ask()).usage.cost;
  expect(await costOf("anthropic/claude-haiku-4-5")).toBeGreaterThan(0);
  expect(await costOf("compatible/mock", { price: { input: 0, output: 1e5 } })).toBe(1);
  expect(await costOf("ollama/mock")).toBe(0);
  const windows = ["anthropic/claude-haiku-4-5", "openai/gpt-5", "openai/mock"].map((id) =>
    model(id, { apiKey: KEY }).window(),
  );
  expect(await Promise.all(windows)).toEqual([200_000, 272_000, 128_000]);
});

test("a wrong id, URL or key is refused at once, and a key alone chooses a model", async () => {
  expect(() => model("gpt-5")).toThrow(/provider\/name/);
  expect(() => model("compatible/a", { baseUrl: "localhost:8080" })).toThrow(/http/);
  expect(() => model("openai/a", { env: {} })).toThrow(/OPENAI_API_KEY/);
  expect((await defaultModel({ OPENAI_API_KEY: KEY }))?.id).toMatch(/^openai\//);
});

test("it waits as long as the server asks, and leaves a long wait to the runtime", async () => {
  stopTime();
  const busy = (seconds: string) => ({ status: 429, headers: { "retry-after": seconds } });
  const { ask, deltas } = await connect("compatible/mock", [busy("0.1"), busy("3600")]);
  await expect(ask()).rejects.toMatchObject({ retryable: true, message: expect.stringContaining("in 3600 s") });
  expect(deltas.at(-1)?.text).toContain("again in 0.1 s");
});

test("a server that is down is named, with the remedy", async () => {
  const { ask, server } = await connect("ollama/mock", [], { retries: 0 });
  server.close();
  await expect(ask()).rejects.toThrow(`Cannot reach ${server.url}: connection refused. Start it with`);
});

test("with no key, the first model in Ollama that calls tools is chosen, with the window it was loaded with", async () => {
  stopTime();
  const models = [{ name: "plain:latest" }, { name: "able:latest", context_length: 4096 }];
  const ollama = createServer(async (request, response) => {
    const capabilities = (await readText(request)).includes("able") ? ["tools"] : [];
    response.end(JSON.stringify(request.url === "/api/show" ? { capabilities } : { models }));
  });
  await once(ollama.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => ollama.close().closeAllConnections());
  const env = { OLLAMA_HOST: `:${(ollama.address() as AddressInfo).port}` };
  expect((await defaultModel(env))?.id).toBe("ollama/able:latest");
  expect(await model("ollama/able", { env }).window()).toBe(4096);
});
