import { expect } from "vitest";
import { onSite } from "./on-site.ts";
import { run, type Site } from "./site.ts";

function program(site: Site, name: string, text: string): void {
  site.write(name, `#!/bin/sh\n${text}\n`);
  site.shell(`chmod +x '${name}'`);
}

onSite("the user's filters and attributes apply, and a filter that cannot run stops the commit", async (site) => {
  program(site, "../home/bin/shout", "tr a-z A-Z");
  site.write("../home/.config/git/attributes", "*.txt filter=shout\n*.nb filter=gone\n*.enc filter=keyed\n");
  site.shell(`git config --global filter.shout.clean '~/bin/shout'; git config filter.gone.clean no-such-program
    git config --global filter.keyed.clean 'openssl enc -pass pass:canary'; git config --global github.token canary`);
  const sandbox = site.sandbox();
  expect(await run(sandbox, "echo hi > a.txt; git add a.txt; rm a.txt; git checkout -q a.txt; cat a.txt")).toBe("HI\n");
  expect(await run(sandbox, "echo hi > a.nb; git add a.nb")).toContain("no-such-program");
  expect(await run(sandbox, "echo hi > a.enc; git add a.enc")).toContain("holds a secret");
  expect(await run(sandbox, "git config --list")).not.toContain("canary");
  expect(site.shell("git ls-files")).toBe("README.md\na.txt\n");
});

onSite("the user's hooks run inside, from when they are set, and one out of reach stops the commit", async (site) => {
  const sandbox = site.sandbox();
  await run(sandbox, "true");
  program(site, "../home/.githooks/commit-msg", `echo Checked >> "$1"; touch '${site.root}/escaped' 2>/dev/null; true`);
  site.shell("git config --global core.hooksPath '~/.githooks'");
  await run(sandbox, "git commit -q --allow-empty -m One");
  expect([site.shell("git log -1 --format=%s"), site.exists("../escaped")]).toEqual(["One Checked\n", false]);
  program(site, "../home/deploy", "true");
  site.shell("git config --global --unset core.hooksPath; ln -s ~/deploy .git/hooks/pre-commit");
  expect(await run(sandbox, "git commit -q --allow-empty -m Two")).toMatch(/pre-commit is out of the sandbox's reach/);
  expect(site.shell("git rev-list --count HEAD")).toBe("2\n");
});

onSite("commits and tags are signed outside, and nothing else is", async (site) => {
  site.shell(`ssh-keygen -qt ed25519 -N '' -f ~/key; echo "test@example.com $(cat ~/key.pub)" > ~/signers
    git config --global gpg.format ssh; git config --global user.signingkey '~/key'
    git config --global commit.gpgsign true; git config --global gpg.ssh.allowedSignersFile ~/signers`);
  const sandbox = site.sandbox();
  expect(await run(sandbox, "git commit -q --allow-empty -m Signed; git tag -sm One v1; ls ~/key 2>/dev/null")).toBe(
    "",
  );
  expect(site.shell("git verify-tag v1; git log -1 --format='%s %G?'")).toBe("Signed G\n");
  const other = 'echo text > /tmp/text; "$(git config gpg.ssh.program)" -Y sign -n git -f ~/key /tmp/text';
  expect(await run(sandbox, other)).toContain("Only commits and tags");
  site.shell("rm ~/key");
  expect(await run(sandbox, "git commit -q --allow-empty -m Unsigned")).toContain("could not sign");
  expect(site.shell("git log -1 --format=%s")).toBe("Signed\n");
});

onSite("a rule for any depth hides files above a subfolder too", async (site) => {
  for (const name of ["top.pem", "web/own.pem"]) site.write(name, "canary\n");
  const sandbox = site.sandbox({ workspace: site.path("web"), denyRead: ["*.pem"] });
  expect(await run(sandbox, "cat ../*.* * 2>/dev/null")).toBe("A project\n");
});
