import { spawnSync } from "node:child_process";
import { readdirSync, rmSync } from "node:fs";
import fc from "fast-check";
import { afterEach, expect, vi } from "vitest";
import { PerdureError } from "../../src/core/errors.ts";
import { Bucket, readListing } from "../../src/store/bucket.ts";
import { rebaseRules } from "../../src/workspace/ignore.ts";
import { collectOutputs } from "../../src/workspace/manifest.ts";
import { joinNul, rawPath, readablePath, splitNul } from "../../src/workspace/paths.ts";
import { Snapshots } from "../../src/workspace/snapshots.ts";
import { test } from "../support/world.ts";

const RUNS = Number(process.env.FUZZ_RUNS ?? 200);
const RUN = { seed: 1, numRuns: RUNS };
const LONG = { timeout: 240_000 + RUNS * 50 };

afterEach(() => void vi.unstubAllEnvs());

const joined = (parts: string[], by = "", maxLength = 8) =>
  fc.array(fc.constantFrom(...parts), { minLength: 1, maxLength }).map((some) => some.join(by));

function refusal(error: unknown): void {
  if (!(error instanceof PerdureError)) throw error;
}

test("an outer folder's rules ignore in a workspace what git ignores there", LONG, ({ world }) => {
  const NAMES = ["a", "b", "ab", ".c", "d e", "(f)", "g+"];
  const steps = joined([...NAMES, "*", "**", "a*", "?", "[ab]", "[!a]", "[^b]", "*b", "\\a", "{a,b}", "a|b"], "/", 4);
  const rule = fc.tuple(fc.constantFrom("", "", "!", "/", "!/"), steps, fc.constantFrom("", "", "/", " ", "/ ", "\r"));
  // A rule for everything is dropped on purpose.
  const lines = rule.map((parts) => parts.join("")).filter((line) => !/(^!?|\/)\*+\s*$/.test(line));
  const path = joined(NAMES, "/", 2);
  const one = fc.record({
    rules: fc.array(lines, { minLength: 1, maxLength: 4 }),
    below: path,
    path: joined(NAMES, "/", 3),
  });
  world.shell("git init -q");
  // One run of git judges many cases.
  for (let seed = 0; seed < RUNS; seed += 200) {
    const cases = fc.sample(one, { seed, numRuns: 200 });
    const asked = cases.flatMap(({ rules, below, path }, n) => {
      world.write(`outer${n}/.gitignore`, `${rules.join("\n")}\n`);
      world.write(`inner${n}/.gitignore`, rebaseRules(`${rules.join("\n")}\n`, below).join("\n"));
      return [`outer${n}/${below}/${path}`, `inner${n}/${path}`];
    });
    for (const [n, { below }] of cases.entries()) world.write(`outer${n}/${below}/.keep`, "");
    const input = joinNul([...asked, ...cases.map(({ below }, n) => `outer${n}/${below}`)]);
    const { stdout } = spawnSync("git", ["check-ignore", "-z", "--stdin"], {
      cwd: world.workspace,
      env: world.env,
      input,
    });
    const ignored = new Set(splitNul(stdout));
    expect(ignored.size).toBeGreaterThan(10);
    for (const [n, given] of cases.entries()) {
      const [outer = "", inner = ""] = asked.slice(2 * n);
      if (!ignored.has(`outer${n}/${given.below}`))
        expect(ignored.has(inner), JSON.stringify(given)).toBe(ignored.has(outer));
      for (const side of ["outer", "inner"]) rmSync(world.path(side + n), { recursive: true });
    }
  }
});

test("any text can be read as rules", LONG, () => {
  const text = fc.oneof(fc.string({ unit: "binary" }), joined([..."/*![]\\ \n?(){}|a-:^"], "", 30));
  fc.assert(
    fc.property(text, (rules) => Array.isArray(rebaseRules(rules, "a/b"))),
    RUN,
  );
});

test("any name passes through git's lists unharmed", LONG, () => {
  const names = fc.array(fc.string({ unit: "binary" }).filter((name) => !name.includes("\0")));
  const back = (given: string[]) => splitNul(joinNul(given.map(rawPath))).map(readablePath);
  fc.assert(
    fc.property(names, (given) => void expect(back(given)).toEqual(given)),
    RUN,
  );
});

test("no path in a manifest takes a file from outside the workspace", LONG, ({ world }) => {
  world.write("../secret", "");
  world.write("a/b", "");
  world.shell("ln -s .. link; mkdir .git; touch .git/secret");
  const parts = ["a", "b", ".", "..", "/", "/", "link", "secret", ".git", ".GIT", "\\", " ", "\0", "x".repeat(300)];
  const isSafe = (path: string) => {
    try {
      collectOutputs({ outputs: [path] }, world.workspace, world.path("../out/here"));
      expect(
        readdirSync(world.path("../out"), { recursive: true }).filter((name) => !/^here(\/a(\/b)?)?$/.test(`${name}`)),
      ).toEqual([]);
    } catch (error) {
      refusal(error);
    }
    rmSync(world.path("../out"), { recursive: true, force: true });
  };
  fc.assert(fc.property(joined(parts, "", 5), isSafe), RUN);
});

test("a damaged pack is refused", LONG, async ({ world }) => {
  world.write("file", "text\n");
  const here = new Snapshots({ workspace: world.workspace, home: world.home });
  const pack = await here.pack(await here.take());
  const there = new Snapshots({ workspace: world.home, home: world.path("../elsewhere") });
  const damage = fc.tuple(fc.nat(pack.length - 1), fc.integer({ min: 1, max: 255 }), fc.boolean());
  const isRefused = async ([at, bits, isCut]: [number, number, boolean]) => {
    const bytes = isCut ? pack.subarray(0, at) : pack.map((byte, place) => (place === at ? byte ^ bits : byte));
    await expect(there.unpack(bytes)).rejects.toMatchObject({ code: "invalid-snapshot" });
  };
  // Each case starts git.
  await fc.assert(fc.asyncProperty(damage, isRefused), { ...RUN, numRuns: RUNS / 10 });
});

test("a bucket's listing gives back any keys, and any location is taken or refused", LONG, () => {
  const escaped = (text: string) =>
    text.replaceAll("&", "&amp;").replace(/[<>"'\r\n]/g, (one) => `&#${one.charCodeAt(0)};`);
  const readsBack = (keys: string[], next: string | undefined, space: string | undefined) => {
    const written = keys.map((key) => (space ? encodeURIComponent(key).replaceAll("%20", space) : key));
    const page = [
      `<ListBucketResult><KeyCount>${keys.length}</KeyCount><IsTruncated>${next !== undefined}</IsTruncated>`,
      ...written.map((key) => `<Contents><Key>${escaped(key)}</Key></Contents>`),
      `<NextContinuationToken>${escaped(next ?? "")}</NextContinuationToken>`,
      space && "<EncodingType>url</EncodingType>",
    ];
    expect(readListing(page.join("\n"))).toEqual({ keys, next });
  };
  const keys = fc.array(fc.oneof(fc.string({ unit: "binary" }), fc.string()));
  const spaces = fc.constantFrom("+", "%20", undefined);
  fc.assert(fc.property(keys, fc.option(fc.string(), { nil: undefined }), spaces, readsBack), RUN);
  for (const name of ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]) vi.stubEnv(name, "unused");
  const isJudged = (location: string) => {
    try {
      new Bucket(location);
      expect(location).not.toMatch(/^\s*s3:\/\/(.*\/)?\.\.?(\/|\s*$)/i);
    } catch (error) {
      refusal(error);
    }
  };
  const locations = joined(["b", "/", "/", ".", "..", " ", "\n", "?", "é"]).map((rest) => `s3://${rest}`);
  fc.assert(fc.property(fc.oneof(locations, fc.string()), isJudged), RUN);
});
