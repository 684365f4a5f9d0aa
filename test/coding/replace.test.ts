import { describe, expect, test } from "vitest";
import { replace } from "../../src/coding/tools/replace.ts";

const edited = (file: string, old_string: string, new_string: string, replace_all = false) =>
  replace(Buffer.from(file, "latin1"), { old_string, new_string, replace_all }).bytes.toString("latin1");

describe("an edit keeps every other byte", () => {
  test.each([
    ["a byte order mark and CRLF", "\xEF\xBB\xBFx\r\ny\r\n", "x\ny", "x\nw\nz", "\xEF\xBB\xBFx\r\nw\r\nz\r\n"],
    ["CRLF, when one line becomes two", "x\r\ny", "y", "y\nz", "x\r\ny\r\nz"],
    ["CRLF, when a line goes", "x\r\ny\r\nz\r\n", "\ny", "", "x\r\nz\r\n"],
    ["mixed line ends", "x\r\ny\nz\r\n", "x\ny\nz", "x\nY\nz", "x\r\nY\nz\r\n"],
    ["LF, when the model sends CRLF", "x\ny\n", "x\r\ny", "x\r\nw\r\ny", "x\nw\ny\n"],
    ["Latin-1", "\xFCber\nn = 1", "1", "2", "\xFCber\nn = 2"],
    ["characters that share their first byte", "\xC3\xA9", "é", "è", "\xC3\xA8"],
    ["dollar signs", "price", "price", "$& $'", "$& $'"],
  ])("%s", (_, file, old, next, expected) => expect(edited(file, old, next)).toBe(expected));
});

test("line ends change when the model spells them out", () => {
  expect(edited("x\r\ny\r\n", "\r\n", "\n", true)).toBe("x\ny\n");
});

describe("a failed edit says how to fix it", () => {
  const file = "import os\n\ndef total(items):\n\treturn sum(items)\n";
  test.each([
    ["x\ny\nx\n", "x", /occurs 2 times \(line 1, 3\)/],
    ["aaa", "aa", /occurs 2 times/],
    [file, "def total(items):\n    return sum(items)", /Only white space differs.*3\tdef total.*4\t\treturn/s],
    [file, "def totals(item):", /nearest match is:\n3\tdef total\(items\):$/],
    [file, "3\tdef total(items):", /Leave out the line numbers/],
    [file, "zzzzqqqq", /Nothing in the file is like it/],
    ["caf\xE9 au lait", "caf\uFFFD au lait", /not UTF-8/],
    ["\xFF\xFEa\0b\0\n\0", "ab", /not UTF-8, such as UTF-16/],
    ["\xFF\xFEa\0b\0\n\0", "a", /not UTF-8, such as UTF-16/],
    ["cafe\xCC\x81 au lait", "café au lait", /Unicode form/],
    ["x\ry\r", "x\ny", /lone carriage return/],
    [file, "DEF TOTAL(items):", /Only letter case differs/],
    [file, "", /use write/],
  ])("%j, for %j", (content, old, message) => expect(() => edited(content, old, "new")).toThrow(message));
});
