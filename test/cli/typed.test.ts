import { expect } from "vitest";
import { COMMAND } from "../support/world.ts";
import { test } from "./fixtures.ts";

test("a typed @path is read under read's rules, and a piped one is only text", async ({ world, server }) => {
  for (const name of ["a b.txt", "key.pem", "piped.txt"]) world.write(name, `skipped\nwithin ${name}\n`);
  world.write(".agents/commands/sum.md", "Sum up $ARGUMENTS, not @piped.txt");
  world.settings({ permissions: { deny: ["read(*.pem)"] } });
  const flags = ["--model", "compatible/mock", "--base-url", server.url];
  const command = [process.execPath, COMMAND, "run", "/sum @a\\ b.txt#2, @key.pem and @team", ...flags];
  // The command takes only what a socket holds already, so a shell waits for a first line before it starts it.
  const running = world.start("sh", "-c", 'read -r _; exec "$@"', "sh", ...command);
  running.child.stdin.end("\njammed, see @piped.txt");
  await running.exits(0);
  expect(server.requests).toHaveLength(1);
  expect(server.requests[0]?.prompt).toMatch(/within a b\.txt.*Sum up @a.*jammed/s);
  expect(server.requests[0]?.prompt).not.toMatch(/skipped|within (key|piped)/);
});

test("a file outside the workspace is attached once that is approved", async ({ world, server, run }) => {
  await run(`Explain @${world.write("../home/crash.log", "valve jammed")}`).exits(3);
  expect(server.requests).toEqual([]);
  await world.perdure("approve", "s").exits(0);
  expect(server.requests[0]?.prompt).toMatch(/valve jammed.*Explain/s);
});
