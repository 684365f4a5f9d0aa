import { expect } from "vitest";
import { call, say, steps } from "../support/model-server.ts";
import { test } from "./fixtures.ts";

test("restore --tenant writes in that tenant's workspace, though the operator has a session of the same name", async ({
  world,
  server,
  run,
}) => {
  await run().exits(0);
  world.write("notes", "the operator's");
  world.write("../acme/notes", "old");
  server.script = steps(call("edit", { path: "notes", old_string: "old", new_string: "new" }), say("Done."));
  await run("Edit.", "--tenant", "acme", "--cwd", "../acme").exits(0);
  expect(world.read("../acme/notes")).toBe("new");
  await world.perdure("restore", "s", "notes", "--tenant", "acme").exits(0);
  expect([world.read("notes"), world.read("../acme/notes")]).toEqual(["the operator's", "old"]);
});
