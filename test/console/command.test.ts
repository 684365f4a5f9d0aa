import { chmodSync, existsSync, readFileSync, statSync } from "node:fs";
import { delimiter } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { test, until } from "../support/world.ts";
import { serving } from "./browser.ts";

test("perdure console needs no model, and keeps its token out of the browser's arguments", async ({ world }) => {
  for (const opener of ["xdg-open", "open"]) {
    chmodSync(world.write(`../bin/${opener}`, '#!/bin/sh\necho "$1" > opened\n'), 0o755);
  }
  world.env.PATH = world.path("../bin") + delimiter + world.env.PATH;
  const { link, process } = await serving(world, "console");
  const file = fileURLToPath(await until(() => world.exists("opened") && world.read("opened").trim()));
  expect(readFileSync(file, "utf8")).toContain(link);
  expect(statSync(file).mode & 0o777).toBe(0o600);
  process.child.kill("SIGTERM");
  await process.exits(0);
  expect(existsSync(file)).toBe(false);
});
