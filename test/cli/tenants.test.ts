import { expect } from "vitest";
import { Launcher } from "../../src/host/launcher.ts";
import { served } from "../server/served.ts";
import { call, say, steps } from "../support/model-server.ts";
import type { World } from "../support/world.ts";
import { agentWith, test } from "./fixtures.ts";

/** A server that runs nothing, on the command's store, and the sessions that it creates for the agent with `act`. */
function servedWithoutRunning(world: World, baseUrl: string) {
  const [, agent] = agentWith(world, 'run: () => mark("ran")');
  const store = world.path("../home/.perdure/store.db");
  const source = new Launcher({ store, defaults: { agent, model: "compatible/mock", baseUrl } });
  return served(world, { store, source, workspace: world.workspace, concurrency: 0 });
}

test("restore --tenant uses that tenant's workspace, not that of the operator's session of the same name", async ({
  world,
  server,
  run,
}) => {
  world.shell("mkdir ../gone");
  await run("Go.", "--cwd", "../gone").exits(0);
  world.shell("rm -r ../gone");
  world.write("../acme/notes", "old");
  server.script = steps(call("edit", { path: "notes", old_string: "old", new_string: "new" }), say("Done."));
  await run("Edit.", "--tenant", "acme", "--cwd", "../acme").exits(0);
  expect(world.read("../acme/notes")).toBe("new");
  await world.perdure("restore", "s", "notes", "--tenant", "acme").exits(0);
  expect(world.read("../acme/notes")).toBe("old");
});

test("a command that resumes a token's session, or its fork, keeps to the token's tools", async ({ world, server }) => {
  server.script = steps(call("act"), say("Done."), call("act"), say("Done."));
  const { as } = await servedWithoutRunning(world, server.url);
  await (await as({ tools: ["read"] })).session("s").send("Act.");
  await world.perdure("resume", "s").exits(0);
  await world.perdure("fork", "s", "copy").exits(0);
  await world.perdure("run", "Again.", "--session", "copy").exits(0);
  expect(server.requests.at(-1)?.prompt.match(/no right to act/g)).toHaveLength(2);
  expect(world.exists("effects")).toBe(false);
});

test("schedule run keeps to a tenant's quota", async ({ world, server }) => {
  const { as, send } = await servedWithoutRunning(world, server.url);
  await (await as({ tenant: "acme" })).session("s").send("Act.");
  await send("PUT", "/v1/quotas/acme", { tokensPerDay: 1 });
  expect((await world.perdure("schedule", "run", "--once").exits(0)).stdout).toMatch(/s +limit/);
  expect(server.requests).toEqual([]);
});

test("schedule run keeps to a tenant's concurrency", async ({ world, server }) => {
  server.script = steps(call("act"), say("Done."));
  const { as, send } = await servedWithoutRunning(world, server.url);
  const acme = await as({ tenant: "acme" });
  for (const name of ["one", "two"]) await acme.session(name).send("Act.");
  await send("PUT", "/v1/quotas/acme", { concurrency: 1 });
  await world.perdure("schedule", "run", "--once").exits(0);
  expect(server.requests.map(({ step }) => step)).toEqual([0, 1, 0, 1]);
});
