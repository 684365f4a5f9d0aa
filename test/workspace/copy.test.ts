import { execSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { WorkspaceCopy } from "../../src/workspace/copy.ts";
import { Snapshots } from "../../src/workspace/snapshots.ts";
import { Transactions } from "../../src/workspace/transaction.ts";
import { asOrdinaryUser } from "../support/ordinary-user.ts";
import { test } from "../support/world.ts";

test("an ignored file that cannot be read is left out of a copy, and of a worktree", () => {
  const root = mkdtempSync(join(tmpdir(), "perdure-copy-"));
  onTestFinished(() => rmSync(root, { recursive: true, force: true }));
  const files = "echo '.env*' > .gitignore; echo a > .env.locked; echo b > .env; chmod 0 .env.locked";
  const commit = "git init -q && git add . && git -c user.name=Test -c user.email=test@example.com commit -qm First";
  execSync(`mkdir work; cd work; ${files}; ${commit}`, { cwd: root });
  const program = `
    import { readdirSync } from "node:fs";
    import { WorkspaceCopy } from "./src/workspace/copy.ts";
    import { Snapshots } from "./src/workspace/snapshots.ts";
    import { worktreeFor } from "./src/workspace/worktree.ts";
    const snapshots = new Snapshots({ workspace: "work", home: "own" });
    const copy = new WorkspaceCopy(snapshots, process.cwd() + "/copy");
    await copy.fill(await snapshots.take());
    for (const folder of [copy.work, (await worktreeFor("work", "w")).workspace]) console.log(...readdirSync(folder));`;
  expect(asOrdinaryUser(program, root)).toBe(".env .git .gitignore\n".repeat(2));
});

test("a merge of many files holds only a few in memory at a time", async ({ world }) => {
  const snapshots = new Snapshots({ workspace: world.workspace, home: world.path("../own") });
  const empty = await snapshots.take();
  world.shell("for n in $(seq 100); do echo $n > $n; done");
  const changes = await snapshots.changes(await snapshots.take(), empty);
  const { store } = snapshots.context;
  const putLoose = store.putLoose.bind(store);
  let [open, most] = [0, 0];
  vi.spyOn(store, "putLoose").mockImplementation((...given) => {
    most = Math.max(most, ++open);
    return putLoose(...given).finally(() => open--);
  });
  expect(await new Transactions(snapshots, world.path("../merging")).commit("k", changes, async () => {})).toEqual([]);
  expect(world.shell("ls")).toBe("");
  expect(most).toBeLessThan(50);
});

test("a copied file that is no longer ignored counts as a change only if it was edited", async ({ world }) => {
  world.shell("git init -q; echo '*.local' > .gitignore; echo mine | tee left.local edited.local");
  const snapshots = new Snapshots({ workspace: world.workspace, home: world.path("../own") });
  const copy = new WorkspaceCopy(snapshots, world.path("../copy"));
  const base = await snapshots.take();
  await copy.fill(base);
  world.shell("cd ../copy/work; : > .gitignore; echo more >> edited.local");
  const end = await copy.collect(base);
  expect((await snapshots.changes(base, end)).map(({ path }) => path)).toEqual([".gitignore", "edited.local"]);
  await copy.reset(end);
  expect(world.read("../copy/work/left.local")).toBe("mine\n");
});
