import { rmSync } from "node:fs";
import { expect } from "vitest";
import { lacks } from "../../support/programs.ts";
import { test } from "../../support/world.ts";
import { codingSession } from "./session.ts";

test("instructions come whole, from the most general on, and start no sandbox", async ({ world }) => {
  world.shell("git init -q");
  world.write("../AGENTS.md", "Above the repository.");
  world.write("../home/AGENTS.md", "The user's.");
  world.write("AGENTS.md", `\uFEFFThe top.\r\n${"A long line.\r\n".repeat(5000)}The end.`);
  world.write("CLAUDE.md", "Outranked.");
  world.write("app/claude.md", "The app's.");
  const { notes } = await (await codingSession(world, { workspace: world.path("app") })).turn();
  expect(notes).toMatch(/The user's\..*\nThe top\.\n.*The end\..*The app's\./s);
  expect(notes).not.toMatch(/Above the repository|Outranked|\r/);
  expect(world.exists("../home/.perdure/sandboxes")).toBe(false);
});

test("the model is told once, then of each edit, after a compaction, and of a removal", async ({ world }) => {
  const file = world.write("AGENTS.md", "Use tabs.");
  const { turn, session } = await codingSession(world);
  expect((await turn()).notes).toContain("Use tabs.");
  expect((await turn()).notes).toBe("");
  world.write(file, "Use spaces.");
  expect((await turn()).notes).toContain("Use spaces.");
  await session.compact();
  expect((await turn()).notes).toContain("Use spaces.");
  rmSync(file);
  expect((await turn()).notes).toContain("no longer applies");
  expect((await turn()).notes).toBe("");
});

test.skipIf(lacks("bwrap"))("a subfolder's instructions come when a call enters it", async ({ world }) => {
  for (const folder of ["api", "api/v1", "web app", "node_modules/x"])
    world.write(`${folder}/AGENTS.md`, `For ${folder}.`);
  const { turn } = await codingSession(world);
  expect((await turn(["bash", { command: "ls . node_modules/x" }])).notes).not.toMatch(/For (api|web|node_modules)/);
  expect((await turn(["write", { path: "api/v1/new/file", content: "" }])).notes).toMatch(/For api\..*For api\/v1\./s);
  expect((await turn(["bash", { command: "cd 'web app'&&ls" }])).notes).toContain("For web app.");
});

test.for([
  ["ln -s ../home/private.md AGENTS.md", "out of the repository"],
  ["ln -s .env AGENTS.md", "not a Markdown file"],
  ["ln -s secret/plans.md AGENTS.md", "a rule denies"],
  ["ln -s AGENTS.md AGENTS.md", "leads nowhere"],
  ["mkfifo AGENTS.md", "not a plain file"],
  ["printf '\\377\\376a\\0' > AGENTS.md", "not UTF-8"],
  ["printf 'caf\\351' > AGENTS.md", "not UTF-8"],
  ["head -c 2000000 /dev/zero > AGENTS.md", "larger than 1 MB"],
] as const)("after `%s`, the file is skipped and named", async ([command, cause], { world }) => {
  for (const name of ["../home/private.md", ".env", "secret/plans.md"]) world.write(name, "canary");
  world.write("docs/guide.md", "A linked guide.");
  world.shell(`ln -s docs/guide.md CLAUDE.md && ${command}`);
  const { turn } = await codingSession(world, { permissions: { deny: ["read(secret/**)"] } });
  const { notes, notices } = await turn();
  expect(notes).not.toContain("canary");
  expect(notes).toContain("A linked guide.");
  expect(notices).toContain(cause);
  expect((await turn()).notices).toBe("");
});
