import { execSync } from "node:child_process";
import { expect, onTestFinished, vi } from "vitest";
import { codingAgent } from "../../src/coding/index.ts";
import { skippedChecks } from "../../src/coding/tools/git-checks.ts";
import { textOf } from "../../src/core/content.ts";
import { open } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { test, type World } from "../support/world.ts";
import { bash, project } from "./project.ts";

/** A user who signs every commit, and has a hook of their own. */
function setUpGit(world: World): void {
  vi.stubEnv("HOME", world.home);
  vi.stubEnv("GIT_CONFIG_GLOBAL", `${world.home}/own-git`);
  onTestFinished(() => void vi.unstubAllEnvs());
  world.write("../home/hooks/commit-msg", '#!/bin/sh\necho Personal hook >> "$1"\n');
  world.write(
    "../home/own-git",
    `[user]\nname = Personal Name\nemail = personal@example.com\nsigningkey = ~/personal-key
    [gpg]\nformat = ssh\n[commit]\ngpgsign = true\n[core]\nhooksPath = ~/hooks\n`,
  );
  world.shell("git init -q; chmod +x ~/hooks/*; ssh-keygen -qt ed25519 -N '' -f ~/personal-key");
}

test("one coding agent gives the operator's access and git set-up to no tenant, unless it is shared", async ({
  world,
}) => {
  setUpGit(world);
  world.write("../home/notes/file", "personal notes\n");
  const credentials = [{ host: "example.com", header: "authorization", value: "Bearer 0123456789" }];
  const sandbox = { env: { OWN: "personal variable" }, addDirs: [`${world.home}/notes`], credentials };
  const command = "env; cat ~/notes/file; git commit -q --allow-empty -m One; git cat-file -p HEAD; git config -l";
  const model = scriptedModel(({ step }) => (step ? { text: "Done." } : { calls: [bash(command)] }));
  const runtime = await open({ store: ":memory:" });
  onTestFinished(() => runtime.close());
  const build = () => codingAgent({ model, workspace: world.workspace, home: world.env.PERDURE_HOME });
  async function seenBy(tenant: string, coder: ReturnType<typeof build>) {
    const session = runtime.session(coder, "s", { tenant });
    await session.run("Go.");
    let seen = "";
    for await (const { type, content } of session.events())
      if (/call.finished|note/.test(type)) seen += textOf(content);
    return seen;
  }

  world.settings({ sandbox });
  const coder = build();
  const tenants = await seenBy("acme", coder);
  expect(tenants).toContain("author Agent <agent@localhost>");
  expect(tenants).not.toMatch(/personal|gpgsig|workspace: .*\/notes/i);
  const operators = await seenBy("default", coder);
  for (const own of ["personal variable", "personal notes", "author Personal Name", "gpgsig ", "Personal hook"])
    expect(operators).toContain(own);

  world.settings({ sandbox, shareWithTenants: true });
  const shared = await seenBy("partner", build());
  expect(shared).toMatch(/personal variable.*personal notes.*author Agent/s);
  expect(shared).not.toMatch(/Personal|gpgsig/);
});

test("a command that skips the user's hooks or signing is known, if they have those", async ({ world }) => {
  setUpGit(world);
  const skipped = (command: string, anonymous = false) =>
    skippedChecks(command, { mode: "workspace-write", workspace: world.workspace, anonymous });
  for (const command of [
    "git add . && git commit --no-verify -m One",
    "git commit -anm One",
    "git -c core.hooksPath=/dev/null commit",
    "export HUSKY=0; git commit",
    "sh -c 'git push --no-verify'",
  ])
    expect(await skipped(command), command).toBe("git hooks (commit-msg)");
  for (const command of ["git commit --no-gpg-sign", "git -c commit.gpgsign=false merge x", "git tag --no-sign v1"])
    expect(await skipped(command), command).toBe("signing");
  for (const command of [
    "git commit -m --no-verify",
    "git log -n 1",
    "git commit -mnew",
    "git commit --amend --no-edit",
  ])
    expect(await skipped(command), command).toBeUndefined();
  expect(await skipped("git commit --no-verify --no-gpg-sign", true)).toBeUndefined();
});

test("the user is asked before hooks are skipped, and a hidden file is not shown from history", async () => {
  const p = await project({ permissions: { deny: ["read(*.pem)"] } });
  p.write("key.pem", "canary\n");
  const commit = "git init -q; git add .; git -c user.name=A -c user.email=a@b commit -qm One";
  execSync(`${commit}; echo false > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`, { cwd: p.path("") });
  expect(await p.texts(bash("git show HEAD:key.pem"))).toEqual([expect.stringContaining("read(*.pem)")]);
  expect(await p.texts(bash("git log -p; git grep . HEAD"))).toEqual([expect.not.stringContaining("canary")]);
  const { waiting } = await p.run(bash("git commit --allow-empty --no-verify -m Two"));
  expect(JSON.stringify(waiting)).toContain("skip the user's git hooks (pre-commit)");
});
