import { cpSync, mkdirSync } from "node:fs";
import { expect } from "vitest";
import { RepositorySnapshots } from "../../src/workspace/repositories.ts";
import { Snapshots } from "../../src/workspace/snapshots.ts";
import { test, type World } from "../support/world.ts";

/** Saves the workspace, and restores it over the folder `there`. */
async function move(world: World, there: string) {
  mkdirSync(there, { recursive: true });
  const [from, to] = [world.workspace, there].map((workspace) => new Snapshots({ workspace, home: world.home }));
  if (!from || !to) throw new Error("There are two.");
  const snapshot = await from.take();
  const repositories = (await new RepositorySnapshots(from.context).take(snapshot)) ?? "";
  const pack = await from.packObjects(snapshot, await from.context.store.objects());
  const before = await to.take();
  await to.restore(await to.unpack(pack));
  await new RepositorySnapshots(to.context).restore(repositories, [before, snapshot]);
}

test("branches, the stash and a merge under way move, over a template that has gone its own way", async ({ world }) => {
  world.shell("git init -q; echo 0 > a; git add a; git commit -qm first");
  cpSync(world.workspace, world.path("../there"), { recursive: true });
  world.shell("cd ../there; git branch stray; git commit -qm later --allow-empty; mkdir .git/rebase-merge");
  world.shell(`git checkout -qb side; echo 1 > a; git commit -qam side; git checkout -q main; echo s > a; git stash -q
    echo 2 > a; git commit -qam main; git gc -q; git merge side; touch .git/index.lock; echo ./ > .git/commondir`);
  await move(world, world.path("../there"));
  const state = "git status; git log --all --format='%H %D'; git stash list; git reflog; git fsck 2>&1";
  world.shell("rm .git/index.lock .git/commondir");
  expect(world.shell(`cd ../there; ${state}`)).toBe(world.shell(state));
  expect(world.shell(state)).toContain("both modified");
  expect([world.exists("../there/.git/index.lock"), world.exists("../there/.git/commondir")]).toEqual([false, false]);
});

test("a link in place of a .git, or inside one, is moved as a link", async ({ world }) => {
  world.write("../outside/secret", "not the agent's");
  world.shell(
    "git init -q; mkdir b; touch b/file; ln -s ../../outside b/.git; ln -s ../../outside .git/out; mkfifo .git/pipe",
  );
  await move(world, world.path("../far/there"));
  expect(world.shell("cd ../far/there; readlink b/.git .git/out; find .. -name secret")).toBe(
    "../../outside\n".repeat(2),
  );
});
