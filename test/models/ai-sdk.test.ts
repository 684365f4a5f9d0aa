import type { LanguageModelV3CallOptions } from "@ai-sdk/provider";
import { expect, onTestFinished, test } from "vitest";
import { type Agent, agent, model, open, tool } from "../../src/index.ts";
import { png } from "./rig.ts";

const finish = (unified: string) => ({
  type: "finish",
  finishReason: { unified },
  usage: { inputTokens: { total: 9, cacheRead: 4 }, outputTokens: { total: 2 } },
});
const words = (type: string, delta: string, providerMetadata?: object) => [
  { type: `${type}-start`, id: "1" },
  { type: `${type}-delta`, id: "1", delta },
  { type: `${type}-end`, id: "1", providerMetadata },
];
const DONE = [...words("text", "Done."), finish("stop")];

/** Gives these streams in order. An error is thrown, and with nothing left it never answers. */
function languageModel(replies: (object[] | Error)[], specificationVersion = "v3", modelId = "m") {
  const asked: LanguageModelV3CallOptions[] = [];
  async function doStream(options: LanguageModelV3CallOptions) {
    const reply = replies[asked.push(options) - 1] ?? (await new Promise<never>(() => {}));
    if (reply instanceof Error) throw reply;
    return { stream: ReadableStream.from(reply) };
  }
  return { specificationVersion, provider: "made-up", modelId, doStream, asked };
}

async function sessionOf(made: Agent) {
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  return runtime.session(made, "s");
}

test("what a provider wants back is sent back in its place, and sources and usage are kept", async () => {
  const mark = (id: string) => ({ own: { id } });
  const search = { toolCallId: "h", toolName: "search" };
  const lm = languageModel([
    [
      ...words("reasoning", "Hm.", mark("r")),
      { type: "tool-call", ...search, input: "{}", providerExecuted: true },
      { type: "tool-result", ...search, result: { hits: 1 } },
      ...words("text", "Looking.", mark("t")),
      { type: "tool-call", toolCallId: "c", toolName: "look", input: "{}", providerMetadata: mark("c") },
      finish("tool-calls"),
    ],
    [{ type: "source", sourceType: "url", id: "s", url: "https://example.com/", title: "Example" }, ...DONE],
  ]);
  const look = tool({ name: "look", description: "Looks.", readOnly: true, run: () => "Seen." });
  const session = await sessionOf(agent({ name: "a", model: lm, tools: [look] }));
  const streamed: string[] = [];
  const result = await session.run("Go.", {
    onEvent: (event) => void (event.type === "delta" && streamed.push(event.text)),
  });

  expect(streamed).toEqual(["Hm.", "Looking.", "Done."]);
  expect(result).toMatchObject({ text: "Done.", sources: [{ url: "https://example.com/", title: "Example" }] });
  expect(result.usage).toMatchObject({ inputTokens: 18, cachedTokens: 8, outputTokens: 4 });
  expect(lm.asked[1]?.prompt.slice(1).flatMap(({ content }): unknown => content)).toEqual([
    { type: "reasoning", text: "Hm.", providerOptions: mark("r") },
    { type: "tool-call", ...search, input: {}, providerExecuted: true },
    { type: "tool-result", ...search, output: { type: "json", value: { hits: 1 } } },
    { type: "text", text: "Looking.", providerOptions: mark("t") },
    { type: "tool-call", toolCallId: "c", toolName: "look", input: {}, providerOptions: mark("c") },
    { type: "tool-result", toolCallId: "c", toolName: "look", output: { type: "text", value: "Seen." } },
  ]);
});

test.for(["v3", "v4"])("files and effort take the form of specification %s", async (version) => {
  const lm = languageModel([DONE], version);
  const { data } = png(8);
  await (await sessionOf(agent({ name: "a", model: lm, effort: "low" }))).run([png(8)]);
  const file = { type: "file", mediaType: "image/png", data: version === "v3" ? data : { type: "data", data } };
  expect(lm.asked[0]?.prompt[0]?.content).toEqual([file]);
  expect(lm.asked[0]).toMatchObject(
    version === "v3" ? { providerOptions: { openai: { reasoningEffort: "low" } } } : { reasoning: "low" },
  );
});

test("a busy model is asked again, and a silent one gives way to its fallback", async () => {
  const busy = Object.assign(new Error("Busy"), { statusCode: 503, responseHeaders: { "retry-after-ms": "1" } });
  const [first, second] = [languageModel([busy]), languageModel([DONE], "v3", "other")];
  const made = model(first, { idleTimeout: 50, retries: 1 });
  const session = await sessionOf(agent({ name: "a", model: made, fallback: [second] }));
  expect((await session.run("Go.")).text).toBe("Done.");
  expect([first.asked.length, (await session.status()).model]).toEqual([2, "ai-sdk/made-up/other"]);
});

test("a model of an older specification is refused, with the remedy", () => {
  expect(() => agent({ name: "a", model: languageModel([], "v2") })).toThrow(/v2.*Update/);
});
