import { writeFileSync } from "node:fs";
import { expect } from "vitest";
import { call, say, steps } from "../support/model-server.ts";
import { until } from "../support/world.ts";
import { agentWith, never, paste, test } from "./fixtures.ts";

test("an approval shows its whole input, and one for the session covers the next call", async ({
  world,
  server,
  run,
}) => {
  server.script = steps(call("act", { note: "seen\u202ehidden" }), call("act"), say("Both."));
  const { stderr } = await run("Go.", ...agentWith(world, 'approval: true, run: () => mark("ran")')).exits(3);
  expect(stderr).toContain("seen\\u202ehidden");
  await world.perdure("approve", "s", "w999").exits(2);
  expect((await paste(world, stderr, "--for-session").exits(0)).stdout).toBe("Both.\n");
  expect(world.read("effects")).toBe("ran\nran\n");
});

test("after a kill, the printed command settles the unknown outcome", async ({ world, server, run }) => {
  server.script = steps(call("act"));
  await run("Go.", ...agentWith(world, 'run() { mark("sent"); process.kill(process.pid, "SIGKILL"); }'));
  const { stderr } = await world.perdure("resume", "s").exits(3);
  await paste(world, stderr, "--done").exits(0);
  expect(world.read("effects")).toBe("sent\n");
});

test("the settings' rules bind the calls that a workflow makes", async ({ world }) => {
  const source = `
    import { tool, workflow } from "perdure";
    const pay = tool({ name: "pay", description: "Pays.", run: () => "paid" });
    export default workflow({ name: "order", run: (_, ctx) => ctx.call(pay, {}) });`;
  world.settings({ permissions: { ask: ["pay"] } });
  await world.perdure("run", "{}", "--session", "s", "--agent", world.module(source)).exits(3);
  expect((await world.perdure("approve", "s").exits(0)).stdout).toBe("paid\n");
});

test("a workflow needs no model, and takes a signal and an answer", async ({ world }) => {
  const source = `
    import { workflow } from "perdure";
    export default workflow({
      name: "review",
      run: async ({ title }, ctx) => ({ title, ...(await ctx.waitFor("verdict")), why: await ctx.ask("Why so?") }),
    });`;
  await world.perdure("run", '{"title":"Emma"}', "--session", "s", "--agent", world.module(source)).exits(3);
  expect((await world.perdure("signal", "s", "verdict", '{"stars":5}').exits(3)).stderr).toContain("Why so?");
  const { json } = await world.perdure("answer", "s", "The wit.").exits(0);
  expect(json).toEqual({ title: "Emma", stars: 5, why: "The wit." });
});

test("an answer to a session that another process holds ends at once, with a result", async ({
  world,
  server,
  run,
}) => {
  server.script = never;
  run();
  await until(() => server.requests.length);
  const { stdout, json } = await world.perdure("signal", "s", "go", "--json").exits(0);
  expect(stdout).toContain('{"type":"recorded","session":"s"}\n');
  expect(json).toMatchObject({ type: "result", session: "s", status: "waiting", waiting: [], running: true });
});

test("retry resumes a failed workflow, with its module as it now is", async ({ world }) => {
  const source = (label: string) => `
    import { workflow } from "perdure";
    export default workflow({
      name: "ship",
      run: async (_, ctx) => [await ctx.step("charge", () => "${label}"), await ctx.step("label", () => ${label})],
    });`;
  const module = world.module(source("missing"));
  const { stderr } = await world.perdure("run", "{}", "--session", "s", "--agent", module).exits(1);
  expect(stderr).toContain("perdure retry s");
  writeFileSync(module, source("new Set([1n])"));
  expect((await world.perdure("retry", "s", "--json").exits(0)).json.output).toEqual(["missing", ["1"]]);
  expect((await world.perdure("retry", "s").exits(2)).stderr).toContain("its last turn did not fail");
});

test("a workflow whose input is refused is offered a new run, and no retry", async ({ world }) => {
  const module = world.module(`
    import { workflow } from "perdure";
    export default workflow({ name: "ship", input: { type: "object", required: ["to"] }, run: ({ to }) => to });`);
  const { stderr } = await world.perdure("run", "{}", "--session", "s", "--agent", module).exits(1);
  expect(stderr).not.toContain("perdure retry");
  expect(stderr).toContain("perdure run 'your JSON input' --session s");
  expect((await world.perdure("run", '{"to":"Oslo"}', "--session", "s").exits(0)).stdout).toBe("Oslo\n");
});
