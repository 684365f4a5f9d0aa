import { expect } from "vitest";
import { call, say, steps } from "../support/model-server.ts";
import { agentWith, test } from "./fixtures.ts";

test("a subagent shows as its calls and its answer, with none of the runtime's data", async ({ server, run }) => {
  const parent = steps(call("task", { prompt: "Survey." }));
  const child = steps(call("bash", { command: "echo hello" }), say("Three modules."));
  server.script = (request) => (JSON.stringify(request.body).includes("Delegate.") ? parent : child)(request);
  const { stderr } = await run("Delegate.", "--sandbox", "off").exits(0);
  expect(stderr).toContain(
    "› task Survey.\n› subagent 1: bash echo hello\n    hello\n› task Survey.\n    Three modules.\n",
  );
});

test("a subagent's call keeps its title in the process that resumes it", async ({ world, server, run }) => {
  world.settings({ permissions: { ask: ["bash"] } });
  const [parent, child] = [steps(call("task", { prompt: "Survey." })), steps(call("bash", { command: "echo hello" }))];
  server.script = (request) => (JSON.stringify(request.body).includes("Delegate.") ? parent : child)(request);
  await run("Delegate.", "--sandbox", "off").exits(3);
  expect((await world.perdure("approve", "s").exits(0)).stderr).toContain("› subagent 1: bash echo hello\n");
});

test("a prompt behind a call that was abandoned mid-way waits, and says for what", async ({ world, server, run }) => {
  const flags = agentWith(world, `run: () => (mark("began"), new Promise(() => setInterval(() => {}, 1000)))`);
  server.script = steps(call("act"));
  const first = run("Go.", ...flags);
  await world.written("effects");
  await first.kill();
  await world.perdure("interrupt", "s").exits(0);
  expect((await run("Never mind.").exits(3)).stderr).toContain("perdure resolve s");
  await world.perdure("resolve", "s", "--failed").exits(0);
  expect(JSON.stringify(server.requests.at(-1)?.body)).toContain("Never mind.");
});

test("a setting gives the coding agent the schedule tool", async ({ world, server, run }) => {
  world.settings({ scheduleTool: true });
  server.script = steps(call("schedule", { action: "set", name: "later", prompt: "Look again.", after: "1h" }));
  await run("Go.", "--sandbox", "off").exits(3);
  await world.perdure("approve", "s").exits(0);
  expect((await world.perdure("schedule", "list").exits(0)).stdout).toContain("later");
});
