import { expect, test } from "vitest";
import { agent, model, open } from "../../src/index.ts";
import { chatReply, hostWith, loopback } from "./loopback.ts";
import { stopTime } from "./rig.ts";

test("a window that the price list lacks is asked for once, and only for a prompt that needs it", async () => {
  stopTime();
  const host = await hostWith("k", [{ id: "new-20270101", max_input_tokens: 1_000_000 }, { id: "other" }]);
  const made = model("anthropic/new", { baseUrl: host.url, apiKey: "k", headers: { authorization: "Bearer k" } });
  await made.window(5000);
  expect(host.requests).toEqual([]);
  expect([await made.window(50_000), await made.window(), await made.windowIsGuess?.()]).toEqual([
    1_000_000,
    1_000_000,
    false,
  ]);
  expect(host.requests).toHaveLength(1);
});

async function turn(id: string, baseUrl: string, instructions: string, contextWindow?: number) {
  const runtime = await open({ store: ":memory:" });
  const notices: string[] = [];
  const made = agent({ name: "a", instructions, model: model(id, { baseUrl, contextWindow }) });
  const result = await runtime.session(made, "s").run("Go.", {
    onEvent: (event) => void (event.type === "delta" && event.kind === "notice" && notices.push(event.text)),
  });
  await runtime.close();
  return { ...result, notices };
}

test("a guessed window is told as a guess, once it matters", async () => {
  const { url } = await loopback(({ method }) => (method === "POST" ? chatReply("Hi.") : undefined));
  expect((await turn("compatible/m", url, "Be brief.")).notices).toEqual([]);
  const { notices } = await turn("compatible/m", url, "word ".repeat(50_000));
  expect(notices).toEqual([expect.stringMatching(/128,000 tokens is a guess.*contextWindow/)]);
});

test("Ollama's default window stops an agent that it is too small for, and no other", async () => {
  stopTime();
  const loaded = { json: { models: [{ name: "m:latest", context_length: 4096 }] } };
  const { url } = await loopback((request) => (request.url === "/api/ps" ? loaded : chatReply("Hi.")));
  const long = "word ".repeat(1800);
  expect((await turn("ollama/m", url, long)).error?.message).toMatch(/4,096.*OLLAMA_CONTEXT_LENGTH/);
  expect((await turn("ollama/m", url, long, 4096)).text).toBe("Hi.");
  expect((await turn("ollama/m", url, "Be brief.")).text).toBe("Hi.");
});
