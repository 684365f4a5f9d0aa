import { expect } from "vitest";
import { call, say, steps } from "../../support/model-server.ts";
import { READY, test, WAITING } from "./fixtures.ts";

test("Ctrl+B moves a command to the background, and its end starts a turn", async ({ world, server, chat }) => {
  server.script = steps(call("bash", { command: WAITING }), say("I will wait."), say("It is over."));
  const terminal = await chat();
  await terminal.shows(READY);
  await terminal.enter("Run it");
  await terminal.shows("wait2");
  await terminal.press("C-b");
  await terminal.shows("I will wait.");
  world.write("go", "");
  await terminal.shows(/Job 1 [\s\S]*code\s+0[\s\S]*It is over/);
  expect(JSON.stringify(server.requests[2]?.messages)).toContain("ended with exit code 0");
  expect(world.read("marks")).toBe("went\n");
});
