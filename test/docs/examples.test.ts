import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "vitest";
import { PROJECT, test } from "../support/world.ts";

const pages = [".", "docs", "docs/guides", "docs/reference", "clients/python"].flatMap((folder) =>
  readdirSync(join(PROJECT, folder))
    .filter((name) => name.endsWith(".md"))
    .map((name) => join(folder, name)),
);

// A block is a whole program if it is marked as JavaScript and imports from Perdure. A fragment is marked `ts`.
for (const page of pages) {
  const text = readFileSync(join(PROJECT, page), "utf8");
  const programs = [...text.matchAll(/^```js\n(import [\s\S]*?)^```/gm)].map((match) => match[1]);
  for (const [n, program] of programs.entries()) {
    test(`example ${n + 1} of ${page} runs`, async ({ world }) => {
      expect(program, "an example that is run may name no outside host").not.toMatch(/:\/\/(?!localhost|127\.0\.0\.1)/);
      world.shell(`ln -s '${join(PROJECT, "node_modules/zod")}' ../app/node_modules/zod`);
      await world.start(process.execPath, world.module(program)).exits(0);
    });
  }

  test(`the links of ${page} lead somewhere`, () => {
    const targets = [...text.matchAll(/\]\((?!https?:|#)([^)#\s]+)/g)].map((match) => match[1]);
    expect(targets.filter((target) => !existsSync(join(PROJECT, dirname(page), target)))).toEqual([]);
  });
}

test("each claim of the threat model names a test that exists", () => {
  const claims = [
    ...readFileSync(join(PROJECT, "docs/reference/security.md"), "utf8").matchAll(/\| `(\S+\.ts)` \| (.+) \|$/gm),
  ];
  const missing = claims.filter(
    ([, file, title]) => !readFileSync(join(PROJECT, "test", file), "utf8").includes(`"${title}"`),
  );
  expect(claims.length).toBeGreaterThan(20);
  expect(missing.map((claim) => claim[2])).toEqual([]);
});
