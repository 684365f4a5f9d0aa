import { readdirSync } from "node:fs";
import { expect } from "vitest";
import { test } from "../cli/fixtures.ts";
import { call, steps } from "../support/model-server.ts";

test("a program's store in the workspace is out of the reach of commands and of snapshots", async ({ world }) => {
  const program = world.module(`
    import { open } from "perdure";
    import { codingAgent, diff } from "perdure/coding";
    import { scriptedModel } from "perdure/testing";
    const command = "cat agents.db* agents.db-owners/* 2>/dev/null | wc -c > seen; rm -rf agents.db*";
    const model = scriptedModel(({ step }) => (step ? { text: "Done." } : { calls: [{ name: "bash", input: { command } }] }));
    const agent = codingAgent({ model });
    const runtime = await open({ store: "agents.db", agents: [agent] });
    const session = runtime.session(agent, "test");
    await session.run("Go.");
    console.log(String((await diff(session)).patch));
    await runtime.close();`);
  const { stdout } = await world.start(process.execPath, program).exits(0);
  expect([world.read("seen"), world.exists("agents.db"), world.exists("agents.db-owners")]).toEqual([
    "0\n",
    true,
    true,
  ]);
  expect(stdout).toContain("seen");
  expect(stdout).not.toContain("agents.db");
});

test("a deleted or erased session takes its receipts along, and leaves a fork's", async ({ world, server, run }) => {
  const receipts = () => readdirSync(world.path("../home/.perdure/sandboxes"));
  server.script = steps(
    call("bash", { command: "echo one" }),
    { text: "Done." },
    call("bash", { command: "echo two" }),
  );
  await run().exits(0);
  const [original] = receipts();
  await world.perdure("fork", "s", "copy").exits(0);
  await world.perdure("run", "Again.", "--session", "copy").exits(0);
  const forked = receipts().filter((folder) => folder !== original);
  expect(forked).toHaveLength(1);
  expect((await world.perdure("delete", "s").exits(6)).stderr).toMatch(/Kept: The fork copy/);
  expect(receipts()).toEqual(forked);
  await world.perdure("erase", "copy", "--all").exits(0);
  expect(receipts()).toEqual([]);
});
