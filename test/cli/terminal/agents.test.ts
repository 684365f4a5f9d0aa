import { chmodSync } from "node:fs";
import { expect } from "vitest";
import { call, say, steps } from "../../support/model-server.ts";
import { READY, test, WAITING } from "./fixtures.ts";

test("the list starts a task, tells of its need once, answers it, and attaches and comes back", async ({
  world,
  server,
  perdure,
}) => {
  world.write("../bin/notify-send", `#!/bin/sh\necho "$*" >> ${world.path("../told")}\n`);
  chmodSync(world.path("../bin/notify-send"), 0o755);
  world.env.PATH = `${world.path("../bin")}:${world.env.PATH}`;
  server.script = steps(call("bash", { command: `echo ${"long ".repeat(20)}> made` }), say("All made."));
  const flags = ["-m", "compatible/mock", "--base-url", server.url, "--ask", "always"];
  const list = await perdure(["agents", ...flags], { columns: 40, rows: 30 });
  await list.shows("No sessions yet");
  await list.press("n");
  await list.shows("New task in");
  await list.enter("Make it");
  await list.shows("1 needs you");

  await list.press("a");
  await list.shows(/Allow bash\?[\s\S]*> m\s+┆ ade[\s\S]*esc decide/);
  await list.press("Escape");
  await list.shows("q\u00a0quit");
  await list.press("Space");
  await list.shows("❯ Make it");
  await list.press("a");
  await list.shows("Yes, once");
  await list.press("y");
  await list.shows(/idle[\s\S]*• All made/);
  expect(world.read("made")).toContain("long");
  await expect.poll(() => world.read("../told")).toContain("\n");
  expect(world.read("../told").trim().split("\n")).toEqual([expect.stringMatching(/Perdure: .* Allow bash echo/)]);

  await list.press("Enter");
  await list.shows(READY);
  await list.press("C-d");
  await list.shows("Agents");
  await list.press("q");
  await list.shows("[exit 0, restored]");
});

test("a key reaches the selected session though another has come before it, and a pipe gets the list once", async ({
  world,
  server,
  perdure,
}) => {
  server.script = steps(call("bash", { command: WAITING }), say("Done."));
  const start = (name, ask) =>
    world
      .perdure("run", "Go", "-b", "-s", name, "-m", "compatible/mock", "--base-url", server.url, "--ask", ask)
      .exits(0);
  await start("busy", "never");
  const list = await perdure(["agents"]);
  await list.shows(/❯ ● busy.*running.*\n +bash echo wait/);
  await start("needy", "always");
  await list.shows(/\? needy[\s\S]*❯ ● busy/);
  expect((await world.perdure("agents").exits(0)).stdout).toMatch(/needy +needs you .*\nbusy +running /);
  await list.press("Home");
  await list.shows("❯ ? needy");
  await list.press("End", "x");
  await list.shows("Stop busy?");
  await list.press("y");
  await list.shows(/busy.*idle/);
  const { json } = await world.perdure("agents", "--json").exits(0);
  expect(json).toMatchObject([
    { session: "needy", state: "waiting", lastAction: expect.stringContaining("bash echo wait") },
    { session: "busy", state: "idle" },
  ]);
});
