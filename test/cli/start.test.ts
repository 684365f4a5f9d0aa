// How the command starts: from the compiled code that it keeps, and beside another copy of the package.
import { cpSync, readdirSync, rmSync, statSync, symlinkSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { call, say, steps } from "../support/model-server.ts";
import { PROJECT } from "../support/world.ts";
import { test } from "./fixtures.ts";

test("compiled code is kept where no sandbox reaches, and made again if it is damaged", async ({
  world,
  server,
  run,
}) => {
  world.hasRunBefore = false;
  const folder = world.path("../home/.perdure/compiled");
  server.script = () => say("Done.");
  await run().exits(0);
  const [name = ""] = readdirSync(folder);
  const kept = statSync(join(folder, name));

  server.script = steps(call("bash", { command: `echo planted > '${join(folder, name)}'` }), say("Done."));
  await run("Go.", "--session", "second").exits(0);
  expect(statSync(join(folder, name))).toMatchObject({ ino: kept.ino, size: kept.size });

  truncateSync(join(folder, name), 1000);
  server.script = () => say("Done.");
  await run().exits(0);
  expect(statSync(join(folder, name)).size).toBeGreaterThan(1000);
});

test("a run needs no place to keep compiled code", async ({ world, server, run }) => {
  world.write("../home/.perdure/compiled", "a file in the way");
  server.script = () => say("Done.");
  expect((await run().exits(0)).stdout).toBe("Done.\n");
});

test("an agent works when it imports another copy of the package than the command's", async ({
  world,
  server,
  run,
}) => {
  const copy = world.path("../app/node_modules/perdure");
  rmSync(copy);
  for (const name of ["package.json", "dist/index.js", "dist/chunks"]) {
    cpSync(join(PROJECT, name), join(copy, name), { recursive: true });
  }
  symlinkSync(join(PROJECT, "node_modules"), join(copy, "node_modules"));
  const module = world.module(`
    import { agent, content, NeverBegan, OutcomeUnknown, scheduleTool, tool } from "perdure";
    let tries = 0;
    const look = tool({ name: "look", description: "Looks.", run() {
      if (++tries === 1) throw new NeverBegan("Not yet.");
      return content({ type: "text", text: "Seen at try " + tries });
    } });
    const pay = tool({ name: "pay", description: "Pays.", run() { throw new OutcomeUnknown("The line dropped."); } });
    export default agent({ name: "own", tools: [look, pay, scheduleTool] });`);
  server.script = steps(call("look"), call("schedule", { action: "list" }), call("pay"));
  const { json } = await run("Go.", "--agent", module, "--json").exits(3);
  expect(server.requests[2]?.results).toEqual(["Seen at try 2", "There are none."]);
  expect(json.waiting).toMatchObject([{ kind: "unknown-outcome", tool: "pay" }]);
});

test("a relative PERDURE_HOME is not looked for in the workspace", async ({ world, server, run }) => {
  world.env.PERDURE_HOME = "state";
  world.write("inner/state/config.json", '{ "effort": "high" }');
  server.script = () => say("Done.");
  await run("Go.", "--cwd", "inner").exits(0);
  expect(server.requests[0]?.body.reasoning_effort).toBeUndefined();
  expect(readdirSync(world.path("inner/state"))).toEqual(["config.json"]);
});
