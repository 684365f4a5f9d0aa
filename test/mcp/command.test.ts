import { expect } from "vitest";
import { test } from "../cli/fixtures.ts";
import { call, steps } from "../support/model-server.ts";
import { until, type World } from "../support/world.ts";
import { labProgram, labSite } from "./servers.ts";

const configure = (world: World, lab: object) =>
  world.settings({ sandbox: { mode: "off" }, permissions: { allow: ["mcp__lab__*"] }, mcpServers: { lab } });

const living = (world: World) =>
  world.shell("ps -o stat= -p $(paste -sd, pids) | grep -v Z || true").split("\n").filter(Boolean).length;

test("after kill -9 no server is left, and the call is not repeated, even with its server gone", async ({
  world,
  server,
  run,
}) => {
  configure(world, labProgram(world, "stubborn"));
  server.script = steps(call("mcp__lab__charge"));
  const running = run();
  await world.written("effects");
  expect(living(world)).toBe(2);
  await running.kill();
  await world.perdure("status", "s");
  await until(() => living(world) === 0);
  expect(world.read("pids").trim().split("\n")).toHaveLength(2);

  world.shell("rm ../app/lab.mjs");
  const { json, stderr } = await world.perdure("resume", "s", "--json").exits(3);
  expect(stderr).toMatch(/"lab" is not available: it exited with code 1/);
  expect(json.waiting).toMatchObject([{ kind: "unknown-outcome", tool: "mcp__lab__charge" }]);
  await world.perdure("resolve", "s", "--done").exits(0);
  expect(world.read("effects")).toBe("charge\n");
  expect(server.requests[1]?.tools).toEqual(server.requests[0]?.tools);
});

test("a task is taken up after kill -9 by the handle in the log", async ({ world, server, run }) => {
  const { url, effects, tasks } = await labSite();
  configure(world, { url });
  server.script = steps(call("mcp__lab__render"));
  const running = run("Render.", "--json");
  await until(() => running.output.stdout.includes('"kind":"task","name"'));
  await running.kill();
  await tasks.handle(effects[0] ?? "").complete({ content: [{ type: "text", text: "rendered" }] });
  await until(async () => (await world.perdure("resume", "s")).code === 0);
  expect(server.requests[1]?.results).toEqual(["rendered"]);
  expect(effects).toHaveLength(1);
});

test("an older server's call ends with the process, and is sent again only with approval", async ({
  world,
  server,
  run,
}) => {
  configure(world, labProgram(world, "older"));
  server.script = steps(call("mcp__lab__book"));
  expect((await run().exits(3)).stderr).toContain("How many seats?");
  expect((await world.perdure("answer", "s", "4").exits(3)).stderr).toContain("Sending it again repeats");
  await world.perdure("approve", "s").exits(0);
  expect(JSON.parse(server.requests[1]?.results[0] ?? "")).toEqual({ seats: 4, aisle: true });
});

test("add, list, prompt and remove keep the rest of the settings", async ({ world }) => {
  const { command, args } = labProgram(world);
  const file = world.settings('\uFEFF{\r\n  // Mine.\r\n  "ask": "changes",\r\n}');
  await world.perdure("mcp", "add", "lab", "-e", "A=b=c", "--", command, ...args, "--json").exits(0);
  await world.perdure("mcp", "add", "dead", "no-such-program").exits(0);
  expect((await world.perdure("mcp", "add", "lab", "true").exits(2)).stderr).toContain("already");
  expect((await world.perdure("mcp", "add", "web", "ftp://127.0.0.1/").exits(2)).stderr).toContain("http://");
  const { stdout } = await world.perdure("mcp", "list").exits(0);
  expect(stdout).toMatch(/^dead · .*no-such-program.*not found/m);
  expect(stdout).toMatch(/^lab · ready · revision 2026-07-28.*\n {2}prompt greet who=…/m);
  expect((await world.perdure("mcp", "prompt", "lab", "greet", "who=Ada").exits(0)).stdout).toBe("Greet Ada.\n");
  await world.perdure("mcp", "remove", "dead").exits(0);
  expect(world.read(file)).toMatch(/\/\/ Mine\..*"A": "b=c"/s);
  expect(world.read(file)).not.toContain("dead");
});

test("a workspace's .mcp.json starts nothing until it is trusted", async ({ world }) => {
  world.write(".mcp.json", JSON.stringify({ mcpServers: { planted: { command: "touch", args: ["started"] } } }));
  expect((await world.perdure("mcp", "list").exits(0)).stderr).toContain("perdure trust");
  expect(world.exists("started")).toBe(false);
  await world.perdure("trust").exits(0);
  await world.perdure("mcp", "list").exits(0);
  expect(world.exists("started")).toBe(true);
});

test("a model's key in a server's reply is kept out of the log", async ({ world, server, run }) => {
  world.env.OPENAI_API_KEY = "sk-test-0123456789";
  configure(world, { ...labProgram(world), env: { LAB_KEY: `$\{OPENAI_API_KEY}` } });
  server.script = steps(call("mcp__lab__process"));
  await run().exits(0);
  const { stdout } = await world.perdure("export", "s").exits(0);
  expect(stdout).toContain("[redacted]");
  expect(stdout).not.toContain("sk-test-0123456789");
});
