import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { PROJECT } from "../support/world.ts";
import { pages, read } from "./pages.ts";

const prose = (page: string) => read(page).replace(/^```[\s\S]*?^```/gm, "");

/** The anchors that GitHub gives a page's headings. */
const anchorsOf = (page: string) =>
  [...prose(page).matchAll(/^#+ (.+)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

const linksOf = (page: string) =>
  [...prose(page).matchAll(/\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)/g)].map(([, path, anchor]) => ({
    target: path ? join(dirname(page), path) : page,
    anchor,
  }));

test.for(pages)("the links of %s lead to files and headings that exist", (page) => {
  const broken = linksOf(page).filter(
    ({ target, anchor }) => !existsSync(join(PROJECT, target)) || (anchor && !anchorsOf(target).includes(anchor)),
  );
  expect(broken).toEqual([]);
});

test("the README links to every page of the manual", () => {
  const linked = linksOf("README.md").map(({ target }) => target);
  expect(pages.filter((page) => page.startsWith("docs/") && !linked.includes(page))).toEqual([]);
});

test("the table of events has every type of event, and no other", () => {
  const declared = read("src/core/events.ts").match(/^export interface EventData \{[\s\S]*?^\}/m)?.[0] ?? "";
  const types = [...declared.matchAll(/^ {2}"?([\w.]+)"?:/gm)].map(([, type]) => type);
  const [table] = read("docs/reference/events.md").split("\n## ");
  const rows = [...table.matchAll(/^\| (.+?) \|/gm)].slice(2);
  expect(types).toContain("call.started");
  expect(rows.flatMap(([, cell]) => cell.match(/[\w.]+/g)).sort()).toEqual(types.sort());
});

test("the manual names everything that the package exports", () => {
  const manual = pages.filter((page) => page.startsWith("docs/")).map(read);
  const words = new Set(manual.join("\n").match(/\w+/g));
  const exported = [...read("test/release/api.txt").matchAll(/^(?!\$).*\b(\w+)$/gm)].map(([, name]) => name);
  expect(exported).toContain("codingAgent");
  expect(exported.filter((name) => !words.has(name))).toEqual([]);
});

test("each claim of the threat model names a test that exists", () => {
  const claims = [...read("SECURITY.md").matchAll(/\| `(\S+\.ts)` \| (.+) \|$/gm)];
  const missing = claims.filter(([, file, title]) => !read(join("test", file)).includes(`"${title}"`));
  expect(claims.length).toBeGreaterThan(20);
  expect(missing.map((claim) => claim[2])).toEqual([]);
});
