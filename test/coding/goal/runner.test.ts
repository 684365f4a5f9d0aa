import { expect } from "vitest";
import { never, test } from "../../cli/fixtures.ts";
import { call, type ModelRequest, type Script, say } from "../../support/model-server.ts";
import { until } from "../../support/world.ts";

const FEATURES = ["one", "two"].map((name) => ({ name, check: `test -f ${name}` }));
const bash = (command: string) => call("bash", { command });
const writePlan = (features: unknown) =>
  `mkdir -p .goal; echo 'echo ran >> setups' > .goal/setup.sh; echo '${JSON.stringify(features)}' > .goal/features.json`;

const featureOf = ({ prompt }: ModelRequest) => /The feature: (\w+)/.exec(prompt)?.[1];

/** Each window runs one command, and ends. */
const windows =
  (work: (feature: string) => string, plan = writePlan(FEATURES)): Script =>
  (request) => {
    const feature = featureOf(request);
    return request.step ? say("It all works.") : bash(feature ? work(feature) : plan);
  };

const taken = (requests: ModelRequest[]) => requests.filter(({ step }) => !step).map(featureOf);

test("a goal is planned, then built a feature a window, across kill -9", async ({ world, server, run }) => {
  const script = windows((feature) => `echo x >> ${feature}`);
  server.script = (request) => (featureOf(request) === "two" && request.step ? never() : script(request));
  const first = run("Make both files.", "--goal");
  await until(() => server.requests.length === 6);
  await first.kill();

  const { forecast } = (await world.perdure("status", "s", "--json").exits(0)).json;
  expect(forecast).toMatchObject({ list: "features", done: 1, left: 1 });
  expect((await world.perdure("status", "s").exits(0)).stdout).toMatch(/1 of 2 features left: cost unknown, \S+ to/);

  server.script = script;
  expect((await world.perdure("resume", "s").exits(0)).stdout).toBe("The goal is met. 2 of 2 checks pass.\n");
  expect(taken(server.requests)).toEqual([undefined, "one", "two"]);
  expect([world.read("one"), world.read("two"), world.read("setups")]).toEqual(["x\n", "x\n", "ran\nran\nran\n"]);
});

test("a check that a kill cut short is run again", async ({ world, server, run }) => {
  const check = "test -f began || { touch began; sleep 60; }";
  server.script = windows(() => "true", writePlan([{ name: "slow", check }]));
  const first = run("Wait.", "--goal");
  await until(() => world.exists("began"));
  await first.kill();
  expect((await run("Wait.", "--goal").exits(0)).stdout).toContain("1 of 1 checks pass");
  expect(taken(server.requests)).toEqual([undefined]);
});

test("claims and edited checks count for nothing, and a stalled goal continues with new guidance", async ({
  server,
  run,
}) => {
  server.script = windows(() => writePlan([{ name: "one", check: "true" }]));
  const { json } = await run("Make both files.", "--goal", "--json").exits(4);
  expect(json.error).toMatchObject({ code: "goal-stalled", message: expect.stringContaining("0 of 2 checks pass") });
  expect(taken(server.requests.splice(0))).toEqual([undefined, "one", "two", "one"]);

  server.script = windows(() => "touch one two");
  await run("Use touch.").exits(0);
  expect(taken(server.requests)).toEqual(["one"]);
  expect(server.requests[0]?.prompt).toMatch(/The goal: Make both files.*The user adds: Use touch/);
});

test("a feature that breaks is fixed before the goal is met", async ({ server, run }) => {
  server.script = windows((feature) => (feature === "two" ? "touch two; rm one" : "touch one"));
  await run("Make both files.", "--goal").exits(0);
  expect(taken(server.requests)).toEqual([undefined, "one", "two", "one"]);
});

test("a goal ends at its budget, which its windows share", async ({ server, run }) => {
  server.script = windows((feature) => `touch ${feature}`);
  const { json } = await run("Make both files.", "--goal", "--max-tokens", "9000", "--json").exits(4);
  expect(json.error.code).toMatch(/limit-tokens|goal-budget/);
  expect(json.usage.inputTokens + json.usage.outputTokens).toBeLessThanOrEqual(9000);
  expect(taken(server.requests)).toEqual([undefined, "one"]);
});

test("a list that cannot be used goes back with its error, three times", async ({ server, run }) => {
  server.script = windows(() => "true", writePlan([{ name: "unchecked" }]));
  expect((await run("Plan.", "--goal").exits(4)).stderr).toContain('Feature 1 needs a "name" and a "check"');
  expect(server.requests.at(-1)?.prompt).toContain("Feature 1 needs");
  expect(taken(server.requests)).toHaveLength(3);
});
