import { execFileSync } from "node:child_process";
import { expect, onTestFinished, test, vi } from "vitest";
import { OPERATOR } from "../../src/host/caller.ts";
import { narrowRights, rights } from "../../src/host/rights.ts";
import { type Extension, tool } from "../../src/index.ts";
import { runOf } from "../../src/runtime/run.ts";
import { bash, call, project, service } from "./project.ts";

async function atHome(options?) {
  const p = await project(options);
  p.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n");
  vi.stubEnv("HOME", p.path("../home"));
  onTestFinished(() => void vi.unstubAllEnvs());
  const shell = (command: string) =>
    execFileSync("bash", ["-c", command], { cwd: p.path("."), stdio: "pipe" }).toString();
  const approve = async (scope?: "session") => {
    await p.session.approve(undefined, { scope });
    return p.session.resume();
  };
  return { p, shell, approve };
}

test("a folder outside is read after one question, and keys are neither offered nor shown", async () => {
  const { p, shell, approve } = await atHome();
  p.write("../home/Desktop/logs/crash.log", "valve jammed\n");
  for (const name of ["Desktop/server.pem", ".ssh/config", ".perdure/notes"])
    p.write(`../home/${name}`, "valve canary\n");
  shell("ln -s ../.ssh/config ../home/Desktop/link");
  const closed = ["~/Desktop/server.pem", "~/Desktop/link", "~/.ssh/config", "~/.perdure/notes", "../store.db", "~"];
  const refused = await p.texts(...closed.map((path) => call("grep", { pattern: "valve", path })));
  expect(refused).toEqual(closed.map(() => expect.stringMatching(/cannot be seen|There is no/)));
  expect((await p.texts(bash("cat ~/Desktop/logs/crash.log")))[0]).toContain("Use read");

  const { waiting } = await p.run(
    call("grep", { pattern: "valve", path: "~/Desktop" }),
    call("glob", { pattern: "~/Desktop/logs/*" }),
  );
  expect(waiting).toMatchObject([{ rules: [`read_outside(${p.path("../home/Desktop")}/*)`] }]);
  expect((await approve("session")).status).toBe("completed");
  const [found, listed] = (await p.results()).slice(-2).map(({ text }) => text);
  expect([found, listed]).toEqual([expect.stringContaining("valve jammed"), expect.stringContaining("crash.log")]);
  expect(found).not.toContain("canary");
  expect(await p.texts(call("read", { path: "~/Desktop/logs/crash.log" }))).toEqual([
    expect.stringContaining("jammed"),
  ]);
});

test("a push asks once for the session, and only it leaves the sandbox", async () => {
  const { p, shell, approve } = await atHome();
  shell(
    "git init -q; git commit -q --allow-empty -m Start; git init -q --bare ../remote; git remote add origin ../remote",
  );
  const { waiting } = await p.run(
    bash("git switch -qc fix && git commit -q --allow-empty -m 'A && B' && git push -qu origin fix && ls ../remote"),
    bash("git commit -q --allow-empty -m Second && git push -q"),
    bash("git push --force"),
  );
  expect(waiting).toMatchObject([{ rules: [`git_push(${p.path("../remote")})`] }]);
  const forced = (await approve("session")).waiting[0];
  expect([forced?.rules, forced?.reason]).toEqual([undefined, expect.stringContaining("overwrite")]);
  expect(shell("git -C ../remote log --format=%s fix")).toMatch(/^Second\nA && B\n/);
  expect((await p.results())[0]?.text).toContain("No such file");

  await p.session.deny();
  await p.session.resume();
  expect((await p.texts(bash("git push --receive-pack='touch ../planted' origin")))[0]).toContain("plain `git push");
  expect(p.exists("../planted")).toBe(false);
  shell("echo 'npm test' > .git/hooks/pre-push");
  expect((await p.run(bash("git push"))).waiting).toMatchObject([{ reason: expect.stringContaining("pre-push hook") }]);
});

test("a rule that denies pushes denies a forced one too", async () => {
  const { p, shell } = await atHome({ permissions: { deny: ["git_push"] } });
  shell("git init -q; git init -q --bare ../remote; git remote add origin ../remote");
  const texts = await p.texts(bash("git push"), bash("git push --force"), bash("git fetch && git push --force"));
  expect(texts).toEqual(texts.map(() => expect.stringContaining("The rule git_push denies")));
  expect(texts).toHaveLength(3);
});

async function behindUpstream() {
  const home = await atHome();
  home.shell(`git init -q; git commit -q --allow-empty -m Start; git init -q --bare ../remote
    git remote add origin ../remote; git push -qu origin main; git clone -q ../remote ../other
    cd ../other; touch theirs; git add .; git commit -qm Theirs; git push -q`);
  return { ...home, remote: home.p.path("../remote") };
}

test.each([
  "git fetch origin && git rebase origin/main && git push",
  "git pull --rebase && git push origin main 2>&1 | tail -5",
  "git fetch --all 2>&1 | tail -n 3; GIT_EDITOR=true git rebase origin/main\ngit push",
  "git push || git pull -r origin main && git push",
])("one question covers a line that catches up and pushes: %j", async (line) => {
  const { p, shell, approve, remote } = await behindUpstream();
  const commit = `touch mine && git add mine && git commit -qm "$(cat <<'EOF'\nSay "mine"; git push\nEOF\n)"`;
  const { waiting } = await p.run(bash(`${commit} && ${line}`));
  expect(waiting[0]?.rules?.toSorted()).toEqual([`git_fetch(${remote})`, `git_push(${remote})`]);
  expect((await approve()).status).toBe("completed");
  expect(shell("git -C ../remote log --format=%s main")).toBe('Say "mine"; git push\nTheirs\nStart\n');
});

test("a pull merges inside the sandbox, and a failed push is not taken for a success", async () => {
  const { p, shell, approve } = await behindUpstream();
  shell("echo 'ls ../remote' > .git/hooks/post-merge; chmod +x .git/hooks/post-merge");
  await p.run(bash('git push && touch pushed; echo "code $?"; git pull'));
  await approve();
  expect((await p.results())[0]?.text).toMatch(/rejected.*code 1.*No such file/s);
  expect([p.exists("pushed"), p.exists("theirs")]).toEqual([false, true]);
  expect((await p.texts(bash("cd .git && git push")))[0]).toContain("plain `git push");
});

test("a listed port of one's own taints nothing, and a question gives a reason that a grant has settled too", async () => {
  const own = await service();
  const web = tool({ name: "web", description: "", readOnly: true, traits: { untrusted: true }, run: () => "a page" });
  const settings = { sandbox: { network: { allow: [own.host] } }, permissions: { allow: ["outside(true)"] } };
  const p = await project({ tools: [web], settings });
  const outside = bash("true", { outside: "To see." });
  const { waiting } = await p.run(bash(`curl -s ${own.host}`), outside, call("web", {}), outside);
  expect((await p.results()).map(({ status }) => status)).toEqual(["ok", "ok", "ok"]);
  expect(waiting[0]?.reason).toMatch(/outside the sandbox.*untrusted content \(from web\)/);
});

test("nothing outside is offered once someone other than the operator has written to the session", async () => {
  const guest: Extension = {
    async notes(ctx) {
      await narrowRights(ctx.documents, runOf(ctx).journal.row, { ...OPERATOR, tools: ["read"] });
      return [];
    },
  };
  const p = await project({ extensions: [guest, rights] });
  const path = p.write("../home/Desktop/crash.log", "canary\n");
  expect(await p.texts(call("read", { path }))).toEqual([expect.stringContaining("operator's own sessions")]);
});

test("a checkout that leaves the settings behind is told the way back, and that works", async () => {
  const { p, shell } = await atHome();
  p.write(".perdure/config.json", "{}");
  shell("git init -q; git commit -qm First --allow-empty; git branch old; git add .; git commit -qm Second");
  const [away, back] = await p.texts(bash("git checkout old"), bash("git add .perdure && git checkout main"));
  expect(away).toContain("run `git add .perdure` and switch again");
  expect(back).toBe("Switched to branch 'main'");
  expect(shell("git status --short; cat .perdure/config.json")).toBe("{}");
});
