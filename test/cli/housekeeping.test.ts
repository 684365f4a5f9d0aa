import { statSync } from "node:fs";
import { expect } from "vitest";
import { open, workflow } from "../../src/index.ts";
import { call, say, steps } from "../support/model-server.ts";
import { agentWith, test } from "./fixtures.ts";

test("a stranger's export loads no module and reaches no URL until they are given again", async ({
  world,
  server,
  run,
}) => {
  server.script = steps(call("act"));
  const agent = agentWith(world, 'approval: true, run: () => mark("ran")');
  await run("Go.", ...agent).exits(3);
  const { stdout } = await world.perdure("export", "s").exits(0);
  world.env.PERDURE_HOME = world.path("../elsewhere");
  await world.perdure("import", world.write("torn", stdout.slice(0, -40)), "--session", "copy").exits(2);
  await world
    .perdure("import", world.write("whole", `\uFEFF${stdout.replaceAll("\n", "\r\n")}`), "--session", "copy")
    .exits(0);
  expect((await world.perdure("resume", "copy").exits(2)).stderr).toContain("--agent");
  expect((await world.perdure("resume", "copy", ...agent).exits(2)).stderr).toContain("--base-url");
  expect(server.requests).toHaveLength(1);
  await world.perdure("approve", "copy", ...agent, "--base-url", server.url).exits(0);
  expect(world.read("effects")).toBe("ran\n");
});

test("a fork at a step remembers the flags, and can be compacted", async ({ world, server, run }) => {
  server.script = steps(say("One."), say("Two."));
  await run("Shared.").exits(0);
  await run("Later.").exits(0);
  await world.perdure("fork", "s", "copy", "--step", "1").exits(0);
  await world.perdure("run", "Apart.", "--session", "copy").exits(0);
  expect(server.requests[2]?.prompt).toMatch(/Shared.*Apart/s);
  expect(server.requests[2]?.prompt).not.toContain("Later.");
  expect((await world.perdure("context", "copy", "--json").exits(0)).json).toEqual(server.requests[2]?.body);
  expect((await world.perdure("compact", "copy").exits(0)).stdout).toBe("");
  expect(server.requests[3]?.purpose).toBe("compaction");
});

test("a session can be renamed, archived, and deleted with its space", async ({ world, server, run }) => {
  server.script = steps(say("Much. ".repeat(200_000)));
  await run().exits(0);
  await world.perdure("rename", "s", "no/slash").exits(2);
  await world.perdure("rename", "s", "日本語").exits(0);
  await world.perdure("archive", "日本語").exits(0);
  expect((await world.perdure("sessions", "--json").exits(0)).json).toEqual([]);
  expect((await world.perdure("sessions", "--archived").exits(0)).stdout).toMatch(/日本語 +idle/);
  const size = () => statSync(world.path("../home/.perdure/store.db")).size;
  const before = size();
  await world.perdure("delete", "日本語").exits(0);
  expect(size()).toBeLessThan(before - 1_000_000);
  await world.perdure("status", "日本語").exits(2);
});

test("the session that keeps a schedule cannot be renamed, since the schedule is found by that name", async ({
  world,
}) => {
  const store = world.path("../store.db");
  const runtime = await open({ store });
  await runtime.session(workflow({ name: "job", run: () => "done" }), "s").schedule("daily", {}, { after: "1d" });
  await runtime.close();
  const { stderr } = await world.perdure("rename", "schedule-daily", "other", "--store", store).exits(2);
  expect(stderr).toContain("keeps a schedule");
});
