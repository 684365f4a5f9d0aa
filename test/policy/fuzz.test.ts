import { spawnSync } from "node:child_process";
import { chmodSync } from "node:fs";
import fc from "fast-check";
import { expect } from "vitest";
import { commandTargets } from "../../src/policy/command.ts";
import { pathTarget } from "../../src/policy/path.ts";
import { isRule, type Permissions, parseRule } from "../../src/policy/permission.ts";
import { covers, rulesOf } from "../../src/policy/rules.ts";
import { ruleVerdict } from "../../src/policy/verdict.ts";
import { escapePattern, matches, mayMatch, splitPattern, UNKNOWN } from "../../src/policy/wildcard.ts";
import { patternsOf } from "../../src/sandbox/layout/denials.ts";
import { matcher } from "../../src/sandbox/protocol/file-rules.ts";
import { test } from "../support/world.ts";

const numRuns = Number(process.env.FUZZ_RUNS ?? 200);
const runs = { seed: Number(process.env.SEED ?? 1), numRuns };
const timeout = 300 * numRuns;

const soup = (pieces: string[], maxLength = 10) => fc.string({ unit: fc.constantFrom(...pieces), maxLength });
const ROOT = "/no such/my (app)";
const HOME = "/no such/home";

const onCommand = (text: string, permissions: Permissions, grants: string[] = []) => {
  const targets = commandTargets({ kind: "command", text, root: ROOT }, HOME);
  return ruleVerdict(permissions, { tool: "bash", readOnly: false, targets }, rulesOf(grants));
};

// Bash runs these, so they hold no loop, no function, no absolute path and no redirect that writes.
const LOOSE = [..." \t\n;|&#\\'\"`$(){}[]=*?!~:,-+%@<\r", "\\\n", "a", "1", "E", "\nE\n", "2>&1", "a=", "$a", "\u00a0"];
const PREFIXES =
  "env,env -S,env -i,eval,command,command -p,builtin,exec,time,coproc,nice,xargs,bash -c,bash +n -c,bash -s,trap,let,:";
const PAIRS = [
  ...["$(…)", "`…`", '"…"', "'…'", "$'…'", '$"…"', "(…)", "{ …; }", "<(…)", "$((…))", "((…))", "$[…]", "[[ … ]]"],
  ...[":-…", "#…", "/…/b", "/b/…", ":…", "[…]", "^…", ":+…"].flatMap((inner) => [`\${a${inner}}`, `\${PWD${inner}}`]),
  ...["a=(…)", "a[…]=1", "{b,…}", "@(…)", ": <<E\n…\nE\n", ": <<-'E'\n…\n\tE\n", "bash <<E\n…\nE\n", "bash <<<…"],
  ...["case a in a) …;; esac", "case … in a) esac", "if …; then :; fi", "for b in …; do :; done", "[[ a =~ … ]]"],
].map((pair) => pair.split("…"));

const { script } = fc.letrec<{ script: string; piece: string }>((tie) => ({
  script: fc.array(tie("piece"), { minLength: 1, maxLength: 3 }).map((pieces) => pieces.join("")),
  piece: fc.oneof(
    { maxDepth: 3 },
    { weight: 3, arbitrary: fc.constantFrom("stub", "stub ", " stub", "$(stub)", "`stub`") },
    { weight: 3, arbitrary: fc.constantFrom(...LOOSE) },
    { weight: 1, arbitrary: fc.constantFrom(...PREFIXES.split(",")).map((prefix) => `${prefix} `) },
    {
      weight: 5,
      arbitrary: fc.tuple(fc.constantFrom(...PAIRS), tie("script")).map(([pair, inner]) => pair.join(inner)),
    },
  ),
}));

test("what a deny rule lets through never runs the denied program in bash", { timeout }, ({ world }) => {
  // The flag tells a run of the program from `bash stub`, which reads it as a script. No rule sees inside a script.
  chmodSync(world.write("bin/stub", "#!/bin/sh -u\ncase $- in *u*) echo >> ran; esac\n"), 0o755);
  world.shell('for name in bash env nice xargs; do ln -s "$(command -v $name)" bin; done');
  const letThrough = script.filter((text) => onCommand(text, { deny: ["bash(stub *)"] }).verdict === "allow");
  const property = fc.property(
    letThrough.filter((text) => text.includes("stub")),
    (text) => {
      world.write("ran", "");
      const options = { cwd: world.workspace, env: { PATH: world.path("bin") }, timeout: 30_000 };
      spawnSync(world.path("bin/bash"), ["--norc", "-c", "--", text], {
        ...options,
        stdio: ["ignore", "pipe", "pipe"],
      });
      expect(world.read("ran")).toBe("");
    },
  );
  fc.assert(property, runs);
});

const anyCommand = fc.oneof(script, soup([...LOOSE, "stub", "git ", "rm ", ">", "/", "..", "\0", "\ud800", "é"], 14));

test("any command gets a verdict, and the rules offered with a question then allow it", { timeout }, () => {
  const property = fc.property(anyCommand, (text) => {
    onCommand(text, { deny: ["bash(rm *)", "write(*.pem)"], ask: ["bash(git *)", "read(~/a/**)"] });
    const asked = onCommand(text, { when: "always" });
    if (asked.verdict === "ask" && asked.rules) {
      expect(onCommand(text, { when: "always" }, asked.rules)).toEqual({ verdict: "allow" });
    }
  });
  fc.assert(property, runs);
});

const PATTERN = [..."ab*/.~()[]{},!+@|?\\\"' \n", "**", "é", "e\u0301", "\0"];

test("any text is a rule that can be applied, or is refused by name", { timeout }, () => {
  const tool = fc.constantFrom("bash", "READ", "write", "*", "", "a b", "mcp__*");
  const text = fc.oneof(
    soup(PATTERN),
    fc.tuple(tool, soup(PATTERN)).map(([name, pattern]) => `${name}(${pattern})`),
  );
  const property = fc.property(text, (given) => {
    if (!isRule(given))
      return void expect(() => parseRule(given)).toThrow(expect.objectContaining({ code: "invalid-rule" }));
    const rule = parseRule(given);
    expect(parseRule(rule.text)).toEqual(rule);
    expect(covers(rule, rule)).toBe(true);
    onCommand("a b < a > b/a", { deny: [given], allow: [given], when: "always" });
  });
  fc.assert(property, runs);
});

test("wildcards agree with regular expressions", { timeout }, () => {
  const word = soup([..."ab*\\\"'\n"], 3);
  const property = fc.property(fc.array(word, { minLength: 1, maxLength: 4 }), word, word, word, (pieces, ...three) => {
    const pattern = splitPattern(pieces.map(escapePattern).join("*"));
    const reference = new RegExp(`^${pieces.map((piece) => piece.replace(/[*\\]/g, "\\$&")).join(".*")}$`, "s");
    expect(matches(pattern, three.join(""))).toBe(reference.test(three.join("")));
    if (reference.test(three.join(""))) expect(mayMatch(pattern, three.with(1, UNKNOWN).join(""))).toBe(true);
  });
  fc.assert(property, runs);
});

test("the rules and the sandbox read a glob in the same way", { timeout }, () => {
  const names = ["a", "b.pem", ".env", "[id]", "(shop)", "a\nb", "!a", "é", "e\u0301", "A"];
  const segment = fc.constantFrom(...names, "*", "**", "*.pem", "?", "{a,.env}", "[aA]", "\\[id\\]", "a*");
  const glob = fc
    .tuple(
      fc.constantFrom("", "", "./", "~/", "../home/"),
      fc.array(segment, { minLength: 1, maxLength: 3 }),
      fc.constantFrom("", "/"),
    )
    .map(([start, segments, end]) => start + segments.join("/") + end);
  const path = fc.array(fc.constantFrom(...names), { minLength: 1, maxLength: 3 }).map((parts) => parts.join("/"));
  const property = fc.property(glob, path, (pattern, name) => {
    const path = `${/^(~|\.\.)/.test(pattern) ? HOME : ROOT}/${name}`;
    const byRule = pathTarget({ kind: "path", path, root: ROOT, access: "read" }, HOME).restrictedBy(pattern);
    const byWall = patternsOf(pattern, [ROOT], HOME).some((one) => matcher(one)(path));
    // The sandbox hides a folder to hide all that is in it, and so a file of that name too.
    if (byRule || !/\*\*\/?$/.test(pattern)) expect(byWall).toBe(byRule);
  });
  fc.assert(property, runs);
});
