import { join } from "node:path";
import { expect, vi } from "vitest";
import { onSite } from "./on-site.ts";
import { run } from "./site.ts";

onSite("programs that link or lead elsewhere in the home run, and bring nothing else along", async (site) => {
  site.shell(`cd ~; mkdir -p bin tools/verse/{bin,lib} dotfiles .ssh; echo canary | tee dotfiles/secrets tools/verse/token
    echo 2.1 > tools/verse/lib/version; printf '#!/bin/sh\\ncat ~/tools/verse/lib/version' > tools/verse/bin/verse
    printf '#!/bin/sh\\necho canary' > .ssh/helper; printf '#!/bin/sh\\necho dot' > dotfiles/dot
    printf "#!$HOME/tools/verse/bin/verse" > bin/script; chmod +x tools/verse/bin/* .ssh/* dotfiles/dot bin/*
    ln -s ../tools/verse/bin/verse ../.ssh/helper ../dotfiles/{dot,secrets} bin`);
  vi.stubEnv("PATH", `${join(site.home, "bin")}:${process.env.PATH}`);
  const output = await run(site.sandbox(), "verse; dot; script; exec 2>/dev/null; helper; grep -Rs canary ~");
  expect(output).toBe("2.1\ndot\n2.1\n");
});

onSite("borrowed objects are there, as the list stood at first", async (site) => {
  site.shell("git clone -q --shared . ../borrower; git init -q ../private; echo canary > ../private/.git/objects/note");
  const workspace = site.path("../borrower");
  const first = site.sandbox({ workspace });
  const objects = site.path("../private/.git/objects");
  expect(await run(first, `git log --format=%s; echo '${objects}' >> .git/objects/info/alternates`)).toBe("Start\n");
  await first.close();
  expect(await run(site.sandbox({ workspace }), `git log --format=%s; cat '${objects}/note'`)).not.toContain("canary");
});

onSite("a branch's upstream is kept, and any other change to git's config is put back and reported", async (site) => {
  site.shell("git branch topic; git clone -q . ../clone");
  const sandbox = site.sandbox({ workspace: site.path("../clone") });
  const config = () => site.read("../clone/.git/config");
  const before = config();
  expect((await sandbox.exec({ command: "git switch topic", key: "a" })).discarded).toBeUndefined();
  expect(site.shell("git -C ../clone status -sb")).toBe("## topic...origin/topic\n");
  const tracked = config();
  const command = "git config core.fsmonitor planted; git remote add x ../x; git config branch.topic.remote ../x";
  const { discarded } = await sandbox.exec({ command, key: "b" });
  expect(discarded?.[0]).toMatch(/branch.topic.remote.*core.fsmonitor|core.fsmonitor.*branch.topic.remote/);
  await run(sandbox, "rm .git/config; ln -s /etc/passwd .git/config");
  expect([config(), await run(sandbox, "cat .git/config")]).toEqual([tracked, tracked]);
  await run(sandbox, "git switch -q -; git branch -D topic");
  expect(config()).toBe(before);
});

onSite("an interactive rebase is done or fails, and a write to the home is reported", async (site) => {
  const sandbox = site.sandbox();
  await run(sandbox, "for n in 1 2; do echo $n > a; git add a; git commit -qm $n; done");
  expect(await run(sandbox, "git rebase -i HEAD~2; echo $?")).toMatch(/GIT_SEQUENCE_EDITOR.*\n1\n$/s);
  await run(sandbox, `GIT_SEQUENCE_EDITOR="sed -i -e '2s/^pick/fixup/'" git rebase -i HEAD~2`);
  await run(sandbox, "echo 3 > a; git commit -qa --fixup HEAD; git rebase -i --autosquash HEAD~2");
  expect(site.shell("git log --format=%s")).toBe("1\nStart\n");

  const command = "git config --global user.name New; mkdir -p ~/.cache; touch ~/.cache/x";
  expect((await sandbox.exec({ command, key: "a" })).discarded).toEqual([expect.stringContaining(': "~/.gitconfig".')]);
  expect((await sandbox.exec({ command: "true", key: "b" })).discarded).toBeUndefined();
});

onSite("downloads outlast the sandbox, and the user's own are read and never changed", async (site) => {
  site.write("Cargo.toml", "");
  site.write("../home/.cargo/registry/cache/main/a-1.0.0.crate", "theirs\n");
  const policy = { cacheDirectory: join(site.home, "the store/caches") };
  const first = site.sandbox(policy);
  await run(first, "cd ~/.cargo/registry/cache/main; echo x > a-1.0.0.crate; echo ours > b-1.0.0.crate");
  await first.close();
  expect(await run(site.sandbox(policy), "cat ~/.cargo/registry/cache/main/*")).toBe("theirs\nours\n");
  expect(site.shell("cat ~/.cargo/registry/cache/main/*")).toBe("theirs\n");
});
