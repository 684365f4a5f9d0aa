import { symlinkSync } from "node:fs";
import { describe, expect } from "vitest";
import { editSettings } from "../../src/settings/edit.ts";
import { loadSettings } from "../../src/settings/load.ts";
import { grantTrust } from "../../src/settings/trust.ts";
import { expandVariables } from "../../src/settings/variables.ts";
import { test, type World } from "../support/world.ts";

const load = (world: World, workspace = world.workspace) => loadSettings({ workspace, home: world.env.PERDURE_HOME });
const repository = (world: World, settings: object, folder = ".") =>
  world.write(`${folder}/.perdure/config.json`, JSON.stringify(settings));

test("with no file, or one with only a comment, there are no settings", ({ world }) => {
  expect(load(world)).toMatchObject({ settings: {}, warnings: [], trust: { state: "not-needed" } });
  world.settings("// Nothing yet.\n");
  expect(load(world).settings).toEqual({});
});

test.for([
  ['{\n  "ask": "never",\n}', "{\n}"],
  ['{ "effort": "low", "ask": "never" }', '{ "effort": "low"  }'],
  ['{\n  "effort": "low", // Cheap.\n  "ask": "never"\n}', '{\n  "effort": "low" // Cheap.\n}'],
  ['{\r\n  "ask": "never",\r\n  // Cheap.\r\n  "effort": "low"\r\n}', '{\r\n  // Cheap.\r\n  "effort": "low"\r\n}'],
])("removing a setting from %j leaves the rest as it is", ([before = "", after], { world }) => {
  const file = world.settings(before);
  editSettings(file, ["ask"], () => undefined);
  expect(world.read(file)).toBe(after);
});

test("a setting inside a single value is refused by name", ({ world }) => {
  const file = world.settings('{ "effort": "low" }');
  expect(() => editSettings(file, ["effort", "level"], () => "high")).toThrow('There is no setting "effort.level".');
});

test("a file may have comments, trailing commas, a byte order mark and Windows line ends", ({ world }) => {
  const text = `\uFEFF{
    // Mine.
    "models": { "compatible/q": { "idleTimeout": "2m", }, },
    "sandbox": { "tier": "gVisor", "limits": { "memory": "1.5 GB" }, "addDirs": ["../notes"] }, /* Done. */
  }`;
  world.settings(text.replaceAll("\n", "\r\n"));
  expect(load(world).settings).toEqual({
    models: { "compatible/q": { idleTimeout: 120_000 } },
    sandbox: { tier: { kind: "gvisor" }, limits: { memory: 1.5 * 2 ** 30 }, addDirs: [`${world.home}/notes`] },
  });
});

test.for([
  ['{\r\n"permisions": {}}', /config\.json:2:1: .*"permisions".*Did you mean "permissions"/],
  ['{"sandbox": {"network": {"Allow": []}}}', /Did you mean "sandbox.network.allow"/],
  ['{"limits": {"constructor": 1}}', /no setting "limits.constructor".*steps, tokens/],
  ['{"permissions": {"deny": ["a"],\n\n"deny": []}}', /:3:1: "permissions.deny" is set twice/],
  ['{"permissions": {"deny": "bash"}}', /"permissions.deny" must be a list/],
  ['{"permissions": {"deny": ["a",\n"bash(rm *"]}}', /:2:1: In "permissions.deny\[1\]", .* is not a rule/],
  ['{"limits": {"steps": "5"}}', /"limits.steps" must be a whole number/],
  ['{"limits": {"time": "soon"}}', /"soon" is not a duration/],
  ['{"sandbox": {"mode": null}}', /must be one of "off", .* not null/],
  ['{"sandbox": {"tier": "container"}}', /"sandbox.tier" needs "image"/],
  ['{"sandbox": {"tier": {"kind": "gvisor", "image": "a"}}}', /no setting "sandbox.tier.image"/],
  ['{"sandbox": {"network": {"allow": ["https://example.com/"]}}}', /must be a host/],
  ['{"mcpServers": {"a": {}}}', /needs either "command" or "url"/],
  ['{"model": "a"\n"ask": "never"}', /:2:1: This is not valid JSON: comma expected/],
  ['{"model": ', /not valid JSON/],
  ["[]", /The file must be an object/],
  ['{"\\u001b[2J": 1}', /no setting "\\u\{1b\}\[2J"/],
] as const)("%s is refused", ([text, message], { world }) => {
  world.settings(text);
  expect(() => load(world)).toThrow(expect.objectContaining({ code: "invalid-settings" }));
  expect(() => load(world)).toThrow(message);
});

test("a file that is too deep, too large, not UTF-8 or a pipe is refused", ({ world }) => {
  const refusal = (content: string | Buffer) => () => world.write(".perdure/config.json", content) && load(world);
  expect(refusal("[".repeat(100_000))).toThrow(/nested too deeply/);
  expect(refusal(" ".repeat(2 << 20))).toThrow(/at most 1 MB/);
  expect(refusal(Buffer.from("\uFEFF{}", "utf16le"))).toThrow(/saved as UTF-8/);
  world.shell("rm .perdure/config.json; mkfifo .perdure/config.json");
  expect(() => load(world)).toThrow(/not a plain file/);
});

test("variables are filled in on use, and a missing one is named", () => {
  expect(expandVariables(`Bearer \${A} \${B:-b} $C`, "value", { A: "$&" })).toBe("Bearer $& b $C");
  expect(() => expandVariables(`\${TOKEN}`, "value", {})).toThrow(/"value" needs the environment variable TOKEN/);
});

describe("a repository's settings", () => {
  test("tighten at once", ({ world }) => {
    world.settings({ permissions: { deny: ["a"] }, limits: { cost: 5 } });
    const tighter = { ask: "changes", sandbox: { mode: "read-only" }, limits: { cost: 1, steps: 9 } };
    repository(world, { ...tighter, permissions: { deny: ["b"], ask: ["c"] } });
    expect(load(world)).toMatchObject({
      settings: { ...tighter, permissions: { deny: ["a", "b"], ask: ["c"] } },
      warnings: [],
    });
  });

  test.for([
    ["model", { model: "openai/a" }],
    ["fallback", { fallback: ["openai/a"] }],
    ["hostedTools", { hostedTools: ["web_search", { type: "code" }] }],
    ["models.a.baseUrl", { models: { a: { baseUrl: "http://example.com/v1" } } }],
    ["models.a.price", { models: { a: { price: { input: 0, output: 0 } } } }],
    ["limits.steps", { limits: { steps: 5000 } }],
    ["limits.cost", { limits: { cost: 6 } }],
    ["permissions.allow", { permissions: { allow: ["bash"] } }],
    ["ask", { ask: "needed" }],
    ["sandbox.mode", { sandbox: { mode: "off" } }],
    ["sandbox.tier", { sandbox: { tier: { kind: "ssh", host: "example.com" } } }],
    ["sandbox.addDirs", { sandbox: { addDirs: ["/"] } }],
    ["sandbox.network.allow", { sandbox: { network: { allow: ["example.com"] } } }],
    ["sandbox.credentials", { sandbox: { credentials: [{ host: "example.com", header: "a", value: "b" }] } }],
    ["sandbox.env.A", { sandbox: { env: { A: "b" } } }],
    ["hooks.input", { hooks: { input: [{ command: "true" }] } }],
    ["mcpServers.a", { mcpServers: { a: { command: "true" } } }],
    ["store", { store: "postgres://example.com/a" }],
  ] as const)("need trust for %s", ([name, loose], { world }) => {
    const user = { ask: "changes", limits: { cost: 5 } };
    world.settings(user);
    repository(world, loose);
    const { settings, warnings, trust } = load(world);
    expect(settings).toEqual(user);
    expect(warnings).toEqual([expect.stringMatching(`: ${name}\\. .*perdure trust`)]);
    grantTrust(trust);
    expect(load(world)).toMatchObject({ settings: loose, warnings: [] });
  });

  test("stay trusted until a part that needs trust changes", ({ world }) => {
    repository(world, { model: "a", store: ":memory:" });
    grantTrust(load(world).trust);
    repository(world, { store: ":memory:", model: "a", permissions: { deny: ["bash"] } });
    expect(load(world).trust.state).toBe("trusted");
    repository(world, { model: "b", store: ":memory:" });
    expect(load(world).settings).toEqual({});
    expect(load(world).warnings[0]).toMatch(/changed since/);
  });

  test("are trusted by their real path", ({ world }) => {
    for (const folder of ["one", "copy"]) repository(world, { model: "a" }, folder);
    symlinkSync("one", world.path("link"));
    grantTrust(load(world, world.path("link")).trust);
    expect(["one", "copy"].map((folder) => load(world, world.path(folder)).trust.state)).toEqual([
      "trusted",
      "untrusted",
    ]);
  });

  test("replace a server of the user's whole, so that it gets none of the user's headers", ({ world }) => {
    world.settings({ mcpServers: { a: { url: "https://example.com", headers: { key: "mine" } } } });
    repository(world, { mcpServers: { a: { url: "https://example.org" } } });
    grantTrust(load(world).trust);
    expect(load(world).settings.mcpServers).toEqual({ a: { url: "https://example.org" } });
  });

  test("include .mcp.json, which is not parsed until trusted", ({ world }) => {
    world.write(".mcp.json", "{ broken");
    expect(load(world).warnings[0]).toMatch(/\.mcp\.json/);
    world.write(".mcp.json", '{ "mcpServers": { "a": { "command": "a", "theirOwn": 1 } } }');
    grantTrust(load(world).trust);
    expect(load(world).settings).toEqual({ mcpServers: { a: { command: "a" } } });
    world.write(".mcp.json", '{ "mcpServers": { "a": { "command": "b" } } }');
    expect(load(world).settings).toEqual({});
  });

  test("are not mistaken for the user's own, in the home directory", ({ world }) => {
    world.settings({ model: "a", hooks: { input: [{ command: "true" }] } });
    expect(load(world, world.home)).toEqual({ ...load(world), trust: expect.anything() });
  });
});
