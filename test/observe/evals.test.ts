import { readdirSync } from "node:fs";
import { expect } from "vitest";
import { agent, open } from "../../src/index.ts";
import { difference, wilson } from "../../src/observe/evals/statistics.ts";
import { evaluate, junit, loadCases, trajectories } from "../../src/observe/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { agentWith, never, test } from "../cli/fixtures.ts";
import { call, type Script, say, steps } from "../support/model-server.ts";
import { until } from "../support/world.ts";

test("a session becomes a case, on which two models are compared in fresh workspaces", async ({
  world,
  server,
  run,
}) => {
  world.write("count", "start\n");
  const good = steps(call("bash", { command: "echo more >> count" }), say("Added."));
  const script: Script = (request) => {
    if (request.body.model === "judge")
      return say(JSON.stringify({ reason: "Seen.", pass: request.raw.includes("echo more") }));
    return request.body.model === "lazy" ? say("No.") : good(request);
  };
  server.script = script;
  await run("Add a line.").exits(0);
  const grader = world.module("export default ({ result }) => result.text === 'Added.';", "grade.mjs");
  const graders = ["--command", '[ "$(wc -l < count)" = 2 ]', "--function", grader, "--rubric", "It adds a line."];
  await world.perdure("eval", "add", "s", ...graders).exits(0);

  const models = [
    "--model",
    "compatible/mock",
    "--base-url",
    server.url,
    "--baseline-model",
    "compatible/lazy",
    "--judge",
    "compatible/judge",
  ];
  const files = ["--junit", "out/junit.xml", "--trajectories", "out/train.jsonl"];
  const { stdout } = await world.perdure("eval", ...models, ...files, "--repeats", "2").exits(0);
  expect(stdout).toMatch(/^s +0\/2 +2\/2$/m);
  expect(stdout).toMatch(/^steps a trial +1.0 +2.0$/m);
  expect(stdout).toContain("Model-labelled: 4 trials");
  expect(world.read("count")).toBe("start\nmore\n");
  expect(world.read("out/junit.xml")).toContain('tests="2" failures="0" errors="0"');
  const lines = world
    .read("out/train.jsonl")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(lines.map(({ grades }) => grades.filter(({ pass }: { pass: boolean }) => pass).length)).toEqual([0, 3, 0, 3]);
  expect(lines[1].messages.slice(-3)).toMatchObject([{ tool_calls: [{}] }, { role: "tool" }, { content: "Added." }]);
  expect(readdirSync(world.path("../home/.cache/perdure/evals"))).toEqual([]);
});

test("a killed run continues, and repeats no trial or effect", async ({ world, server }) => {
  world.write(
    "evals/one/case.json",
    '\ufeff{ "prompt": "Act.", // once\r\n "graders": [{ "command": "[ $(wc -l < effects) = 1 ]" },] }',
  );
  const flags = [...agentWith(world, 'run: () => mark("ran")'), "--model", "compatible/mock", "--base-url", server.url];
  const start = () => world.perdure("eval", ...flags, "--repeats", "2", "--concurrency", "1", "--json");
  const script = steps(call("act"), say("Done."));
  server.script = (request) => (request.index === 3 ? never() : script(request));
  const first = start();
  await until(() => server.requests.length === 4);
  await first.kill();

  const { json, stderr } = await start().exits(0);
  expect(stderr).toContain("Resuming run");
  expect(json.candidate).toMatchObject({ passed: 2, failed: 0, steps: 2 });
  expect(server.requests).toHaveLength(5);
});

test("an outage counts as an error and not a failure, and only it is tried again", async ({ world }) => {
  const runtime = await open({ store: ":memory:" });
  const asked: string[] = [];
  const down = new Set(["agent", "judge"]);
  const model = (who: string, text: string) =>
    scriptedModel(({ messages }) => {
      if (JSON.stringify(messages).includes("Flaky") && down.delete(who)) throw new Error(`The ${who} is down.`);
      asked.push(who);
      return { text };
    });
  const options = {
    cases: [
      { name: "flaky", prompt: "Flaky.", graders: [{ rubric: "Fine." }] },
      {
        name: "<wrong>",
        prompt: ["One.", "Two."],
        graders: [{ function: () => Promise.reject(new Error("a & b\x00")) }],
      },
    ],
    candidate: { name: "v1", agent: agent({ name: "a", model: model("agent", "Done.") }) },
    judge: model("judge", '{ "reason": "Fine.", "pass": true }'),
    directory: world.path("runs"),
  };
  for (const who of ["agent", "judge"]) {
    const { trials, candidate } = await evaluate(runtime, options);
    expect(trials[0]?.error).toContain(`The ${who} is down.`);
    expect(candidate).toMatchObject({ passed: 0, failed: 1, errors: 1 });
  }
  const report = await evaluate(runtime, options);
  expect(report).toMatchObject({ ok: false, candidate: { passed: 1, failed: 1, errors: 0 } });
  expect(asked).toEqual(["agent", "agent", "agent", "judge"]);
  expect(junit(report)).toMatch(/name="&#60;wrong&#62;".*<failure message="function: a &#38; b\ufffd">/);
  expect((await evaluate(runtime, { ...options, minPassRate: 0.5 })).ok).toBe(true);
  await runtime.close();
});

test("a mistake in a case is named with its line", async ({ world }) => {
  const file = world.write("evals/a/case.json", '{ "prompt": "Go.",\n  "graders": [{ "comand": "true" }] }');
  await expect(loadCases(world.path("evals"))).rejects.toThrow(`${file}:2:`);
  await expect(loadCases(world.path("nowhere"))).rejects.toMatchObject({ code: "invalid-case" });
});

test("a trajectory starts a new part where the model's context was replaced", async () => {
  const runtime = await open({ store: ":memory:" });
  const model = scriptedModel(({ purpose, step }) => ({
    text: purpose === "step" ? `Answer ${step}.` : "The summary.",
  }));
  const session = runtime.session(agent({ name: "a", model }), "s");
  await session.run("First.");
  await session.compact();
  await session.run("Second.");
  const [one, two] = await trajectories(session);
  expect(one?.messages).toMatchObject([{ content: "First." }, { content: "Answer 0." }]);
  expect(JSON.stringify(two?.messages)).toMatch(/The summary.*Second.*Answer 1/);
  await runtime.close();
});

test("the intervals match Newcombe's published example", () => {
  const { low, high } = difference(wilson(56, 70), wilson(48, 80));
  expect([low.toFixed(4), high.toFixed(4)]).toEqual(["0.0524", "0.3339"]);
});
