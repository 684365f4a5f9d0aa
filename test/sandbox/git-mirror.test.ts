import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { GitMirror } from "../../src/sandbox/layout/git-mirror.ts";
import { OpenFolder } from "../../src/sandbox/layout/open-folder.ts";
import { onSite } from "./on-site.ts";
import { run, type Site } from "./site.ts";

const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 40_000 });

onSite("a job cannot write git's config or hooks, whatever the user does to them, and it lives on", async (site) => {
  const sandbox = site.sandbox();
  const plant = "echo '# planted' >> .git/config; mkdir .git/hooks; echo > .git/hooks/planted; echo x > .git/commondir";
  await sandbox.start({ command: `touch began; while :; do ${plant}; done 2>/dev/null`, key: "job" });
  await eventually(() => expect(site.exists("began")).toBe(true));
  site.shell("git config user.name Other; git remote add mirror ../nowhere; rm -r .git/hooks; sleep 0.1");
  await run(sandbox, "true");
  site.shell("mkdir .git/hooks; echo > .git/hooks/mine; sleep 0.1");
  expect(await run(sandbox, "git config user.name; git remote; ls .git/hooks")).toBe("Other\nmirror\nmine\n");
  expect([sandbox.jobs(), sandbox.takeNotices()]).toEqual([["job"], []]);
  await sandbox.close();
  expect(site.read(".git/config")).not.toContain("planted");
  expect([readdirSync(site.path(".git/hooks")), site.exists(".git/commondir")]).toEqual([["mine"], false]);
});

onSite("a job is ended as soon as the user replaces a protected file in the work tree", async (site) => {
  site.write("key.pem", "old\n");
  const sandbox = site.sandbox({ denyRead: ["*.pem"] });
  await sandbox.start({ command: "sleep 600", key: "job" });
  site.shell("echo canary > new; mv new key.pem");
  await eventually(() => expect(sandbox.jobs()).toEqual([]));
  expect(await run(sandbox, "cat key.pem")).not.toContain("canary");
  expect(sandbox.takeNotices()).toEqual([{ kind: "rebuilt", text: expect.stringContaining("key.pem was replaced") }]);
});

onSite("the user and the sandbox take turns at one repository", async (site) => {
  const sandbox = site.sandbox();
  await run(
    sandbox,
    "git branch -M main; git switch -qc topic; echo topic > README.md; git commit -qam Topic; git gc -q",
  );
  expect(site.shell("git status -sb; git log --format=%s")).toBe("## topic\nTopic\nStart\n");
  site.shell(
    "git switch -q main; echo main > README.md; git commit -qam Main; git pack-refs --all; git switch -q topic",
  );
  expect(await run(sandbox, "git rebase main")).toContain("CONFLICT");
  site.shell("echo both > README.md; git add .; GIT_EDITOR=true git rebase --continue");
  expect(await run(sandbox, "git status -sb; ls .git | grep rebase-; git branch -qD main 2>/dev/null")).toBe(
    "## topic\n",
  );
  await run(sandbox, "git worktree add -q extra; git worktree add -q spare; git worktree remove spare");
  expect(site.shell("git branch --format='%(refname:short)'; git -C extra status -sb")).toBe(
    "extra\nspare\ntopic\n## extra\n",
  );
  site.shell("git worktree remove extra; git fsck");
  expect(await run(sandbox, "git worktree list | wc -l; ls .git/worktrees 2>/dev/null")).toBe("1\n");
  expect(sandbox.takeNotices().filter(({ kind }) => kind === "rebuilt")).toEqual([]);
});

onSite("a job's commit reaches the user while the job runs", async (site) => {
  await site
    .sandbox()
    .start({ command: "git switch -qc job; touch a; git add a; git commit -qm A; sleep 600", key: "job" });
  await eventually(() =>
    expect(site.shell("git --no-optional-locks status -sb; git log -1 --format=%s")).toBe("## job\nA\n"),
  );
});

for (const [format, setUp] of [
  ["the usual index", "true"],
  [
    "an index of version 4, with SHA-256",
    "rm -rf .git; git init -q --object-format=sha256; git config index.version 4",
  ],
]) {
  onSite(`git works beside hidden files, and leaves them as they are, with ${format}`, async (site) => {
    for (const name of ["keys/a", "keys/ab", "a.pem", "mine.pem", "z"]) site.write(name, "canary\n");
    site.shell(`${setUp}; git add .; git commit -qm Keys; git update-index --skip-worktree mine.pem; echo new > a.pem`);
    const sandbox = site.sandbox({ denyRead: ["*.pem", "keys"] });
    const work = "echo 1 > z; git stash -q; git stash pop -q; git add -A; git commit -qam Work; git reset -q --hard";
    expect(await run(sandbox, `${work}; git status -s; git show --format= --name-only; git read-tree HEAD`)).toBe(
      "z\n",
    );
    expect(await run(sandbox, "git status -s")).toBe("");
    expect(site.shell("git fsck --no-dangling; git status -s; git ls-files -t a.pem keys")).toBe(
      " M a.pem\nH a.pem\nH keys/a\nH keys/ab\n",
    );
  });
}

function mirrorOf(site: Site) {
  const mirror = GitMirror.create(site.path(".git"), join(site.root, "mirrors"), []);
  const copy = join(mirror.folder, "git");
  return { mirror, copy, inside: (command: string) => site.shell(`cd '${copy}'; ${command}`) };
}

onSite("branches that both sides packed at once are all kept", async (site) => {
  site.shell("git branch old; git pack-refs --all");
  const { mirror, inside } = mirrorOf(site);
  inside(`sed -i 's,heads/old,heads/theirs,' packed-refs`);
  site.shell("git branch mine; git pack-refs --all");
  expect(mirror.sync()).toEqual([]);
  expect(site.shell("git branch --list mine old theirs")).toBe("  mine\n  theirs\n");
  expect(inside("cat packed-refs")).toBe(site.read(".git/packed-refs"));
});

for (const [when, isKnown] of [
  ["the first", false],
  ["a later", true],
] as const) {
  onSite(`a folder that git removes in the middle of ${when} sync does not come back`, async (site) => {
    const { mirror, copy, inside } = mirrorOf(site);
    inside("mkdir rebase-merge; echo 1 > rebase-merge/end");
    if (isKnown) mirror.sync();
    const { enter } = OpenFolder.prototype;
    const spy = vi.spyOn(OpenFolder.prototype, "enter").mockImplementation(function (this: OpenFolder, name, work) {
      if (name === "rebase-merge") {
        inside("rm -r rebase-merge");
        spy.mockRestore();
      }
      return enter.call(this, name, work);
    });
    onTestFinished(() => spy.mockRestore());
    expect([...mirror.sync({ settle: false }), ...mirror.sync()]).toEqual([]);
    expect([site.exists(".git/rebase-merge"), existsSync(join(copy, "rebase-merge"))]).toEqual([false, false]);
  });
}

onSite("a sync between git's steps spoils neither the making of a work tree nor its removal", async (site) => {
  const { mirror, inside } = mirrorOf(site);
  const between = (command: string) => {
    inside(command);
    mirror.sync({ settle: false });
  };
  between("mkdir -p worktrees/w; cd worktrees/w; cp ../../HEAD .; touch gitdir commondir");
  between("cd worktrees/w; test -e commondir && echo ../.. >> commondir && echo /w/.git >> gitdir");
  expect(["gitdir", "commondir"].map((name) => site.read(`.git/worktrees/w/${name}`))).toEqual([
    "/w/.git\n",
    "../..\n",
  ]);
  between("rm worktrees/w/commondir");
  between("rm worktrees/w/{gitdir,HEAD}; rmdir worktrees/w");
  expect(site.exists(".git/worktrees/w")).toBe(false);
});

onSite("no link or setting is copied out, and a dead owner's last change is", async (site) => {
  site.write("../secret/file", "canary\n");
  const { mirror, inside } = mirrorOf(site);
  inside(`ln -s '${site.root}/secret' door; ln -s '${site.root}/secret/file' FETCH_HEAD; echo 'ref: refs/heads/late' > HEAD
    mkdir -p modules/m/hooks worktrees/w; touch modules/m/{config,hooks/pre-commit}; echo /tmp > worktrees/w/commondir`);
  GitMirror.recover(mirror.folder);
  const planted = ["door", "FETCH_HEAD", "modules/m/config", "modules/m/hooks/pre-commit", "worktrees/w/commondir"];
  expect(planted.filter((path) => site.exists(`.git/${path}`))).toEqual([]);
  expect([site.read(".git/HEAD"), readdirSync(join(site.root, "mirrors"))]).toEqual(["ref: refs/heads/late\n", []]);
});

onSite("git stashes and cleans untracked files beside the sandbox's own folder", async (site) => {
  const work = "echo 1 > new && git stash -qu && git stash pop >/dev/null && cat new && git clean -fd && echo done";
  expect(await run(site.sandbox(), work)).toBe("1\nRemoving new\ndone\n");
});

onSite("a folder that a rule denies is not hidden from git in another repository", async (site) => {
  const work = "git init -q lib && mkdir lib/dist && touch lib/dist/a && git -C lib status --short";
  expect(await run(site.sandbox({ denyWrite: ["./dist"] }), work)).toBe("?? dist/\n");
});
