import fc from "fast-check";
import { expect } from "vitest";
import { PerdureError } from "../../src/index.ts";
import { parseHostPattern } from "../../src/sandbox/egress/hosts.ts";
import { editSettings } from "../../src/settings/edit.ts";
import { parseSettingsText } from "../../src/settings/file.ts";
import { readManifest } from "../../src/settings/manifest.ts";
import { keepSafe, type Schema } from "../../src/settings/schema.ts";
import { MCP_FILE, SETTINGS } from "../../src/settings/settings.ts";
import { test } from "../support/world.ts";

const numRuns = Number(process.env.FUZZ_RUNS ?? 200);
const runs = { seed: Number(process.env.SEED ?? 1), numRuns };
const timeout = Math.max(240_000, 300 * numRuns);

/** What was read, or undefined for a refusal, which must be one printable line. */
function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (!(error instanceof PerdureError) || /[\p{Cc}\p{Cf}]/u.test(error.message)) throw error;
    return undefined;
  }
}
const parse = <T>(shape: Schema<T>, text: string) => attempt(() => parseSettingsText(shape, text, "file", "/folder"));

const some = <T extends object>(model: { [K in keyof T]: fc.Arbitrary<T[K]> }) =>
  fc.record(model, { requiredKeys: [], noNullPrototype: true });
const listOf = (...choices: string[]) => fc.uniqueArray(fc.constantFrom(...choices), { maxLength: 2 });
const word = fc.string({ unit: "grapheme", minLength: 1, maxLength: 5 }).filter((text) => text === text.trim());
const key = fc.oneof(word, fc.constantFrom("__proto__", "constructor", "a.b"));
const rules = listOf("bash(rm *)", "read(**/*.pem)", "mcp__*", "write(鍵)");
const MODES = ["off", "workspace-write", "read-only"];

/** Settings that read as they are written. */
const valid = some({
  model: word,
  models: fc.dictionary(
    key,
    some({ contextWindow: fc.integer({ min: 1 }), baseUrl: fc.constant("http://a.test/v1") }),
    {
      maxKeys: 2,
    },
  ),
  limits: some({ steps: fc.integer({ min: 1, max: 900 }), cost: fc.nat() }),
  permissions: some({ allow: rules, ask: rules, deny: rules }),
  sandbox: some({
    mode: fc.constantFrom(...MODES),
    tier: fc.constantFrom({ kind: "gvisor" }, { kind: "container", image: "a" }),
    network: some({ allow: listOf("*.a.test", "[::1]:80") }),
    env: fc.dictionary(key, word, { maxKeys: 2 }),
  }),
  hooks: some({ input: fc.array(fc.record({ command: word }), { maxLength: 1 }) }),
  mcpServers: fc.dictionary(key, fc.record({ command: word, args: fc.array(word, { maxLength: 2 }) }), { maxKeys: 1 }),
});
const manifest = some({
  sources: fc.array(some({ git: word, ref: word, path: word }), { maxLength: 2 }),
  mounts: fc.array(fc.record({ from: word, path: word }), { maxLength: 2 }),
  setup: word,
  outputs: fc.array(word, { maxLength: 2 }),
});

const JUNK = [
  ...'{}[],:"\\/*\n\r\0\u001b\u202e\ud800',
  "null",
  "1e999",
  "-0",
  "true",
  '"kind"',
  "[]",
  "{}",
  '""',
  '"\\u0000"',
];
/** JSON with a few of its tokens replaced. */
const damaged = (source: fc.Arbitrary<object>) =>
  fc
    .tuple(source, fc.array(fc.tuple(fc.nat(), fc.constantFrom("", ...JUNK)), { maxLength: 2 }))
    .map(([value, changes]) => {
      const tokens: string[] = JSON.stringify(value).match(/"(?:\\.|[^"])*"|\w+|./g) ?? [];
      for (const [place, junk] of changes) tokens[place % tokens.length] = junk;
      return tokens.join("");
    });

test("settings read as JSON does, with any line ends, comments and trailing commas", { timeout }, () => {
  const property = fc.property(valid, fc.constantFrom("\n", "\r\n", "\r"), (settings, end) => {
    const text = JSON.stringify(settings, null, "\t").replace(/(?<![[{,])\n/g, ",\n");
    expect(JSON.stringify(parse(SETTINGS, text.replaceAll("\n", ` // "a" /* ${end}`)))).toBe(JSON.stringify(settings));
  });
  fc.assert(property, runs);
});

test("damaged settings are read or refused, and never crash", { timeout }, () => {
  fc.assert(
    fc.property(damaged(valid), (text) => void [parse(SETTINGS, text), parse(MCP_FILE, text)]),
    runs,
  );
});

test("a damaged manifest has all that is required, or is refused", { timeout }, ({ world }) => {
  const property = fc.property(damaged(manifest), (text) => {
    const read = attempt(() => readManifest(world.write("manifest.json", text)));
    for (const source of read?.sources ?? []) expect(source.git).toMatch(/\S/);
    for (const mount of read?.mounts ?? []) expect(Object.keys(mount).sort()).toEqual(["from", "path"]);
  });
  fc.assert(property, runs);
});

test("without trust, a repository loosens nothing", { timeout }, () => {
  const property = fc.property(valid, valid, (...both) => {
    const [user = {}, repository = {}] = both.map((one) => parse(SETTINGS, JSON.stringify(one)));
    const merged = SETTINGS.merge?.(user, keepSafe(SETTINGS, repository, user, "", {}) ?? {}) ?? {};
    const powers = ({ model, permissions, sandbox, hooks, mcpServers, models = {} }: typeof user) => {
      const urls = Object.values(models).flatMap(({ baseUrl }) => baseUrl ?? []);
      return [model, permissions?.allow, sandbox?.tier, sandbox?.network, sandbox?.env, hooks, mcpServers, urls];
    };
    const strictness = ({ sandbox }: typeof user) => MODES.indexOf(sandbox?.mode ?? "workspace-write");
    expect(powers(merged)).toEqual(powers(user));
    expect(strictness(merged)).toBeGreaterThanOrEqual(strictness(user));
    expect(merged.permissions?.deny ?? []).toEqual(expect.arrayContaining(user.permissions?.deny ?? []));
    expect(merged.limits?.cost ?? Infinity).toBeLessThanOrEqual(user.limits?.cost ?? Infinity);
  });
  fc.assert(property, runs);
});

test("a change to one setting keeps the others, the comments and the line ends", { timeout }, ({ world }) => {
  const property = fc.property(valid, word, fc.constantFrom("\n", "\r\n"), (settings, model, end) => {
    const file = world.write(
      "config.json",
      `\ufeff// Mine.\n${JSON.stringify(settings, null, 2)}\n`.replaceAll("\n", end),
    );
    editSettings(file, ["model"], () => model);
    const text = world.read(file);
    expect(JSON.stringify(parse(SETTINGS, text))).toBe(JSON.stringify({ ...settings, model }));
    expect([text.includes("// Mine."), [...new Set(text.match(/\r?\n/g))]]).toEqual([true, [end]]);
  });
  fc.assert(property, runs);
});

test("the settings take exactly the hosts that the proxy can match", { timeout }, () => {
  const pieces = [
    ..."aZ1.*:-_/@ ",
    "*.",
    ".test",
    "::1",
    "[::1]",
    ":80",
    ":0",
    ":99999",
    "256",
    "0x7f",
    "é",
    "भारत",
    "。",
  ];
  const property = fc.property(fc.string({ unit: fc.constantFrom(...pieces), minLength: 1, maxLength: 5 }), (entry) => {
    const read = parse(SETTINGS, JSON.stringify({ sandbox: { network: { allow: [entry] } } }));
    const [host = ""] = read?.sandbox?.network?.allow ?? [];
    expect(read ? (parseHostPattern(host) ?? "matches nothing") : undefined).toEqual(parseHostPattern(entry));
  });
  fc.assert(property, runs);
});
