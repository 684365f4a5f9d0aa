// What goes out with a request, how it gets there, and what an error in answer means.

import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { agent, open, tool } from "../../src/index.ts";
import { model } from "../../src/models/index.ts";
import { proxyFor } from "../../src/models/proxy.ts";
import { say } from "../support/model-server.ts";
import { connect, promptOf } from "./rig.ts";

test.for<[number, object, object]>([
  [429, { message: "Over.", details: { error_code: "enforced_spend_limit_reached" } }, { code: "model-quota" }],
  [400, { message: "You have reached your specified workspace API usage limits." }, { code: "model-quota" }],
  [403, { message: "Key limit exceeded (monthly limit)." }, { code: "model-quota" }],
  [402, { message: "Buy credits, or use fewer max_tokens." }, { code: "model-quota" }],
  [
    402,
    { message: "Wait.", metadata: { reason: "in_flight_budget_exhausted", headers: { "Retry-After": "120" } } },
    { code: "model-rate-limit", retryable: true, retryAfter: 120_000 },
  ],
  [
    429,
    { message: "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000." },
    { code: "context-overflow", window: 30_000 },
  ],
  [
    429,
    { message: "Rate limit reached: Limit 6000, Used 5000. Try again in 1m2.5s. Upgrade at /settings/billing" },
    { code: "model-rate-limit", retryAfter: 62_500 },
  ],
  [400, { message: "No.", code: "model_not_found" }, { code: "model-not-found" }],
  [400, { message: "vendor/typo is not a valid model ID" }, { code: "model-not-found" }],
  [400, { message: "The prompt was filtered.", code: "content_filter" }, { code: "content-refused" }],
  [500, { message: "Jinja Exception: No." }, { code: "model-refused", retryable: false }],
  [500, { message: "error parsing tool call: raw='{'" }, { retryable: true, retries: 3 }],
])("a %i with %j is classed by its kind", async ([status, error, expected]) => {
  const { made, context } = await connect("compatible/mock", [{ status, body: { error } }]);
  await expect(made.reply(promptOf(), context)).rejects.toMatchObject(expected);
});

async function sessionWith(made: ReturnType<typeof model>, tools: Parameters<typeof agent>[0]["tools"] = []) {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  return runtime.session(agent({ name: "a", model: made, tools }), "s");
}

test("a call that the server found invalid goes to the gateway, which tells the model how to fix it", async () => {
  const error = { code: "tool_use_failed", failed_generation: '{"name": "greet", "arguments": {"nme": "Ada"}}' };
  const { made, server } = await connect("compatible/mock", [{ status: 400, body: { error } }]);
  const input = { type: "object", required: ["name"] };
  const session = await sessionWith(made, [tool({ name: "greet", description: "Greets.", input, run: () => "ran" })]);
  expect((await session.run("Go.")).status).toBe("completed");
  expect(server.requests[1]?.results[0]).toMatch(/failed.*name/s);
});

test("an interrupt ends a wait at once", async () => {
  const { made } = await connect("compatible/mock", [{ status: 429, headers: { "retry-after": "500" } }]);
  const session = await sessionWith(made);
  const result = await session.run("Go.", { onEvent: (event) => void ("until" in event && session.interrupt()) });
  expect(result.status).toBe("interrupted");
});

test("headers are filled from the environment, and stay out of the log even when the server repeats them", async () => {
  const env = {
    PASS: "open-sesame",
    ANTHROPIC_WORKSPACE_ID: "wrkspc_1",
    ANTHROPIC_CUSTOM_HEADERS: "X-A: 1\r\nX-B: b:c",
  };
  const echo = { status: 401, body: { error: { message: "open-sesame is not the word" } } };
  // biome-ignore lint/suspicious/noTemplateCurlyInString: the form that settings use
  const headers = { "X-Gate": "Pass ${PASS}" };
  const { made, server } = await connect("anthropic/mock", [echo], { headers, env });
  const session = await sessionWith(made);
  expect((await session.run("Go.")).error?.message).toContain("[key] is not the word");
  const sent = { "x-gate": "Pass open-sesame", "anthropic-workspace-id": "wrkspc_1", "x-a": "1", "x-b": "b:c" };
  expect(server.requests[0]?.headers).toMatchObject(sent);
  for await (const line of session.export()) expect(line).not.toContain("sesame");
  expect(() => model("ollama/m", { headers, env: {} })).toThrow("PASS");
  expect(() => model("ollama/m", { headers, env: { PASS: "a\r\nHost: b" } })).toThrow("line break");
});

test("a function gives the key of each attempt, so one that expired on its way is replaced, once", async () => {
  let issued = 0;
  const expired = { status: 401, body: { error: { message: "Expired." } } };
  const apiKey = async () => `key-${++issued}`;
  const { ask, server } = await connect("openai/mock", [expired, say("In."), expired, expired], { apiKey });
  await ask();
  await expect(ask()).rejects.toMatchObject({ code: "model-auth" });
  expect(server.requests.map(({ headers }) => headers.authorization)).toEqual(
    [1, 2, 3, 4].map((n) => `Bearer key-${n}`),
  );
  const broken = await connect("openai/mock", [], { apiKey: () => Promise.reject(new Error("Vault is sealed")) });
  await expect(broken.ask()).rejects.toThrow("apiKey function of openai/mock failed: Vault is sealed.");
});

/** A model behind a proxy that gives `answer` to a request for a tunnel. */
async function behindProxy(answer: string) {
  const proxy = createServer((socket) => socket.on("error", () => {}).once("data", () => socket.write(answer)));
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  const address = `127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  const options = { baseUrl: "https://models.test/v1", env: { HTTPS_PROXY: address } };
  return { proxy, address, ...(await connect("openai/mock", [], options)) };
}

test.each([403, 407])("a proxy given as host:port is used, and its %i is blamed on it", async (status) => {
  const { ask, address } = await behindProxy(`HTTP/1.1 ${status} No\r\n\r\n`);
  const message = expect.stringContaining(`The proxy ${address} answered ${status}`);
  await expect(ask()).rejects.toMatchObject({ code: "model-unreachable", retryable: false, message });
});

test("a request that a silent proxy holds can be stopped, and its connection is closed", async () => {
  const { proxy, made, context } = await behindProxy("");
  const stop = new AbortController();
  const reply = made.reply(promptOf(), { ...context, signal: stop.signal });
  const [socket] = await once(proxy, "connection");
  stop.abort();
  await Promise.all([expect(reply).rejects.toThrow("aborted"), once(socket, "close")]);
});

test.each([
  ["example.com", false],
  [" other.test, .example.com", false],
  ["api.example.com:443", false],
  ["*", false],
  ["api.example.com:80,ample.com", true],
])("with NO_PROXY=%s, the proxy is used: %s", (list, used) => {
  expect(proxyFor(new URL("https://api.example.com"), { https_proxy: "p:1", NO_PROXY: list }) !== undefined).toBe(used);
});
