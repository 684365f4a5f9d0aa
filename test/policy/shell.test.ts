// Builds commands at random, runs them in bash with programs that only record their arguments, and compares.

import { spawnSync } from "node:child_process";
import { chmodSync } from "node:fs";
import fc from "fast-check";
import { expect } from "vitest";
import { shellParts } from "../../src/policy/shell.ts";
import { matches, UNKNOWN } from "../../src/policy/wildcard.ts";
import { test } from "../support/world.ts";

const SEED = Number(process.env.SEED ?? 1);
const RUNS = Number(process.env.FUZZ_RUNS ?? 200);

const quote = (text: string) => `'${text.replaceAll("'", "'\\''")}'`;
const doubleQuote = (text: string) => `"${text.replace(/["$`\\]/g, "\\$&")}"`;
const backticks = (text: string) => `\`${text.replace(/[`\\$]/g, "\\$&")}\``;
const document = (text: string, delimiter = (word: string) => word) =>
  `<<${delimiter(`END${text.length}`)}\n${text}\nEND${text.length}\n`;

const NAMES = ["stub", "'stub'", '"st"ub', "s\\tub", "$'\\x73tub'", "st\\\nub", "bin/stub", '"$PWD"/bin/stub'];
const ARGUMENTS = [
  "-a",
  "'b c'",
  '"d;e"',
  "f\\ g",
  "'$(stub no)'",
  '"\\$(stub no)"',
  "a#b",
  '"$PWD"',
  "$'\\t'",
  "é",
  "if",
];
const WRAPPERS = [
  ...["env", "env -u A B=1", "env --unset=A --", "env --un A", "nice", "nice -n 1", "nice -n1", "nohup"],
  ...["timeout 60", "timeout -k 1 --signal KILL 60", "stdbuf -oL -e 0", "xargs -a line -n 9", "xargs -a line -I@"],
  ...["flock -s -E 9 line", "flock --shared --conflict-exit-code 9 line", "setsid -w", "ionice -t -c 3", "chrt -o 0"],
  ...["prlimit --core=0", "xargs -a line -eI", "xargs -a line -i@I"],
];

/** Each runs its command at least once, so what the parser finds and what runs must be the same. */
const AROUND: ((command: string) => string)[] = [
  (command) => `( ${command} )`,
  (command) => `{ ${command}; } 2>/dev/null`,
  (command) => `{ ${command} & wait; }`,
  (command) => `: $( ${command} )`,
  (command) => `: "a $( ${command} ) b"`,
  (command) => `: ${backticks(command)}`,
  (command) => `: \${unset:-$( ${command} )}`,
  (command) => `: "\${PWD/$( ${command} )/a}"`,
  (command) => `: \${PWD:1$( ${command} ):1}`,
  (command) => `: \${PWD[0$( ${command} )]%a}`,
  (command) => `: $((1 $( ${command} ) + 1))`,
  (command) => `: {a,$( ${command} )}`,
  (command) => `value=$( ${command} )`,
  (command) => `values=(a "$( ${command} )")`,
  (command) => `export value=$( ${command} )`,
  (command) => `: > "out$( ${command} )"`,
  (command) => `cat <( ${command} )`,
  (command) => `: <<< "$( ${command} )"`,
  (command) => `{ : ${document(`stub no $( ${command} )`)}}`,
  (command) => `{ : ${document("$(stub no); stub no", quote)}${command}; }`,
  (command) => `{ # stub no; $(stub no)\n${command}; }`,
  (command) => `[[ -z $( ${command} ) ]]`,
  (command) => `if ${command}; then :; fi`,
  (command) => `if false; then :; elif false; then :; else ${command}; fi`,
  (command) => `for item in a; do ${command}; done`,
  (command) => `for item in a$( ${command} ); do :; done`,
  (command) => `while :; do ${command}; break; done`,
  (command) => `case stub in (no) ;; stub) ${command};; esac`,
  (command) => `{ f${command.length}() { ${command}; }; f${command.length}; }`,
  (command) => `{ time ${command}; }`,
  (command) => `eval ${quote(command)}`,
  (command) => `bash -c ${quote(command)}`,
  (command) => `env bash -o pipefail -c ${doubleQuote(command)} name`,
  (command) => `bash <<< ${quote(command)}`,
  (command) => `{ bash ${document(command, quote)}}`,
  (command) => `bash -c ${quote(`trap ${quote(command)} EXIT`)}`,
  (command) => `find . -maxdepth 0 -exec bash -c ${quote(command)} \\;`,
];

const simple = fc
  .tuple(
    fc.constantFrom("", "A=1", "A='x y' 2>/dev/null", "command", "> out"),
    fc.uniqueArray(fc.constantFrom(...WRAPPERS), { maxLength: 2 }),
    fc.constantFrom(...NAMES),
    fc.nat(99_999).map((number) => `id${number}`),
    fc.array(fc.constantFrom(...ARGUMENTS), { maxLength: 3 }),
  )
  .map((words) => words.flat().join(" "));

function commands(depth: number): fc.Arbitrary<string> {
  if (depth === 0) return simple;
  const inner = commands(depth - 1);
  const operator = fc.constantFrom(";", "&&", "|", "\n", "&& false ||");
  return fc.oneof(
    { weight: 1, arbitrary: simple },
    { weight: 2, arbitrary: fc.tuple(inner, operator, inner).map((pieces) => `{ ${pieces.join(" ")}; }`) },
    { weight: 6, arbitrary: fc.tuple(fc.constantFrom(...AROUND), inner).map(([around, command]) => around(command)) },
  );
}

test(
  "the parser finds every program that bash runs, with its arguments, and no other",
  ({ world }) => {
    chmodSync(world.write("bin/stub", '#!/bin/sh\nIFS="|"\nprintf "%s\\n" "$*" >> "$RECORD"\n'), 0o755);
    world.write("line", "more\n");
    const env = { ...world.env, PATH: `${world.path("bin")}:${world.env.PATH}`, RECORD: world.path("record") };

    const agrees = (command: string) => {
      world.write("record", "");
      const { stderr } = spawnSync("bash", ["-c", command], {
        cwd: world.workspace,
        env,
        encoding: "utf8",
        stdio: ["ignore", "pipe", "pipe"],
      });
      // Bash itself rejects a few of the nestings.
      fc.pre(!/syntax error|unexpected EOF|bad substitution/.test(stderr));
      const ran = world.read("record").split("\n").slice(0, -1);

      const parts = shellParts(command);
      const found = parts.flatMap((part) => {
        const [name, ...rest] = part.kind === "run" ? part.words.map((word) => word.text) : [];
        return name?.endsWith("stub") ? [rest.join("|").replaceAll(`|${UNKNOWN}`, UNKNOWN).split(UNKNOWN)] : [];
      });
      expect(parts.filter(({ kind }) => kind === "unreadable")).toEqual([]);
      expect(ran.length).toBeGreaterThan(0);
      expect(ran.filter((line) => !found.some((pieces) => matches(pieces, line)))).toEqual([]);
      expect(found.filter((pieces) => !ran.some((line) => matches(pieces, line)))).toEqual([]);
    };
    fc.assert(fc.property(commands(3), agrees), { seed: SEED, numRuns: RUNS });
  },
  600 * RUNS,
);
