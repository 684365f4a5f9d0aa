import { expect } from "vitest";
import { worktreeFor } from "../../src/workspace/worktree.ts";
import { test } from "../support/world.ts";

test("each name gets one worktree, and none of the repository's programs run", async ({ world }) => {
  world.shell(
    "git init -q .; mkdir app; echo a > app/a; echo '* filter=x=y' > .gitattributes; git add .; git commit -qm Start",
  );
  const trap = world.write("../trap", `#!/bin/sh\ntouch '${world.root}/sprung'\ncat\n`);
  world.shell(`chmod +x ${trap}; git config filter.x=y.smudge ${trap}; git config core.fsmonitor ${trap}
    git config filter.x=y.required true
    for hook in post-checkout reference-transaction post-index-change; do cp ${trap} .git/hooks/$hook; done`);
  const first = await worktreeFor(world.path("app"), "修复");
  expect(first).toEqual({ workspace: `${world.workspace}.worktrees/修复/app`, branch: "perdure/修复" });
  world.write(`${first.workspace}/a`, "mine");
  expect(await worktreeFor(world.path("app"), "修复")).toEqual(first);
  const second = await worktreeFor(world.path("app"), "other");
  expect([first, second].map(({ workspace }) => world.read(`${workspace}/a`))).toEqual(["mine", "a\n"]);
  expect(world.exists("../sprung")).toBe(false);
});

test("no repository, no commit and a bad name are each explained", async ({ world }) => {
  await expect(worktreeFor(world.workspace, "a")).rejects.toThrow(/not in a git repository/);
  world.shell("git init -q .");
  await expect(worktreeFor(world.workspace, "a")).rejects.toThrow(/no commit yet/);
  await expect(worktreeFor(world.workspace, "../a")).rejects.toThrow(/only letters/);
});
