import { expect } from "vitest";
import { agentWith, test } from "../cli/fixtures.ts";
import { call, say, steps } from "../support/model-server.ts";

const ACT = 'run: () => (mark("ran"), "recorded result")';

test("a replay gives the model the recorded requests, runs nothing and stores nothing", async ({
  world,
  server,
  run,
}) => {
  server.script = steps(call("act", { a: 1, b: 2 }), call("act", { a: 3 }), say("Done."));
  await run("Go.", ...agentWith(world, ACT)).exits(0);
  const log = (await world.perdure("log", "s", "--json")).stdout;
  const recorded = server.requests.splice(0).map(({ raw }) => raw);

  server.script = steps(
    { ...call("act", '{ "b": 2, "a": 1 }'), text: "Other words." },
    call("act", { a: 3 }),
    say("Done."),
  );
  expect((await world.perdure("replay", "s", "--check").exits(0)).stdout).toContain("No difference in 3 steps");
  expect(server.requests.map(({ raw }) => raw)).toEqual(recorded);
  expect(world.read("effects")).toBe("ran\nran\n");
  expect((await world.perdure("log", "s", "--json")).stdout).toBe(log);
});

test("a new model, prompt or agent is shown beside the old at the first difference", async ({ world, server, run }) => {
  server.script = steps(call("act"), call("act", { to: "ops", body: "Hi" }), say("Done."));
  await run("Go.", ...agentWith(world, ACT)).exits(0);
  server.requests.length = 0;
  server.script = steps(call("act"), call("act", { to: "all\x1b[2J", body: "Hi" }), say("Done."));

  const prompt = world.write("prompt.md", "\ufeffBe brief.\r\nBe kind.");
  const flags = ["--from", "2", "--model", "compatible/new", "--instructions", prompt, "--check"];
  const { stdout } = await world.perdure("replay", "s", ...flags).exits(1);
  expect(stdout).toContain("at step 2");
  expect(stdout).toMatch(/to: ops +≠ +to: all\\x1b\[2J\n +body: Hi +│ +body: Hi/);
  expect(server.requests).toHaveLength(1);
  expect(server.requests[0]?.body).toMatchObject({ model: "new", messages: { 0: { content: "Be brief.\nBe kind." } } });
  expect(server.requests[0]?.results).toEqual(["recorded result"]);

  const next = world.module(
    'export default { name: "own", version: "2", instructions: "Second version." };',
    "next.mjs",
  );
  const { json } = await world.perdure("replay", "s", "--agent", next, "--all", "--json").exits(0);
  expect(json.steps.map(({ same }: { same: boolean }) => same)).toEqual([true, false, true]);
  expect(server.requests.at(-1)?.raw).toContain("Second version.");
  expect((await world.perdure("replay", "s", "--from", "4").exits(2)).stderr).toContain("from 1 to 3");
  expect(server.refusals).toEqual([]);
});
