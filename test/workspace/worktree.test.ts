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

test("a worktree is ready to work in, with an environment of its own", async ({ world }) => {
  world.shell(`git init -q ../lib; echo c > ../lib/lib.c; git -C ../lib add .; git -C ../lib commit -qm Lib
    git init -q .; printf '%s\\n' node_modules '.env*' .venv dist > .gitignore
    git -c protocol.file.allow=always submodule -q add ../lib vendor/lib; git add .; git commit -qm Start
    mkdir -p node_modules/a dist .venv/bin .venv/lib/python3/site-packages; touch .venv/pyvenv.cfg dist/a .env.secret
    echo a > node_modules/a/index.js; echo A=1 > .env; echo "$PWD/src" > .venv/lib/python3/site-packages/app.pth`);
  const { workspace } = await worktreeFor(world.workspace, "fix", (path) => path.endsWith(".secret"));
  const files = ["vendor/lib/lib.c", "node_modules/a/index.js", ".env", ".venv/lib/python3/site-packages/app.pth"];
  expect(files.map((name) => world.read(`${workspace}/${name}`))).toEqual([
    "c\n",
    "a\n",
    "A=1\n",
    `${workspace}/src\n`,
  ]);
  expect(["dist", ".env.secret"].filter((name) => world.exists(`${workspace}/${name}`))).toEqual([]);
  expect(world.shell(`git status --porcelain; git -C '${workspace}' status --porcelain`)).toBe("");
});
