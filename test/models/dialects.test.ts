// What particular providers insist on, and what they report in their own way.

import { Validator } from "@cfworker/json-schema";
import { expect, test } from "vitest";
import type { Message, RequestOptions } from "../../src/context/prompt.ts";
import { text, textOf } from "../../src/core/content.ts";
import { requestBody } from "../../src/models/index.ts";
import { ollamaUrl } from "../../src/models/providers.ts";
import { type Answer, call, say } from "../support/model-server.ts";
import { chunk } from "../support/model-wires.ts";
import { connect, hello, png, promptOf, stopTime } from "./rig.ts";

const refusal = (message: string, more = {}): Answer => ({ status: 400, body: { error: { message, ...more } } });

const step = (id: string, reasoning?: string): Message[] => [
  {
    role: "assistant",
    parts: reasoning ? [{ type: "reasoning", text: reasoning }] : [],
    calls: [{ id, name: "bash", input: {} }],
  },
  { role: "results", results: [{ id, error: false, parts: [text("ok")] }] },
];

interface SentReply {
  reasoning_content?: string;
  tool_calls: { extra_content?: { google: { thought_signature: string } } }[];
}

test.for<[string, string, (reply: SentReply) => unknown]>([
  [
    "Gemini",
    "Function call is missing a thought_signature in functionCall parts.",
    (reply) => reply.tool_calls[0]?.extra_content?.google.thought_signature,
  ],
  [
    "DeepSeek",
    "The `reasoning_content` in the thinking mode must be passed back to the API.",
    (reply) => reply.reasoning_content,
  ],
  ["Groq", "'messages.1' : property 'reasoning_content' is unsupported", (reply) => !("reasoning_content" in reply)],
])("a history that %s refuses is amended", async ([, message, suits]) => {
  const { server, ask } = await connect("compatible/mock", []);
  server.script = ({ body }) =>
    body.messages.filter(({ role }: Message) => role === "assistant").every(suits) ? say("Fine.") : refusal(message);
  const history = [hello, ...step("a"), ...step("b", "hmm")];
  await ask(promptOf(history));
  expect(server.requests).toHaveLength(2);
});

test("demands that contradict each other end in the server's refusal", async () => {
  const { server, ask } = await connect("compatible/mock", []);
  server.script = ({ raw }) =>
    refusal(raw.includes("reasoning_content") ? "reasoning_content is unsupported" : "reasoning_content is missing");
  await expect(ask(promptOf([hello, ...step("a")]))).rejects.toMatchObject({ code: "model-refused" });
});

test.for<[string, RequestOptions, Answer]>([
  ["anthropic/mock", { temperature: 0.25 }, refusal("`temperature` is deprecated for this model.")],
  ["ollama/mock", { effort: "high" }, refusal('"mock" does not support thinking')],
  [
    "openai/mock",
    { effort: "minimal" },
    refusal("Unsupported value: 'minimal' is not supported with this model.", { param: "reasoning.effort" }),
  ],
])("%s: the option %o is left out once it is refused", async ([id, refused, answer]) => {
  const { server, ask } = await connect(id, [answer]);
  await ask(promptOf([hello], { options: refused }));
  const name = Object.keys(refused).join();
  expect(server.requests.map(({ raw }) => raw.includes(name))).toEqual([true, false]);
});

test("a wait named only in the body is kept, and so is advice on retrying", async () => {
  stopTime();
  const google = [{ error: { code: 429, message: "Quota exceeded.", details: [{ retryDelay: "0.2s" }] } }];
  const advice = (status: number, value: string) => ({ status, headers: { "x-should-retry": value } });
  const { ask, deltas, server } = await connect("compatible/mock", [
    { status: 429, body: google },
    advice(400, "true"),
    advice(500, "false"),
  ]);
  await expect(ask()).rejects.toMatchObject({ code: "model-unavailable", retryable: true });
  expect(deltas[1]?.text).toContain("again in 0.2 s");
  expect(server.requests).toHaveLength(3);
});

test.each([
  { finish_reason: "function_call_filter: MALFORMED_FUNCTION_CALL" },
  { finish_reason: "stop", native_finish_reason: "MALFORMED_RESPONSE" },
])("a reply that Gemini could not form is asked for again: %o", async (choice) => {
  const { ask } = await connect("openrouter/mock", [{ events: [{ choices: [choice] }, "[DONE]"] }, say("whole")]);
  expect(textOf((await ask()).parts)).toBe("whole");
});

test.each([
  [{ completion_tokens: 5, total_tokens: 150 }, { outputTokens: 50 }],
  [{ cached_tokens: 60 }, { cachedTokens: 60 }],
  [{ cost: 1, cost_details: { upstream_inference_cost: 1 } }, { cost: 1 }],
  [{ cost: 1, is_byok: true, cost_details: { upstream_inference_cost: 20 } }, { cost: 21 }],
])("the usage %j is read as %j", async (given, usage) => {
  const events = [chunk({ content: "Hi." }, "stop"), { usage: { prompt_tokens: 100, ...given } }, "[DONE]"];
  const { ask } = await connect("openrouter/mock", [{ events }]);
  expect((await ask()).usage).toMatchObject(usage);
});

test("OpenRouter is told the session, its search is untrusted with no citation, and its error types are read", async () => {
  const error = { code: 400, message: "Provider returned error", metadata: { error_type: "context_length_exceeded" } };
  const { ask, server } = await connect("openrouter/mock", [say("No sources."), { events: [{ error }] }]);
  expect((await ask(promptOf([hello], { options: { hostedTools: ["web_search"] } }))).untrusted).toBe(true);
  expect(server.requests[0]?.headers["x-session-id"]).toBe("s1");
  await expect(ask()).rejects.toMatchObject({ code: "context-overflow" });
});

test("Responses: reasoning that is encrypted only at the end is kept, and a call that never finished is not lost", async () => {
  const reasoning = { type: "reasoning", id: "rs_1", summary: [] };
  const { ask } = await connect("openai/mock", [
    {
      events: [
        { type: "response.output_item.done", item: reasoning },
        { type: "response.completed", response: { output: [{ ...reasoning, encrypted_content: "sealed" }] } },
      ],
    },
    {
      events: [{ type: "response.output_item.added", item: { type: "function_call" } }, { type: "response.completed" }],
    },
    call("bash"),
  ]);
  expect((await ask()).parts).toMatchObject([{ item: { encrypted_content: "sealed" } }]);
  expect((await ask()).calls).toMatchObject([{ name: "bash" }]);
});

test("a limit on output goes in the field that the model takes", async () => {
  const bodyOf = async (id: string) =>
    JSON.parse(await requestBody(id, promptOf([hello], { options: { maxOutputTokens: 5 } })));
  expect((await bodyOf("compatible/gpt-5.4")).max_completion_tokens).toBe(5);
  expect((await bodyOf("compatible/gpt-oss-120b")).max_tokens).toBe(5);
  expect((await bodyOf("openai/gpt-5.4")).max_output_tokens).toBe(16);
});

test("a schema in an old draft, with names that Claude refuses, still says the same", async () => {
  const input = {
    $schema: "http://json-schema.org/draft-04/schema#",
    type: "object",
    properties: {
      pair: { type: "array", items: [{ type: "string" }, { type: "number" }] },
      "$top[]": { type: "number", minimum: 0, exclusiveMinimum: true },
    },
    additionalProperties: false,
  };
  const body = await requestBody(
    "anthropic/claude-any",
    promptOf([hello], { tools: [{ name: "a", description: "", input }] }),
  );
  const schema = JSON.parse(body).tools[0].input_schema;
  expect(Object.keys(schema.properties)).toEqual(["pair"]);
  expect(schema.properties.pair.items).toEqual({});
  const inputs = [{ pair: ["a", 1], "$top[]": 1 }, { pair: [1, 1] }, { "$top[]": 0 }];
  expect(inputs.map((one) => new Validator(schema, "2020-12").validate(one).valid)).toEqual([true, false, false]);
});

test("Ollama gets no GIF, and Gemini no more than a request may hold", async () => {
  const gif = { type: "image", mediaType: "image/gif", data: btoa("GIF89a\x01\0\x01\0\0\0\0") } as const;
  const bodyOf = (id: string, ...parts: (typeof gif | ReturnType<typeof png>)[]) =>
    requestBody(id, promptOf([{ role: "user", parts }]));
  expect(await bodyOf("ollama/mock", gif)).toContain("cannot read a GIF");
  expect(await bodyOf("openai/mock", gif)).toContain(gif.data);
  expect((await bodyOf("compatible/gemini-3", png(1, 8e6), png(1, 8e6))).length).toBeLessThan(20e6);
});

test.each([
  ["", "http://127.0.0.1:11434/v1"],
  ['"0.0.0.0:80"', "http://127.0.0.1:80/v1"],
  ["http://0.0.0.0:11434", "http://127.0.0.1:11434/v1"],
  ["::1", "http://[::1]:11434/v1"],
  ["[::]:8000", "http://127.0.0.1:8000/v1"],
  ["box/ollama/", "http://box:11434/ollama/v1"],
  ["https://box/v1", "https://box/v1"],
  ["ollama.com", "https://ollama.com/v1"],
])("OLLAMA_HOST=%s is %s", (OLLAMA_HOST, url) => {
  expect(ollamaUrl({ OLLAMA_HOST })).toBe(url);
});
