import { expect, onTestFinished, test } from "vitest";
import { agent, content, open, tool } from "../../src/index.ts";
import { model, requestBody } from "../../src/models/index.ts";
import { type Answer, call, say, startModelServer } from "../support/model-server.ts";
import { png, promptOf } from "./rig.ts";

interface Sent {
  role: string;
  tool_calls?: { id: string }[];
}
/** What a server has against a request, if anything. */
type Objection = (body: { messages: Sent[]; max_tokens?: number }) => string | false;

const inTurns = (messages: Sent[]) => messages.every(({ role }, n) => (role === "user") === (n % 2 === 0));
const ALTERNATE = "Jinja Exception: Conversation roles must alternate user/assistant/user/assistant/...";
const spoken = (messages: Sent[]) => messages.filter(({ role }) => role !== "system");

const mistral: Objection = ({ messages }) => {
  if (messages.some(({ role }, n) => role === "user" && messages[n - 1]?.role === "tool"))
    return "Unexpected role 'user' after role 'tool'";
  if (!inTurns(spoken(messages).filter(({ role, tool_calls }) => role !== "tool" && !tool_calls))) return ALTERNATE;
  const ids = messages.flatMap(({ tool_calls = [] }) => tool_calls.map(({ id }) => id));
  const wrong = ids.find((id) => !/^[a-zA-Z0-9]{9}$/.test(id));
  return wrong ? `Tool call id was ${wrong} but must be a-z, A-Z, 0-9, with a length of 9.` : false;
};

const look = tool({
  name: "look",
  description: "Looks.",
  run(_, ctx) {
    ctx.note("It is raining.");
    return content({ type: "text", text: "A view." }, png(1));
  },
});

/** Two turns with a call each, from models made anew as another process would make them. */
async function converse(id: string, objection: Objection, status = 400) {
  const refused: number[] = [];
  const server = await startModelServer(({ body, index }): Answer => {
    const message = objection(body);
    if (!message) return (index - refused.length) % 2 ? say("Seen.") : call("look");
    refused.push(index);
    return { status, body: { error: { message } } };
  });
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const extensions = [{ notes: () => [{ topic: "date", text: "It is Monday." }] }];
  const session = () => {
    const made = model(id, { baseUrl: server.url, apiKey: "x" });
    return runtime.session(
      agent({ name: "a", model: made, instructions: "Be brief.", tools: [look], extensions }),
      "s",
    );
  };
  for (const prompt of ["Look.", "Again."]) expect((await session().run(prompt)).text).toBe("Seen.");
  for (const { raw, index } of server.requests)
    expect(await requestBody(id, (await session().prompt(index + 1)).prompt)).toBe(raw);
  const taken = server.requests.filter(({ index }) => !refused.includes(index));
  expect(taken[3]?.prompt.startsWith(taken[2]?.prompt ?? "?")).toBe(true);
  return { refused, last: taken[3]?.raw };
}

test.for<[string, Objection, number, number]>([
  ["Mistral's template", mistral, 400, 2],
  ["Gemma 3's template, in a 500", ({ messages }) => !inTurns(spoken(messages)) && ALTERNATE, 500, 1],
  [
    "Gemma 2's template",
    ({ messages }) => (messages[0]?.role === "system" ? "System role not supported" : !inTurns(messages) && ALTERNATE),
    400,
    2,
  ],
  [
    "a template with no role for results",
    ({ messages }) => messages.some(({ role }) => role === "tool") && "Unknown role: tool",
    400,
    1,
  ],
])("%s is met, in later epochs too, and every request is rebuilt exactly", async ([, objection, status, least]) => {
  const { refused, last } = await converse("compatible/local", objection, status);
  expect(refused.length).toBeGreaterThanOrEqual(least);
  expect(refused.at(-1)).toBeLessThanOrEqual(refused.length);
  expect(last).toMatch(/Be brief.*Monday.*Look.*A view.*base64.*raining.*Again/s);
});

test("a model whose name shows its template is never refused", async () => {
  expect((await converse("compatible/Devstral-Small", mistral)).refused).toEqual([]);
});

test("Gemma 3, whose template drops the tools, is told of them in its instructions", async () => {
  const { last = "" } = await converse("compatible/gemma-3-4b-it", () => false);
  expect(JSON.parse(last).messages[0].content).toMatch(/^Be brief.*<tool_call>.*"name":"look"/s);
});

test("a model with no support for tools calls them in text", async () => {
  const server = await startModelServer(({ body, index }): Answer => {
    if (body.tools) return { status: 400, body: { error: { message: "library/phi4:latest does not support tools" } } };
    return say(index === 1 ? '<tool_call>\n{"name": "look", "arguments": {}}\n</tool_call>' : "Seen.");
  });
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const looker = agent({ name: "a", model: model("compatible/phi4", { baseUrl: server.url }), tools: [look] });
  const session = runtime.session(looker, "s");
  expect((await session.run("Look.")).text).toBe("Seen.");
  expect(server.requests[2]?.raw).toMatch(/Looks\..*<tool_call>.*<tool_response>.*A view/s);
  expect(await requestBody("compatible/phi4", (await session.prompt(3)).prompt)).toBe(server.requests[2]?.raw);
});

test("an image that was refused stays out of the requests that are rebuilt", async () => {
  let seen = false;
  const once: Objection = (body) => {
    if (seen || !JSON.stringify(body).includes("base64")) return false;
    seen = true;
    return "Could not process image";
  };
  expect((await converse("compatible/local", once)).last).toContain("An image was left out");
});

test("OpenRouter gets an output limit, and a lower one where that fills the window", async () => {
  const small: Objection = ({ max_tokens = 65_536 }) =>
    max_tokens > 8000 &&
    `This endpoint's maximum context length is 16384 tokens. However, you requested about 16900 tokens (900 of text input, ${max_tokens} in the output).`;
  const { refused, last } = await converse("openrouter/small", small);
  expect([refused, last]).toEqual([[0], expect.stringContaining('"max_tokens":4096')]);
});

test("a session of the first projection gets no output limit that it did not have", async () => {
  expect(await requestBody("openrouter/small", { ...promptOf(), projection: 1 })).not.toContain("max_tokens");
});
