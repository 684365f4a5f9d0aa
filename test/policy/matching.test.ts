// Patterns for text, hosts and paths, and the patterns that an approval offers.
import { describe, expect, test } from "vitest";
import { readHostPattern } from "../../src/policy/host.ts";
import { pathTarget } from "../../src/policy/path.ts";
import { checkPermissions, isRule, parseRule } from "../../src/policy/permission.ts";
import { suggestPattern } from "../../src/policy/suggest.ts";
import { inputTargets, targetsOf } from "../../src/policy/target.ts";
import { escapeParentheses, matches, mayMatch, splitPattern } from "../../src/policy/wildcard.ts";

describe("wildcards", () => {
  test.each([
    ["a*b*c", "abc", true],
    ["*b*", "b", true],
    ["a*b*c", "axc", false],
    ["*b*b*", "ab", false],
    ["a*bb*bc", "abbc", false],
    ["ab*b", "ab", false],
    ["a*b", "abc", false],
    ["a*b", "cab", false],
  ])("%s matches %s: %s", (pattern, text, expected) => {
    expect(matches(splitPattern(pattern), text)).toBe(expected);
  });

  test.each([
    ["a*c", "abc", true],
    ["a*b*c", "ac", false],
    ["abc", "a…c", true],
    ["abc", "a…x…c", false],
    ["ab*cd", "a…d", true],
    ["a*d", "ab…cd", true],
    ["ab*cd", "b…d", false],
    ["ab*cd", "a…c", false],
    ["a*x*d", "a…y…d", true],
  ])("%s may match %s: %s", (pattern, text, expected) => {
    expect(mayMatch(splitPattern(pattern), text.replaceAll("…", "\0"))).toBe(expected);
  });

  test("parentheses in a glob are plain, unless they make a pattern", () => {
    expect(escapeParentheses("(shop)/@(a)/(a|b)")).toBe("\\(shop\\)/@(a)/(a|b)");
  });

  test("in an input's values, a deny rule ignores letter case and an allow rule does not", () => {
    const targets = inputTargets({ to: [" Ann* ", null], n: 1, absent: undefined });
    expect(targets.map(({ suggestion }) => suggestion)).toEqual(["Ann\\*", "null", "1"]);
    const [ann] = targets;
    expect([ann.restrictedBy("aN*"), ann.restrictedBy("b*"), ann.allowedBy("An*"), ann.allowedBy("an*")]).toEqual([
      ...[true, false],
      ...[true, false],
    ]);
    const long = inputTargets([" ", "a".repeat(1000), "a".repeat(1001)]);
    expect(long.map(({ suggestion }) => suggestion?.length)).toEqual([undefined, 1000, undefined]);
  });

  test("a subject that is text is matched as text", async () => {
    expect(await targetsOf([{ kind: "text", text: "a; b" }], "/")).toMatchObject([{ label: "a; b" }]);
  });
});

describe("hosts", () => {
  const longest = `${"a.".repeat(126)}a`;

  test.each([
    [" Example.COM. ", "example.com"],
    ["a.example:65535", "a.example", 65_535],
    ["0x7f.1:80", "127.0.0.1", 80],
    ["::1", "::1"],
    ["[::FFFF:1.2.3.4]:8", "::ffff:102:304", 8],
    ["*", "*"],
    ["*:443", "*", 443],
    ["*.a.example", "*.a.example"],
    [longest, longest],
  ])("%s is read", (entry, host, port) => expect(readHostPattern(entry)).toEqual({ host, port }));

  test.each([
    ...["", "a:0", "a:65536", "a:b", "a/b", "me@a", "a..b", "a!", "!a", "[1]", "a%", `a${longest}`, "a".repeat(64)],
    ...["*.", "*a", "*a.b", "*a*", "a*", "*.*", "*:0"],
  ])("%j is refused", (entry) => expect(readHostPattern(entry)).toBeUndefined());
});

describe("paths", () => {
  const target = (path) => pathTarget({ path, root: "/me/app", access: "read" }, "/me");

  test.each([
    ["/me/app", ".", "./"],
    ["/me/app/a [b]", "a [b]", "./a \\[b\\]"],
    ["/me/app/..a/b..", "..a/b..", "./..a/b.."],
    ["/me", "/me", "/me"],
    ["/me/app/a ", "a ", undefined],
  ])("%s is shown as %s, and offered as %s", (path, label, suggestion) => {
    expect(target(path)).toMatchObject({ label, suggestion });
  });

  test.each([
    ["keys", "/etc/keys/a", true, false],
    ["keys//", "/me/app/a/keys/b", true, true],
    ["keys/", "/etc/keys/a", true, false],
    ["etc/keys", "/etc/keys/a", false, false],
    ["etc/**/a", "/etc/keys/a", false, false],
    ["~", "/me/a", true, true],
    ["~/b", "/me/a", false, false],
    ["~a", "/me/app/~a", true, true],
    ["a~", "/me/app/a~", true, true],
    ["/", "/etc/a", true, true],
    ["me", "/me/app/a", false, false],
  ])("the pattern %s on %s: caught %s, allowed %s", (pattern, path, caught, allowed) => {
    expect([target(path).restrictedBy(pattern), target(path).allowedBy(pattern)]).toEqual([caught, allowed]);
  });
});

test.each([
  ["ls -l a", "ls *"],
  ["ls -m a", "ls *"],
  ["cargo test a", "cargo test *"],
  ["terraform plan a", "terraform plan *"],
  ["git", "git"],
  ["git -C a push", "git -C a push"],
  ["git a\tb c", "git a b c"],
  ["npm run", "npm run"],
  ["npm exec -y a", "npm exec -y a"],
  ["node a.js b", "node a.js *"],
  ["nodemon a", "nodemon *"],
  ["mynode a", "mynode *"],
  ["sh a b", "sh a *"],
  ["python3.12 -m -x", "python3.12 -m -x"],
  ["curl a", "curl a"],
  ["curl \ta\t", "curl a"],
  ["git a\0", undefined],
  [`rm ${"a".repeat(997)}`, `rm ${"a".repeat(997)}`],
  [`rm ${"a".repeat(998)}`, undefined],
])("approving %j offers %j", (command, pattern) => {
  const words = command.split(" ");
  expect(suggestPattern(words[0], [], words)).toBe(pattern);
});

test("a rule is read as people type it, and a wrong one is refused with its cause", () => {
  expect(parseRule(" Bash ( a (b) ) ")).toEqual({ text: "Bash ( a (b) )", tool: "bash", pattern: "a (b)" });
  expect([" a ", "a b", "a(b)c"].map(isRule)).toEqual([true, false, false]);
  expect(() => checkPermissions({ allow: ["a"], ask: undefined, deny: [] })).not.toThrow();
  for (const [permissions, cause] of [
    [{ deny: [5] }, /5 is not a rule\. Write/],
    [{ deny: "a" }, /list of rules for "deny"/],
    [{ denny: [] }, /"denny"/],
    [{ when: "often" }, /"often"\. Use never, needed/],
  ])
    expect(() => checkPermissions(permissions)).toThrow(cause);
});
