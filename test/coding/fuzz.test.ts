import fc from "fast-check";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { parseFeatures } from "../../src/coding/goal/features.ts";
import { parseFrontMatter } from "../../src/coding/knowledge/front-matter.ts";
import { decode } from "../../src/coding/knowledge/guarded-read.ts";
import { reapplyChange } from "../../src/coding/knowledge/memory-diff.ts";
import { replace } from "../../src/coding/tools/replace.ts";

const numRuns = Number(process.env.FUZZ_RUNS ?? 200);
const runs = { seed: Number(process.env.SEED ?? 1), numRuns };
const timeout = Math.max(240_000, 300 * numRuns);

const soup = (pieces: string[], maxLength = 12) => fc.string({ unit: fc.constantFrom(...pieces), maxLength });
const crlf = (text: string) => text.replaceAll("\n", "\r\n");

test("an edit is a plain replacement, in a file with either line end", { timeout }, () => {
  const text = soup([..."ab\n", "é", "è", "😀", "$&"], 8);
  const property = fc.property(text, text, text, text, fc.boolean(), (before, old, after, next, replace_all) => {
    fc.pre(old !== "" && old !== next);
    const file = `\ufeff${before}${old}${after}\n`;
    const edited = (source: string) =>
      `${replace(Buffer.from(source), { old_string: old, new_string: next, replace_all }).bytes}`;
    if (!replace_all && file.indexOf(old) !== file.lastIndexOf(old))
      return void expect(() => edited(crlf(file))).toThrow(/occurs/);
    const expected = file.split(old).join(next);
    expect([edited(file), edited(crlf(file))]).toEqual([expected, crlf(expected)]);
  });
  fc.assert(property, runs);
});

test("an edit of any bytes is refused, or changes nothing but the text and its line ends", { timeout }, () => {
  const text = soup([..."ab\n\r"], 3);
  const property = fc.property(soup([..."ab\n\r\0\xff\xc3", "\r\n"]), text, text, (file, old_string, new_string) => {
    const flat = (source: string) => source.replaceAll("\r", "");
    let result: string;
    try {
      result = replace(Buffer.from(file, "latin1"), { old_string, new_string }).bytes.toString("latin1");
    } catch (error) {
      return void expect(error).toMatchObject({ code: "edit-refused" });
    }
    const [source, old, next] = [flat(file), flat(old_string), flat(new_string)];
    const places = [...Array(source.length + 1).keys()].filter((at) => source.startsWith(old, at));
    expect(places.map((at) => source.slice(0, at) + next + source.slice(at + old.length))).toContain(flat(result));
  });
  fc.assert(property, runs);
});

const YAML = [..."a :#-'\"[]{}&*!|>%?,\t\n", "---", "\n---\n", "é", "名", "\u2028", "name: ", "description: ", "\n  "];

test("front matter gives back what YAML wrote, however the file is saved", { timeout }, async () => {
  const description = soup(YAML).filter((text) => text.trim() !== "");
  const property = fc.asyncProperty(description, soup(YAML), fc.boolean(), async (description, body, windows) => {
    const text = `---\n${stringify({ name: "名-1", description })}---\n${body}`;
    const parsed = await parseFrontMatter(decode(Buffer.from(windows ? `\ufeff${crlf(text)}` : text)), "other");
    expect(parsed).toMatchObject({
      name: "名-1",
      description: description.replace(/\s+/g, " ").trim(),
      body: body.trim(),
    });
  });
  await fc.assert(property, runs);
});

test("any front matter gives a name and one line, or a reason of ours", { timeout }, async () => {
  const property = fc.asyncProperty(soup(YAML), soup(YAML, 4), async (first, second) => {
    await parseFrontMatter(`---\ndescription: ${first}\n${second}\n---\n`, "a").then(
      ({ name, description }) => expect(`${name}/${description}`).toMatch(/^.+\/.+$/),
      (error) => expect(error.message).toMatch(/^its? .*$/),
    );
  });
  await fc.assert(property, runs);
});

test("a change to memory is merged with later lines, and so is its reversal", { timeout }, () => {
  const lines = (...choices: string[]) =>
    soup(
      choices.map((line) => `${line}\n`),
      5,
    );
  const own = lines("a", "b", "", "-a", "+a", "\\ No newline at end of file", "@@");
  const property = fc.property(own, own, lines("later"), (before, after, later) => {
    const sorted = (text?: string) => text?.split("\n").sort();
    expect(sorted(reapplyChange({ before, after }, before + later))).toEqual(sorted(after + later));
    expect(sorted(reapplyChange({ before, after }, later + before))).toEqual(sorted(later + after));
  });
  fc.assert(property, runs);
});

test("a feature list is whole and unchecked, or its error is named", { timeout }, () => {
  const feature = fc.record({ name: fc.jsonValue(), check: fc.string(), passing: fc.boolean() }, { requiredKeys: [] });
  const list = fc.array(fc.oneof(feature, fc.jsonValue()), { maxLength: 2 }).map((items) => JSON.stringify(items));
  const property = fc.property(fc.oneof(list, fc.json(), fc.string()), (source) => {
    const parsed = parseFeatures(`\ufeff${source}\r\n`);
    const words = expect.stringMatching(/\S/);
    if (typeof parsed === "string") expect(parsed).toMatch(/^(It|Feature) /);
    else expect(parsed).toEqual(JSON.parse(source).map(() => ({ name: words, check: words, passing: false })));
  });
  fc.assert(property, runs);
});
