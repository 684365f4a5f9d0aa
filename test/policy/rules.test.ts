import { describe, expect, test } from "vitest";
import { checkPermissions, type Permissions, parseRule, type Subject } from "../../src/policy/permission.ts";
import { covers, rulesOf } from "../../src/policy/rules.ts";
import { targetsOf } from "../../src/policy/target.ts";
import { ruleVerdict } from "../../src/policy/verdict.ts";

const root = "/home/me/my (app)";

async function on(tool: string, subject: Subject, permissions: Permissions, grants: string[] = []) {
  const targets = await targetsOf([subject], "/home/me");
  return ruleVerdict(permissions, { tool, readOnly: false, targets }, rulesOf(grants));
}
const bash = (text: string, permissions: Permissions, grants?: string[]) =>
  on("bash", { kind: "command", text, root }, permissions, grants);
const verdict = async (...args: Parameters<typeof bash>) => (await bash(...args)).verdict;
const lines = (text: string) => text.trim().split(/\n\s*/);

describe("a deny rule for rm", () => {
  const rules = { deny: ["bash(rm *)"] };

  test.each([
    ...lines(String.raw`
      rm
      /bin/rm -f a
      \rm a
      r''m a
      "r"m a
      $'\x72m' a
      "$DIR/rm" a
      A=1 B=$(rm a) true
      true && ! rm a | cat &
      cat <(rm a)
      echo "$(echo "$(rm a)")" > /dev/null
      echo $((1 + $(rm a)))
      [[ -n $(rm a) ]]
      case x in x) rm a;; esac
      f() { rm a; }
      coproc rm a
      time -p rm a
      env -i -u HOME A=1 rm a
      env - rm a
      env -S 'rm a'
      sudo -u me -- nice -n 5 timeout --sig KILL 5 rm a
      timeout "$LIMIT" rm a
      command -p exec rm a
      ls | xargs -0 -n1 rm
      xargs -I{} sh -c 'rm {}'
      find . -exec true \; -execdir rm {} +
      bash -euo pipefail -c 'sh -lc "rm a"'
      bash -oc pipefail 'rm a'
      bash -c -- 'rm a'
      bash -c + 'rm a'
      bash +n -c 'rm a'
      flock --conflict-exit-code 9 lock rm a
      xargs -eI rm
      prlimit -n64 rm a
      bash <<< 'rm a'
      eval "rm $file"
      trap 'rm a' EXIT
      flock lock -c 'rm a'
      $UNKNOWN; rm a`),
    "echo `rm a`",
    `echo "\${PWD/$(/bin/rm a)/b}"`,
    `echo \${PWD/\`/bin/rm a\`/b}`,
    `echo \${PWD:$(:; rm a):1}`,
    "cat <<END\n$(rm a)\nEND",
    "sh <<'END'\nrm a\nEND",
    "r\\\nm a",
  ])("catches %j", async (command) => {
    expect(await bash(command, rules)).toEqual({ verdict: "deny", reason: expect.stringContaining("bash(rm *)") });
  });

  test.each([
    ...lines(`
      rmdir a
      echo rm a '$(rm a)' # ; rm a
      echo x > rm
      git rm a
      command -v rm
      [ -f rm ] && ls *.ts {a,b} $HOME
      for rm in a; do echo "$rm"; done
      sh build.sh rm
      bash --version
      bash -n < build.sh
      echo $(( $(grep -c '$(' a) + 1 )) \\$\\(a\\)
      source "$HOME/.profile"
      find . -name rm -exec grep -l x {} +
      export A=$B`),
    "cat <<'END'\nrm a; $(rm a)\nEND",
    "cat <<END\nrm a\nEND",
    "",
  ])("leaves %j alone", async (command) => {
    expect(await verdict(command, rules)).toBe("allow");
  });

  test.each(
    lines(`
      $PROGRAM a
      $(which rm) a
      {rm,a}
      /bin/r? a
      /bin/r[m] a
      "$@"
      echo rm a | sh
      sh -c "$SCRIPT"
      eval $LINE
      timeout $REST true
      env "$NAME" a
      ls | xargs env
      source <(cat script)
      a=($(rm a))b
      a[b c]$(rm a)
      a['$(rm a)']=1
      (( '$(rm a)' ))
      : >&'$(rm a)'
      let 'a[$(rm a)]'
      bash <(cat script)`),
  )("asks about %j, once only, and only where there are rules", async (command) => {
    expect(await bash(command, rules, ["bash"])).toEqual({
      verdict: "ask",
      reason: expect.stringContaining("run time"),
    });
    expect(await verdict(command, { deny: ["read(*.pem)", "other(x)"] })).toBe("allow");
  });

  test.each([
    ["syntax is wrong", "echo 'unclosed"],
    ["syntax is wrong", "echo $(if)"],
    ["longer than", "a".repeat(600_000)],
    ["more than 5000 parts", "a;".repeat(6000)],
    ["nested", `${"env ".repeat(100)}a`],
    ["nested", `${"eval ".repeat(100)}a`],
    ["cannot be checked", `${"$(".repeat(5000)}a${")".repeat(5000)}`],
    ["cannot be checked", `${"( ".repeat(5000)}a${" )".repeat(5000)}`],
    ["NUL", "a\0b"],
  ])("refuses what it cannot read (%#): %s", async (why, command) => {
    expect(await bash(command, rules)).toEqual({ verdict: "deny", reason: expect.stringContaining(why) });
  });
});

test.each([
  ["bash(git push *)", "git -C app -c a=b push origin", "deny"],
  ["bash(git push *)", "git $VERB", "ask"],
  ["bash(git push)", "git $NOTHING push", "ask"],
  ["bash(git push *)", "git status $FLAGS", "allow"],
  ["bash(git push *)", "git pushy", "allow"],
  ["bash(* --force *)", "git push --force", "deny"],
  ["Bash(rm:*)", "rm a", "deny"],
  ['bash(git  commit -m "wip*")', "git commit -m 'wip: a'", "deny"],
  ["bash(curl * | sh)", "curl x | sh", "deny"],
  ["bash(curl * | sh)", "curl x", "allow"],
  ["ba*", "ls", "deny"],
  ["write(.env)", "echo a >> app/.env", "deny"],
  ["edit(~/.bashrc)", "{ echo a; } &> ~/.bashrc", "deny"],
  ["read(**/*.pem)", "cat < keys/a.pem", "deny"],
  ["read(**/*.pem)", "echo a > keys/a.pem 2>&1", "allow"],
  ["write(*.lock)", "touch -d now a b.lock", "deny"],
  ["write(*.lock)", "echo a | sudo tee -a b.lock", "deny"],
  ["write(*.lock)", "cp -p a app/b.lock", "deny"],
  ["write(*.lock)", "cp a.lock b; cp -t c a b.lock; touch -r a.lock b", "allow"],
  ["write(./a)", "cd app; echo > a", "allow"],
])("deny %s on %j gives %s", async (rule, command, expected) => {
  expect(await verdict(command, { deny: [rule] })).toBe(expected);
});

test("deny beats ask, ask beats allow, and the strictest part wins", async () => {
  const rules = { allow: ["bash(git *)"], ask: ["bash(git commit *)", "bash(git push *)"], deny: ["bash(git push *)"] };
  expect(await verdict("git status", rules)).toBe("allow");
  expect(await verdict("git status && git commit", rules)).toBe("ask");
  expect(await verdict("git commit && git push", rules, ["bash"])).toBe("deny");
});

test.each([
  ["npm test", "allow"],
  ["cd app && timeout 60 npm test -- a 2>&1 > /dev/null; echo done", "allow"],
  ["sh -c 'npm test'", "allow"],
  ["npm test > logs/a", "allow"],
  ["npm test > ~/.bashrc", "ask"],
  ["npm test; npm publish", "ask"],
  ["npm test $(npm publish)", "ask"],
  ["./npm test", "ask"],
  ["./timeout 1 npm test", "ask"],
  ["'npm test /../a'", "ask"],
  ["sudo npm test", "ask"],
  ["PATH=. npm test", "ask"],
  ["PATH=.; npm test", "ask"],
  ["env PATH=. sh -c 'npm test'", "ask"],
  ["npm $VERB", "ask"],
  ["echo", "ask"],
])("an allow rule must plainly cover every part: %j gives %s", async (command, expected) => {
  expect(await verdict(command, { when: "always", allow: ["bash(npm test *)", "write(logs/**)"] })).toBe(expected);
});

test.each([
  ["cd app && npm test -- a | tail -3", ["bash(npm test *)", "bash(tail *)"]],
  ["npm run build > out.log", ["bash(npm run build *)", "write(./out.log)"]],
  ["CI=1 python3 -m pytest -x", ["bash(CI=1 python3 -m pytest *)"]],
  ["gh pr view 1", ["bash(gh pr view *)"]],
  ["rm -r build", ["bash(rm -r build)"]],
  ["rm '*'", ["bash(rm \\*)"]],
  [`node -e 'log("a")'`, ['bash(node -e log(\\"a\\"))']],
  ["rm *", undefined],
])("approving %j for the session grants %j", async (command, rules) => {
  expect(await bash(command, { when: "always" })).toEqual({ verdict: "ask", reason: expect.any(String), rules });
  expect(await verdict(command, { when: "always" }, rules)).toBe(rules ? "allow" : "ask");
  expect(await verdict("rm -r src", { when: "always" }, rules)).toBe("ask");
});

test("what an ask rule offers for the session is never wider than the rule", async () => {
  expect(await bash("git push --force a", { ask: ["bash(git push --force *)"] })).toMatchObject({
    rules: ["bash(git push --force *)"],
  });
  expect(await bash("git log -3", { ask: ["bash(git *)"] })).toMatchObject({ rules: ["bash(git log *)"] });
  expect(await verdict("git log", { ask: ["bash(git *)"] }, ["bash(git log *)"])).toBe("allow");
  expect(await verdict("git push", { ask: ["bash(git *)"] }, ["bash(git log *)"])).toBe("ask");
});

test.each([
  ["bash(git *)", "bash(git log *)", true],
  ["bash(git log *)", "bash(git log)", true],
  ["mcp__lab__*", "mcp__lab__weather", true],
  ["bash(git log *)", "bash(git *)", false],
  ["bash(git \\*)", "bash(git *)", false],
  ["bash(git *)", "bash", false],
  ["bash(git *)", "bash(git log; rm a)", false],
])("%s covers %s: %s", (wide, narrow, expected) => {
  expect(covers(parseRule(wide), parseRule(narrow))).toBe(expected);
});

test.each([
  ["**/*.pem", `${root}/.keys/a.pem`, true],
  ["**/*.pem", "/etc/a.pem", true],
  ["**/*.pem", `${root}/a\nb/c.pem`, true],
  ["*.{pem,key}", `${root}/a/b.key`, true],
  [".env", `${root}/app/.env`, true],
  ["./.env", `${root}/app/.env`, false],
  ["secrets/", `${root}/app/secrets/a`, true],
  ["app/secrets", `${root}/app/secrets/a/b`, true],
  ["app/secrets", `${root}/lib/app/secrets`, false],
  ["~/.ssh/**", "/home/me/.ssh/id", true],
  ["../other/**", "/home/me/other/a", true],
  ["/etc/**", "/etc/passwd", true],
  ["/etc/**", `${root}/etc/a`, false],
  ["app/(shop)/**", `${root}/app/(shop)/a`, true],
  ["me", `${root}/a`, false],
])("read(%s) on %j: %s, in any tool that reads", async (pattern, path, denied) => {
  const rules = { deny: [`read(${pattern})`] };
  expect((await on("grep", { kind: "path", path, root, access: "read" }, rules)).verdict).toBe(
    denied ? "deny" : "allow",
  );
  expect((await on("write", { kind: "path", path, root, access: "write" }, rules)).verdict).toBe("allow");
});

test("a relative allow rule stays inside the workspace", async () => {
  const write = (path: string) =>
    on("edit", { kind: "path", path, root, access: "write" }, { when: "changes", allow: ["write(**)"] });
  expect((await write(`${root}/a/b`)).verdict).toBe("allow");
  expect((await write("/home/me/a")).verdict).toBe("ask");
});

test.each([
  { deny: ["bash(rm *"] },
  { deny: ["rm -rf"] },
  { deny: ["bash()"] },
  { deny: "bash" },
  { denny: [] },
  { when: "often" },
])("%j is refused", (permissions) => {
  expect(() => checkPermissions(permissions as Permissions)).toThrow(expect.objectContaining({ code: "invalid-rule" }));
});
