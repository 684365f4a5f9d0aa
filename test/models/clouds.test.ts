// The official packages, each against a server on loopback. Every credential is made up and given outright.

import { crc32 } from "node:zlib";
import { expect } from "vitest";
import { agent, model, open, tool } from "../../src/index.ts";
import { installCommand } from "../../src/models/ai-sdk/optional-package.ts";
import { type ModelOptions, requestBody } from "../../src/models/index.ts";
import { test } from "../support/world.ts";
import { loopback, type Served } from "./loopback.ts";

const SIGNATURE = "c2lnbmVk";
const INPUT = '{"city":"Oslo"}';

const gemini = (...parts: object[]): Served => ({
  events: [
    {
      candidates: [{ content: { role: "model", parts }, finishReason: "STOP" }],
      usageMetadata: { promptTokenCount: 10, candidatesTokenCount: 3 },
    },
  ],
});
const GEMINI = [
  gemini({ functionCall: { name: "weather", args: { city: "Oslo" } }, thoughtSignature: SIGNATURE }),
  gemini({ text: "Rain." }),
];

function responses(item: Record<string, unknown>, ...deltas: object[]): object[] {
  const added = { type: "response.output_item.added", output_index: 0, item };
  return [added, ...deltas, { ...added, type: "response.output_item.done" }];
}
const completed = { type: "response.completed", response: { usage: { input_tokens: 10, output_tokens: 3 } } };
const AZURE = [
  [
    ...responses({ type: "reasoning", id: "rs_1", encrypted_content: SIGNATURE }),
    ...responses({
      type: "function_call",
      id: "fc_1",
      call_id: "c1",
      name: "weather",
      arguments: INPUT,
      status: "completed",
    }),
  ],
  responses({ type: "message", id: "m1" }, { type: "response.output_text.delta", item_id: "m1", delta: "Rain." }),
].map((events) => ({ events: [...events, completed] }));

/** One message of AWS's binary event stream. */
function frame([type, payload]: [string, object]): Buffer {
  const word = (value: number) => Buffer.from(value.toString(16).padStart(8, "0"), "hex");
  const header = (name: string, value: string) =>
    Buffer.from([name.length, ...Buffer.from(name), 7, 0, value.length, ...Buffer.from(value)]);
  const headers = Buffer.concat([header(":message-type", "event"), header(":event-type", type)]);
  const body = Buffer.from(JSON.stringify(payload));
  const prelude = Buffer.concat([word(16 + headers.length + body.length), word(headers.length)]);
  const message = Buffer.concat([prelude, word(crc32(prelude)), headers, body]);
  return Buffer.concat([message, word(crc32(message))]);
}
function converse(stopReason: string, ...events: [string, object][]): Served {
  const usage = { inputTokens: 10, outputTokens: 3, totalTokens: 13 };
  const all: [string, object][] = [...events, ["messageStop", { stopReason }], ["metadata", { usage }]];
  return { bytes: Buffer.concat(all.map(frame)) };
}
const BEDROCK = [
  converse(
    "tool_use",
    ["contentBlockDelta", { contentBlockIndex: 0, delta: { reasoningContent: { text: "Look it up." } } }],
    ["contentBlockDelta", { contentBlockIndex: 0, delta: { reasoningContent: { signature: SIGNATURE } } }],
    ["contentBlockStop", { contentBlockIndex: 0 }],
    ["contentBlockStart", { contentBlockIndex: 1, start: { toolUse: { toolUseId: "c1", name: "weather" } } }],
    ["contentBlockDelta", { contentBlockIndex: 1, delta: { toolUse: { input: INPUT } } }],
    ["contentBlockStop", { contentBlockIndex: 1 }],
  ),
  converse(
    "end_turn",
    ["contentBlockDelta", { contentBlockIndex: 0, delta: { text: "Rain." } }],
    ["contentBlockStop", { contentBlockIndex: 0 }],
  ),
];

const claude = (stop_reason: string, ...blocks: [object, object][]): Served => ({
  events: [
    { type: "message_start", message: { id: "m", model: "claude", usage: { input_tokens: 10 } } },
    ...blocks.flatMap(([content_block, delta], index) => [
      { type: "content_block_start", index, content_block },
      { type: "content_block_delta", index, delta },
      { type: "content_block_stop", index },
    ]),
    { type: "message_delta", delta: { stop_reason }, usage: { output_tokens: 3 } },
    { type: "message_stop" },
  ],
});
const CLAUDE = [
  claude(
    "tool_use",
    [
      { type: "thinking", thinking: "" },
      { type: "signature_delta", signature: SIGNATURE },
    ],
    [
      { type: "tool_use", id: "c1", name: "weather" },
      { type: "input_json_delta", partial_json: INPUT },
    ],
  ),
  claude("end_turn", [
    { type: "text", text: "" },
    { type: "text_delta", text: "Rain." },
  ]),
];

/** Runs a turn with a call, and checks what holds for every provider. */
async function turn(id: string, replies: Served[], env: ModelOptions["env"]) {
  const server = await loopback((_, index) => replies[index]);
  const weather = tool({ name: "weather", description: "Looks.", input: { type: "object" }, run: (input) => input });
  const made = model(id, { baseUrl: server.url, env, effort: "high", retries: 0, headers: { "x-gate": "open" } });
  const runtime = await open({ store: ":memory:" });
  const session = runtime.session(agent({ name: "a", model: made, instructions: "Be brief.", tools: [weather] }), "s");
  const result = await session.run("Weather?");
  expect(result.error).toBeUndefined();
  expect(result).toMatchObject({ text: "Rain.", usage: { inputTokens: 20, outputTokens: 6 } });
  const second = server.requests[1];
  expect(second?.body).toContain(SIGNATURE);
  expect(second?.body).toMatch(/Oslo.*Oslo/);
  expect(second?.headers).toMatchObject({ "x-perdure-purpose": "step", "x-gate": "open" });
  expect(await requestBody(id, (await session.prompt(2)).prompt)).toBe(second?.body);
  await runtime.close();
  return { ...second, cost: result.usage.cost };
}

test("Gemini runs a turn with a call, and is priced", async () => {
  const sent = await turn("google/gemini-2.5-pro", GEMINI, { GEMINI_API_KEY: "made-up" });
  expect(sent.url).toBe("/v1/models/gemini-2.5-pro:streamGenerateContent?alt=sse");
  expect(sent.headers?.["x-goog-api-key"]).toBe("made-up");
  expect(sent.body).toContain('"thinkingBudget":16384');
  expect(sent.cost).toBeGreaterThan(0);
});

test("Azure runs a turn with a key or a token, and stores nothing", async () => {
  const sent = await turn("azure/gpt-5", AZURE, { AZURE_OPENAI_API_KEY: "made-up" });
  expect(sent).toMatchObject({ url: "/v1/responses", headers: { "api-key": "made-up" } });
  expect(JSON.parse(sent.body ?? "")).toMatchObject({ store: false, reasoning: { effort: "high" } });
  const signedIn = await turn("azure/gpt-5", AZURE, { AZURE_OPENAI_AD_TOKEN: "made-up" });
  expect(signedIn.headers?.authorization).toBe("Bearer made-up");
});

test("Bedrock runs a turn with a key or a signature, and has Claude cache it", async () => {
  const id = "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0";
  const sent = await turn(id, BEDROCK, { AWS_BEARER_TOKEN_BEDROCK: "made-up" });
  expect(sent.headers?.authorization).toBe("Bearer made-up");
  expect(sent.body).toContain("cachePoint");
  const env = { AWS_ACCESS_KEY_ID: "MADEUP", AWS_SECRET_ACCESS_KEY: "made-up", AWS_REGION: "eu-north-1" };
  const signed = await turn(id, BEDROCK, env);
  expect(signed.headers?.authorization).toMatch(/^AWS4-HMAC-SHA256 Credential=MADEUP\/\d+\/eu-north-1\/bedrock/);
});

test("Vertex runs Gemini with a key, and Claude with a file of credentials", async ({ world }) => {
  const sent = await turn("vertex/gemini-3-pro", GEMINI, { GOOGLE_VERTEX_API_KEY: "made-up" });
  expect(sent.url).toBe("/v1/publishers/google/models/gemini-3-pro:streamGenerateContent?alt=sse");
  const tokens = await loopback(() => ({ json: { access_token: "made-up", expires_in: 3600 } }));
  const credentials = {
    type: "external_account",
    audience: "made-up",
    subject_token_type: "urn:ietf:params:oauth:token-type:jwt",
    token_url: tokens.url,
    credential_source: { file: world.write("subject", "made-up") },
  };
  const file = world.write("credentials.json", JSON.stringify(credentials));
  const env = { GOOGLE_APPLICATION_CREDENTIALS: file, GOOGLE_CLOUD_PROJECT: "p", PERDURE_HOME: world.home };
  const signedIn = await turn("vertex/claude-sonnet-4-6", CLAUDE, env);
  expect(signedIn.url).toBe(
    "/v1/projects/p/locations/global/publishers/anthropic/models/claude-sonnet-4-6:streamRawPredict",
  );
  expect(signedIn.headers?.authorization).toBe("Bearer made-up");
  expect(tokens.requests).toHaveLength(1);
});

test("a thought signature goes back from the log, after a kill", async ({ world }) => {
  const command = { functionCall: { name: "bash", args: { command: "touch began; sleep 30" } } };
  const server = await loopback((_, index) =>
    index ? GEMINI[1] : gemini({ ...command, thoughtSignature: SIGNATURE }),
  );
  world.env.GEMINI_API_KEY = "made-up";
  const running = world.perdure("run", "Go.", "-s", "s", "-m", "google/gemini-3-pro", "--base-url", server.url);
  await expect.poll(() => world.exists("began")).toBe(true);
  await running.kill("SIGKILL");
  expect((await world.perdure("resume", "s").exits(0)).stdout).toBe("Rain.\n");
  expect(server.requests[1]?.body).toContain(`"thoughtSignature":"${SIGNATURE}"`);
});

test.for<[string, Served, string]>([
  ["a wrong key", { status: 400, json: { error: { message: "API key not valid: made-up-key" } } }, "model-auth"],
  ["a rate limit", { status: 429, json: { error: { code: 429, message: "Slow down" } } }, "model-rate-limit"],
  ["a redirect", { status: 307, headers: { location: "/elsewhere" } }, "model-refused"],
  ["a cut stream", { events: [{ candidates: [{ content: { parts: [{ text: "Ra" }] } }] }] }, "model-unavailable"],
  ["a filter", { events: [{ candidates: [{ finishReason: "SAFETY" }] }] }, "content-refused"],
])("%s is classed", async ([, served, code]) => {
  const server = await loopback(() => served);
  const made = model("google/gemini-2.5-pro", { baseUrl: server.url, apiKey: "made-up-key", retries: 0 });
  const runtime = await open({ store: ":memory:" });
  const { error } = await runtime.session(agent({ name: "a", model: made }), "s").run("Go.");
  await runtime.close();
  expect([error?.code, server.requests.length]).toEqual([code, 1]);
  expect(error?.message).not.toContain("made-up-key");
});

test.for([
  ["/usr/local/lib/node_modules/perdure/dist/x.js", "npm install -g a@3"],
  ["/home/me/.npm/_npx/1/node_modules/perdure/dist/x.js", "npx -p perdure -p a@3 perdure"],
  ["/my app/node_modules/perdure/dist/x.js", "npm install --prefix '/my app' a@3"],
])("a missing package is to be installed beside %s", ([file = "", command]) => {
  expect(installCommand(["a@3"], file)).toBe(command);
});
