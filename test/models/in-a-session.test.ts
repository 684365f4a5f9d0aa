import { expect, onTestFinished, test } from "vitest";
import { agent, open, tool } from "../../src/index.ts";
import { type ModelOptions, model, requestBody } from "../../src/models/index.ts";
import { call, inOrder, type Script, say, startModelServer, steps } from "../support/model-server.ts";

const tools = [tool({ name: "ping", description: "Pings.", readOnly: true, run: () => "pong" })];

async function sessionOn(id: string, script: Script, options: ModelOptions = {}) {
  const server = await startModelServer(script);
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const made = model(id, { baseUrl: server.url, apiKey: "x", ...options });
  return { server, session: runtime.session(agent({ name: "test", model: made, tools }), "s") };
}

test.each(["compatible/mock", "openai/mock", "anthropic/mock"])("%s: a past request is rebuilt exactly", async (id) => {
  const script = steps({ ...call("ping"), reasoning: "hmm" }, say("Done."));
  const { server, session } = await sessionOn(id, script, { maxOutputTokens: 4321 });
  expect(await session.run("Ping.")).toMatchObject({ status: "completed", text: "Done." });
  const second = server.requests[1];
  expect(second?.results).toEqual(["pong"]);
  expect(second?.raw).toMatch(/4321.*hmm/s);
  expect(await requestBody(id, (await session.prompt(2)).prompt)).toBe(second?.raw);
});

test("OpenAI's own compaction stands in for the past, beside the user's messages", async () => {
  const item = { type: "compaction", encrypted_content: "all of it" };
  const script = inOrder(say("First answer."), {
    events: [{ type: "response.completed", response: { output: [item] } }],
  });
  const { server, session } = await sessionOn("openai/mock", script, { nativeCompaction: true });
  await session.run("Leave billing alone.");
  await session.compact();
  await session.run("Go on.");
  expect(server.requests[1]?.body.input.at(-1)).toEqual({ type: "compaction_trigger" });
  expect(server.requests[2]?.body.input[0]).toEqual(item);
  expect(server.requests[2]?.raw).toContain("Leave billing alone.");
  expect(server.requests[2]?.raw).not.toContain("First answer.");
});

test("a turn that Anthropic paused in a search is sent back as it was, and goes on", async () => {
  const use = { type: "server_tool_use", id: "s", name: "web_search", input: {} };
  const events = [
    { type: "content_block_start", content_block: use },
    { type: "message_delta", delta: { stop_reason: "pause_turn" } },
  ];
  const { server, session } = await sessionOn("anthropic/mock", inOrder({ events }), { hostedTools: ["web_search"] });
  expect((await session.run("Search.")).text).toBe("done");
  expect(server.requests[1]?.body.messages.at(-1).content).toMatchObject([use]);
});
