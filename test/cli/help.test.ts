import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { PROJECT, test } from "../support/world.ts";

const commandsIn = (help: string) => [...help.matchAll(/^ {2}([a-z-]+) {2,}[A-Z]/gm)].map(([, name]) => name);
const widthOf = (help: string) => Math.max(...help.split("\n").map((line) => line.length));

test("--help fits in 40 lines of 80 columns, with the daily commands and the way to the rest", async ({ world }) => {
  const { stdout } = await world.perdure("--help").exits(0);
  expect(stdout.split("\n").length).toBeLessThanOrEqual(40);
  expect(widthOf(stdout)).toBeLessThanOrEqual(80);
  expect(commandsIn(stdout)).toHaveLength(12);
  expect(stdout).toContain("perdure help --all");
  expect((await world.perdure("help").exits(0)).stdout).toBe(stdout);
});

test("help --all lists every command under a heading", async ({ world }) => {
  const { stdout } = await world.perdure("help", "--all").exits(0);
  const commands = readdirSync(join(PROJECT, "src/cli/commands")).map((file) => file.replace(/\.ts$/, ""));
  expect(commandsIn(stdout).sort()).toEqual(commands.sort());
  expect(stdout).not.toContain("More:");
  expect(widthOf(stdout)).toBeLessThanOrEqual(80);
});

test("help shows one command or subcommand, and names a mistyped one", async ({ world }) => {
  expect((await world.perdure("help", "mcp", "add").exits(0)).stdout).toContain("Usage: perdure mcp add");
  expect((await world.perdure("help", "resum").exits(2)).stderr).toContain("Did you mean resume?");
});
