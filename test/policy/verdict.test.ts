// How rules, grants and a tool's own asks become one verdict.
import { expect, test } from "vitest";
import { parseRule } from "../../src/policy/permission.ts";
import { covers, needsTargets, rulesOf, strictest } from "../../src/policy/rules.ts";
import { targetsOf } from "../../src/policy/target.ts";
import {
  approvalVerdict,
  deniedByRule,
  denyInsteadOfAsking,
  ruleVerdict,
  unlessCovered,
} from "../../src/policy/verdict.ts";

const ALLOW = { verdict: "allow" };
const ask = (reason, more = {}) => ({ verdict: "ask", reason, ...more });
const call = async (tool, ...subjects) => ({ tool, readOnly: false, targets: await targetsOf(subjects, "/me") });
const command = (text, root = "/app") => call("bash", { kind: "command", text, root });
const bash = async (text, permissions) => ruleVerdict(permissions, await command(text), []);

test.each([
  ["A=1 rm $a", { deny: ["bash(A=1 *)"] }, 'The rule bash(A=1 *) denies "A=1 rm …".'],
  ["a > b", { deny: ["write(b)"] }, 'denies "> b"'],
  ["a < b", { deny: ["read(b)"] }, 'denies "< b"'],
  ["touch b", { deny: ["write(b)"] }, 'denies "b"'],
  [`a ${"b".repeat(300)}`, { deny: ["bash(a *)"] }, `denies "a ${"b".repeat(198)}…".`],
  ["a", { deny: ["bash"] }, "denies the tool bash"],
  ["a", { ask: ["bash(*)"] }, "asks about the tool bash"],
  ["a", { ask: ["bash(a)"] }, 'asks about "a"'],
  ["a $b", { ask: ["bash(a c)"] }, "may match the rule bash(a c)"],
  ["a $b", { ask: ["bash(a *)", "bash(a c)"] }, "The rule bash(a *) asks"],
  ["a", { when: "changes" }, 'asking is set to "changes"'],
  ["$a b", { ask: ["bash(c)"] }, 'What "… b" runs'],
  ["$a", { ask: ["bash(c)"], deny: ["bash(d)"] }, "run time"],
  ["$a", { allow: ["bash(*)", "bash(c)"] }, "run time"],
])("%j under %j: %s", async (text, permissions, reason) => {
  expect((await bash(text, permissions)).reason).toContain(reason);
});

test.each([
  ["$a", { allow: ["bash(*)"] }, "allow"],
  ["$a", { allow: ["bash"], deny: ["other"] }, "allow"],
  ["A=1", { deny: ["bash( *a)"] }, "allow"],
  ["a 'b \t c'", { deny: ["bash(a b c)"] }, "deny"],
  ["a ''", { deny: ["bash(a)"] }, "deny"],
  ["a b:*c", { deny: ["bash(a b:*c)"] }, "deny"],
  ["a b c", { deny: ["bash(a b:*c)"] }, "allow"],
  ['"$b"/a c', { deny: ["bash(rm *)"] }, "allow"],
  ["'a' | \"b\"", { deny: ["bash(a | b)"] }, "deny"],
  ["cd b; a > /app/c", { deny: ["write(./c)"] }, "deny"],
  ["cdx; xcd; A=1; a > c", { deny: ["write(./c)"] }, "deny"],
  ["a > ~", { deny: ["write(/me)"] }, "deny"],
  ["a > b~", { deny: ["write(./b~)"] }, "deny"],
  ["a > b", { deny: ["bash(b)"] }, "allow"],
  ["$b; a > c", { deny: ["write(./c)"] }, "allow"],
  ["tar -C x b", { deny: ["bash(tar b)"] }, "allow"],
  ["ab", { when: "always", allow: ["bash(a*)"] }, "allow"],
  ["a", { when: "always", allow: ["other(a)"] }, "ask"],
  ["", { when: "always", allow: ["bash"] }, "allow"],
])("%j under %j gives %s", async (text, permissions, expected) => {
  expect((await bash(text, permissions)).verdict).toBe(expected);
});

test.each([
  [": ; echo; false; pwd; true; a < ../in; a > out; touch ../b", "allow"],
  ["A=1 echo; a", "ask"],
  ["A='1 b' a", "ask"],
  ["'my app'", "allow"],
  ["pushd b; a > out", "ask"],
  ["a > ~you/out", "ask"],
  ["a > $b", "ask"],
  ["a > a", "allow"],
  ["out", "ask"],
])("where rules allow a few commands and the workspace's files, %j gives %s", async (text, expected) => {
  const allow = ["bash(a)", "bash(A=1 *b a)", "bash(my app)", "bash(pushd *)", "bash(touch *)", "write(./**)", "other"];
  expect((await bash(text, { when: "always", allow })).verdict).toBe(expected);
});

test("a redirect that cannot be placed is allowed by no path rule", async () => {
  const rules = { when: "always", allow: ["bash(a)", "write(/**)"] };
  const calls = [await call("bash", { kind: "command", text: "a > b" }), await command("cd b; a > c")];
  expect(calls.map((one) => ruleVerdict(rules, one, []).verdict)).toEqual(["ask", "ask"]);
  expect(await bash("cd b; a", rules)).toEqual(ALLOW);
});

test("rules are offered for the session only if every part of the call has one", async () => {
  const offered = async (one) => ruleVerdict({ when: "always" }, await one, []).rules;
  const text = (tool, ...texts) => call(tool, ...texts.map((text) => ({ kind: "text", text })));
  expect(await offered(command("a; rm $b"))).toBeUndefined();
  expect(await offered(command("'a\tb'"))).toBeUndefined();
  expect(await offered(command("A=1"))).toEqual(["bash(A=1)"]);
  expect(await offered(text("a*"))).toEqual(["a\\*"]);
  expect(await offered({ ...(await text("mail", "ann")), opaque: true })).toEqual(["mail"]);
  expect(await offered(text("no name", "a"))).toBeUndefined();
  expect(await bash("rm $b", { ask: ["bash(rm *)"] })).toEqual(ask(expect.any(String)));
  expect(ruleVerdict({ when: "changes" }, { ...(await text("a")), readOnly: true }, [])).toEqual(ALLOW);
  expect(ruleVerdict({ when: "always", allow: ["b"] }, await text("a"), []).verdict).toBe("ask");
});

test("only rules that name a tool stand in for its approval, and path rules only for its redirects", async () => {
  const deleting = await call("delete", { kind: "path", path: "/app/a", root: "/app", access: "write" });
  expect(approvalVerdict(deleting, rulesOf(["write(a)"]))).toMatchObject(ask("delete needs approval."));
  expect(approvalVerdict(deleting, rulesOf(["delete(a)"]))).toEqual(ALLOW);
  expect(approvalVerdict(await command("a > b"), rulesOf(["bash(a)", "write(b)"]))).toEqual(ALLOW);
});

test("an ask is lifted only if all its rules are granted, and denied if any is", () => {
  const asked = ask("Why.", { rules: ["net(a)", "net(b)", "net("] });
  const two = ask("Why.", { rules: asked.rules.slice(0, 2) });
  expect([unlessCovered(two, rulesOf(["net(a)"])), unlessCovered(two, rulesOf(["x", "net"]))]).toEqual([two, ALLOW]);
  expect(unlessCovered(asked, rulesOf(["net"]))).toBe(asked);
  const policies = [{}, { deny: ["other", "net(b)"] }];
  const denied = { verdict: "deny", reason: "The rule net(b) denies this call." };
  const verdicts = [
    asked,
    ask("", { sandboxRules: ["net(b)"] }),
    ask("", { rules: ["net(a)"] }),
    ask(""),
    ALLOW,
    undefined,
  ];
  expect(verdicts.map((one) => deniedByRule(one, policies))).toEqual([denied, denied, ...Array(4).fill(undefined)]);
  expect(deniedByRule(ALLOW, [{ deny: ["*"] }])).toBeUndefined();
});

test("with nobody to ask, an ask is a deny", () => {
  expect([ask("Why."), ALLOW].map(denyInsteadOfAsking)).toEqual([
    { verdict: "deny", reason: expect.stringMatching(/^Why\..*"never"/) },
    ALLOW,
  ]);
});

test("asks are joined, and one that no rule can settle makes the whole so", () => {
  const [a, b] = ["a", "b"].map((name) => ask(name, { rules: [name] }));
  expect(strictest([a, b, a, ALLOW])).toStrictEqual(ask("a b", { rules: ["a", "b"] }));
  expect(strictest([a, ask("b")])).toStrictEqual(ask("a b"));
  expect(strictest([a, ask("b", { sandboxRules: ["c"] })])).toStrictEqual(ask("a b", { sandboxRules: ["c"] }));
  const reasonFor = (letters) => strictest([...letters].map((letter) => ask(letter))).reason;
  expect([reasonFor("abcdefgh"), reasonFor("abcdefghij")]).toEqual(["a b c d e f g h", "a b c d e f g h And 2 more."]);
});

test.each([
  ["a(*)", "a", true],
  ["a(b)", "c(b)", false],
  ["a\\*(b)", "a\\*(b)", true],
  ["read(a/*)", "read(a/*)", true],
  ["read(a*)", "read(a/b)", false],
  ["a(b/*)", "a(b/../c)", false],
])("%s covers %s: %s", (wide, narrow, expected) => {
  expect(covers(parseRule(wide), parseRule(narrow))).toBe(expected);
});

test.each([
  [{ deny: ["x", "bash(a)"] }, false, true],
  [{ ask: ["bash(a)"] }, false, true],
  [{ allow: ["x", "bash(a)"] }, false, true],
  [{ deny: ["read(a)"] }, true, true],
  [{ deny: ["read(a)"] }, false, false],
  [{ deny: ["bash", "read", "x(a)"], allow: ["read(a)"] }, true, false],
])("under %j, with subjects %s, a call's targets are needed: %s", (permissions, hasSubjects, expected) => {
  expect(needsTargets(permissions, "bash", hasSubjects)).toBe(expected);
});
