// What the command parses and prints, on arbitrary text.
import { execFileSync } from "node:child_process";
import { visibleWidth } from "@earendil-works/pi-tui";
import { InvalidArgumentError } from "commander";
import fc from "fast-check";
import { expect, test } from "vitest";
import { commandLine } from "../../src/cli/command-line.ts";
import { count, duration, httpUrl, jsonValue, modelId, upTo } from "../../src/cli/flags.ts";
import { excerpt, printable } from "../../src/cli/output.ts";
import { imagesIn } from "../../src/cli/terminal/composer.ts";
import {
  definitionList,
  listing,
  note,
  patch,
  reasoning,
  reply,
  userMessage,
} from "../../src/cli/terminal/view/blocks.ts";
import { breakAt, fitted, safe, showInvisibles } from "../../src/cli/terminal/view/layout.ts";
import { markdown } from "../../src/cli/terminal/view/markdown.ts";
import { withoutCredentials } from "../../src/host/credentials.ts";

const RUNS = { seed: 1, numRuns: Number(process.env.FUZZ_RUNS ?? 200) };
const TIME = { timeout: Math.max(240_000, RUNS.numRuns * 30) };

const PIECES = [
  ..."'\"\\$`!*~#=%@;&|<>(){}[]- \t\r\n\x07\x1b\x9b\u2028\u202e\u200b\u0301日😀",
  ...[
    "\x1b[2J",
    "\x1b]8;;",
    "```js\n",
    "| a |\n|-|\n",
    "> ",
    "1. ",
    "**",
    "](",
    "&#27;",
    "&#x9b;",
    "a.png",
    "1e9",
    "9".repeat(20),
    "s",
  ],
];
const text = fc.string({
  unit: fc.oneof(fc.constantFrom(...PIECES), fc.string({ unit: "binary", maxLength: 3 })),
  maxLength: 24,
});
const OBEYED = /[^\P{Cc}\t\n]|[\u2028-\u202e\u2066-\u2069]/u;

test("a shell reads a printed command as the words that it was made of", TIME, () => {
  const words = fc.sample(text, RUNS).map((word) => word.replaceAll("\0", ""));
  const lines = words.map((word) => commandLine(["run", word]).replace(/^(npx )?perdure/, "last"));
  const input = `last() { shift $(($# - 1)); printf '%s\\0' "$1"; }\n${lines.join("\n")}`;
  expect(execFileSync("sh", { input, encoding: "utf8", maxBuffer: 1e9 }).split("\0").slice(0, -1)).toEqual(words);
});

test("no password outlives withoutCredentials, even in an address that is no URL", TIME, () => {
  const around = fc.string({ unit: fc.constantFrom(..."ab:@ %[é!$"), maxLength: 4 });
  const host = fc.constantFrom("db", "db:5432", "[::1]", "", "one:1,two:2");
  const scheme = fc.constantFrom("postgres", "https");
  const property = fc.property(scheme, around, around, host, (scheme, before, after, host) => {
    const address = `${scheme}://me:${before}hunter2${after}@${host}/v1?a=1&password=hunter2&sslpassword=hunter2`;
    expect(withoutCredentials(address)).not.toContain("hunter2");
  });
  fc.assert(property, RUNS);
  expect(withoutCredentials("postgres://me:x@/db?host=/run")).toBe("postgres://me@/db?host=/run");
});

test("a flag's value is taken or refused, and a number is one that JSON can store", TIME, () => {
  const parser = fc.constantFrom<(text: string) => unknown>(count, duration, upTo(65_535), modelId, httpUrl, jsonValue);
  const numeric = fc.stringMatching(/^[-+ ]?\d{1,25}(\.\d*)?(e\d{1,3})? ?(ms|s|m|h|d|w)?$/);
  const property = fc.property(parser, fc.oneof(text, numeric), (parse, given) => {
    let value: unknown;
    try {
      value = parse(given);
    } catch (error) {
      return void expect(error).toBeInstanceOf(InvalidArgumentError);
    }
    if (parse !== jsonValue && typeof value === "number") expect(value >= 0 && Number.isFinite(value)).toBe(true);
  });
  fc.assert(property, RUNS);
});

test("printable text holds nothing that a terminal obeys", TIME, () => {
  const property = fc.property(text, fc.integer({ min: 1, max: 30 }), (given, length) => {
    expect(printable(given) + showInvisibles(given)).not.toMatch(OBEYED);
    expect(excerpt(given, length)).not.toMatch(/[\p{Cc}\u2028-\u202e]/u);
    expect([...excerpt(given, length)].length).toBeLessThanOrEqual(length);
    expect(imagesIn(given)).toEqual([]);
  });
  fc.assert(property, RUNS);
});

test("a line that is broken at the edge loses nothing", TIME, () => {
  const property = fc.property(text, fc.integer({ min: 2, max: 30 }), (given, width) => {
    const line = safe(given).replaceAll("\n", "");
    expect(breakAt(line, width).join("")).toBe(line);
  });
  fc.assert(property, RUNS);
});

test("every block draws any text within the page, with no escape but its own styles", TIME, () => {
  const asReply = (one: string) => reply(one, markdown());
  const asDefinition = (one: string) => definitionList([["a", one]]);
  const block = fc.constantFrom(userMessage, asReply, reasoning, note, listing, patch, asDefinition);
  const property = fc.property(
    block,
    text,
    fc.integer({ min: 4, max: 60 }),
    fc.boolean(),
    (make, given, width, unfolded) => {
      for (const line of fitted(make(given), { width, unfolded })) {
        expect(line).not.toContain("cannot be shown");
        // biome-ignore lint/suspicious/noControlCharactersInRegex: styles are escape sequences
        expect(line.replace(/\x1b\[[\d;]*m/g, "")).not.toMatch(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/u);
        expect(visibleWidth(line)).toBeLessThanOrEqual(width);
      }
    },
  );
  fc.assert(property, RUNS);
});
