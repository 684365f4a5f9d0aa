import { expect } from "vitest";
import { never, test } from "../cli/fixtures.ts";
import { call, inOrder, say, startModelServer, steps } from "../support/model-server.ts";
import { until } from "../support/world.ts";

const todos = (...statuses: string[]) => call("todo", { items: statuses.map((status) => ({ text: "Work", status })) });
const KEYS = { OPENAI_API_KEY: "test-key", ANTHROPIC_API_KEY: "test-key" };

test("the coding agent's fixed prompt, tools included, is under 2,500 tokens", async ({ server, run }) => {
  await run("Hi.").exits(0);
  expect(server.requests[0]?.tools).toContain("recall");
  expect(server.requests[0]?.tokens).toBeLessThan(2500);
});

test("a compaction survives kill -9, and `context` names each break", async ({ world, server, run }) => {
  server.script = inOrder(say("First."));
  await run("Leave billing alone.").exits(0);
  server.script = never;
  const compacting = world.perdure("compact", "s");
  await until(() => server.requests[1]);
  await compacting.kill();
  server.script = ({ purpose }) => say(purpose === "step" ? "Next." : "The gist.");
  await run("Go on.").exits(0);
  expect(server.requests[2]?.raw).toBe(server.requests[1]?.raw);
  expect(server.requests[3]?.prompt).toMatch(/Leave billing alone.*The gist.*Go on/s);
  await run("Again.", "--model", "compatible/other").exits(0);

  const { stdout } = await world.perdure("context", "s").exits(0);
  expect(stdout).toMatch(/^Request 5 of 5, to compatible\/other: [\d,]+ tokens.*tool definitions.*summary/s);
  expect(stdout).toMatch(
    /4 +[\d,]+ +The conversation was compacted, since it was asked for\n5 +[\d,]+ +The model became/,
  );
  expect((await world.perdure("context", "s", "--step", "3", "--json").exits(0)).stdout.trim()).toBe(
    server.requests[2]?.raw,
  );
});

test("what OpenAI compacted reaches another model as an outline", async ({ world, server, run }) => {
  Object.assign(world.env, KEYS);
  world.settings({ models: { "openai/mock": { nativeCompaction: true } } });
  const item = { type: "compaction", encrypted_content: "sealed" };
  const events = [
    { type: "response.output_item.done", output_index: 0, item },
    { type: "response.completed", response: { status: "completed", output: [item] } },
  ];
  server.script = inOrder(say("The parser is mended."), { events });
  await run("Leave billing alone.", "--model", "openai/mock").exits(0);
  await world.perdure("compact", "s").exits(0);
  expect((await world.perdure("context", "s", "--json").exits(0)).json).toEqual(server.requests[1]?.body);
  await run("Go on.", "--model", "openai/mock").exits(0);
  expect(server.requests[2]?.raw).toContain("sealed");
  await run("Go on.", "--model", "anthropic/mock").exits(0);
  expect(server.requests[3]?.raw).toMatch(/Leave billing alone.*The parser is mended/);
  expect(server.requests[3]?.raw).not.toContain("sealed");
});

test("a server with no compaction of its own is asked for a text summary", async ({ world, server, run }) => {
  Object.assign(world.env, KEYS);
  world.settings({ models: { "openai/mock": { nativeCompaction: true } } });
  server.script = inOrder(
    say("First."),
    { status: 400, body: { error: { message: "Unknown item." } } },
    say("The gist."),
  );
  await run("Go.", "--model", "openai/mock").exits(0);
  await world.perdure("compact", "s").exits(0);
  await run("Go on.", "--model", "openai/mock").exits(0);
  expect(server.requests[3]?.raw).toContain("The gist.");
});

test("a session falls back to a smaller model of another provider, and returns", async ({ world, server, run }) => {
  Object.assign(world.env, KEYS);
  const spare = await startModelServer(() => say("From the spare."), { window: 6000 });
  world.settings({
    models: { "anthropic/spare": { baseUrl: spare.url, contextWindow: 6000 } },
  });
  world.write("long.txt", "a line of the file\n".repeat(1500));
  server.script = inOrder(
    call("read", { path: "long.txt" }),
    { status: 503, headers: { "retry-after": "600" } },
    say("Back."),
  );
  const { stdout, stderr } = await run("Read it.", "--fallback", "anthropic/spare").exits(0);
  expect([stdout, spare.overflows, spare.refusals]).toEqual(["From the spare.\n", 0, []]);
  expect(stderr).toContain("Falling back to anthropic/spare");
  expect((await run("And now?").exits(0)).stdout).toBe("Back.\n");
});

test.for(["compatible", "openai", "anthropic"])(
  "%s: an answer is held to its schema, and a summary is not",
  async (provider, { world, server, run }) => {
    Object.assign(world.env, KEYS);
    const schema = { type: "object", properties: { stars: { type: "integer" } }, required: ["stars"] };
    const flags = [
      "--model",
      `${provider}/mock`,
      "--output-schema",
      world.write("../schema.json", JSON.stringify(schema)),
    ];
    server.script = inOrder(say('{"stars":"five"}'), say('{"stars":5}'));
    expect((await run("Rate it.", ...flags, "--json").exits(0)).json.output).toEqual({ stars: 5 });
    await world.perdure("compact", "s").exits(0);
    expect(
      server.requests.map(
        ({ raw }) => raw.includes('"required":["stars"]') || raw.includes('\\"required\\":[\\"stars'),
      ),
    ).toEqual([true, true, false]);
  },
);

test("`status` forecasts the rest of a todo list as a range", async ({ world, server, run }) => {
  world.settings({ models: { "compatible/mock": { price: { input: 10, output: 10 } } } });
  server.script = steps(todos("pending", "pending", "pending"), todos("done", "pending", "pending"));
  const { usage } = (await run("Go.", "--json").exits(0)).json;
  const { forecast } = (await world.perdure("status", "s", "--json").exits(0)).json;
  const twoMore = (2 * usage.cost) / 3;
  expect(forecast).toMatchObject({ list: "todos", done: 1, left: 2 });
  expect(forecast.cost.low).toBeLessThan(twoMore);
  expect(forecast.cost.high).toBeGreaterThan(twoMore);
  expect((await world.perdure("status", "s").exits(0)).stdout).toMatch(/2 of 3 todos left: \$0\.\d+ to \$0\.\d+/);
});
