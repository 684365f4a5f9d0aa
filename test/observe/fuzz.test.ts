import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { PerdureError } from "../../src/index.ts";
import { loadCases } from "../../src/observe/index.ts";

const RUNS = { seed: 1, numRuns: Number(process.env.FUZZ_RUNS ?? 200) };

function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), "perdure-cases-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

const words = fc
  .string({ unit: fc.constantFrom("a", "é", "漢", " ", "\r\n", "//", '"', "\\"), maxLength: 8 })
  .map((text) => `x${text}`);
const grader = fc.oneof(fc.record({ command: words }), fc.record({ rubric: words }));
const cases = fc.record({
  prompt: fc.oneof(words, fc.array(words, { minLength: 1, maxLength: 2 })),
  graders: fc.array(grader, { minLength: 1, maxLength: 2 }),
});

test("a case reads the same however it was saved", async () => {
  const file = join(scratch(), "one.json");
  const saving = fc.tuple(fc.constantFrom("", "\ufeff"), fc.constantFrom("\n", "\r\n", "\r", " // note\r\n"));
  const property = fc.asyncProperty(cases, saving, async (written, [start, end]) => {
    writeFileSync(file, start + JSON.stringify(written, null, "\t").replaceAll("\n", end));
    expect(await loadCases(file)).toEqual([{ name: "one", ...written }]);
  });
  await fc.assert(property, RUNS);
});

test("a damaged case is still a case, or is refused by its file's name", async () => {
  const file = join(scratch(), "one.json");
  const fields = ['"timeout":-1,', '"timeout":[],', '"function":".",', '"workspace":"\\u0000",', '"__proto__":{},'];
  const damage = fc.tuple(fc.nat(), fc.nat(6), fc.constantFrom("", "[", "{}", "null", ",", '"', "/*", "\0", ...fields));
  const property = fc.asyncProperty(cases, damage, fc.boolean(), async (written, [place, lost, added], aligned) => {
    const text = JSON.stringify(written);
    const at = aligned ? text.lastIndexOf("{", place % text.length) + 1 : place % text.length;
    writeFileSync(file, text.slice(0, at) + added + text.slice(at + (aligned ? 0 : lost)));
    const outcome = await loadCases(file).catch((error: unknown) => error);
    if (outcome instanceof PerdureError) expect(outcome.message).toContain(file);
    else
      expect(outcome).toMatchObject([
        { prompt: expect.anything(), graders: expect.arrayContaining([expect.any(Object)]) },
      ]);
  });
  await fc.assert(property, RUNS);
});

test("a case's file is found in any letter case, and a path through a file is refused", async () => {
  const folder = scratch();
  for (const [name, file] of Object.entries({ a: "case.json", b: "Case.JSON" })) {
    mkdirSync(join(folder, name));
    writeFileSync(join(folder, name, file), '{ "prompt": "Go.", "graders": [{ "command": "true" }] }');
  }
  expect((await loadCases(folder)).map(({ name }) => name)).toEqual(["a", "b"]);
  await expect(loadCases(join(folder, "a/case.json/more"))).rejects.toMatchObject({ code: "invalid-case" });
});
