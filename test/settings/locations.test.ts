import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Validator } from "@cfworker/json-schema";
import { parse } from "jsonc-parser";
import { expect } from "vitest";
import { loadSettings } from "../../src/settings/load.ts";
import { grantTrust } from "../../src/settings/trust.ts";
import { test, type World } from "../support/world.ts";

const load = (world: World, folder = ".") =>
  loadSettings({ workspace: world.path(folder), home: world.env.PERDURE_HOME });
const save = (world: World, file: string, settings: object) => world.write(file, JSON.stringify(settings));

test("a repository's settings mean the same in a subfolder, whose own add to them", ({ world }) => {
  world.write("web/.git/HEAD", "");
  world.write(".git/HEAD", "ref: refs/heads/main\n");
  save(world, ".perdure/config.json", {
    permissions: { deny: ["read(web/keys/**)", "read(*.pem)"] },
    limits: { cost: 1 },
  });
  save(world, "web/.perdure/config.json", { permissions: { deny: ["write(dist/*)"] }, limits: { cost: 9 } });
  save(world, ".mcp.json", { mcpServers: { a: { command: "./server" } } });
  const { settings, trust } = load(world, "web");
  const deny = [`read(${world.path("web/keys")}/**)`, "read(*.pem)", "write(dist/*)"];
  expect(settings).toEqual({ permissions: { deny }, limits: { cost: 1 } });
  expect(Object.keys(trust.parts)).toEqual(["../.mcp.json", "limits.cost"]);
  grantTrust(load(world).trust);
  expect(load(world, "web").settings.mcpServers).toEqual({ a: { command: "./server", cwd: world.workspace } });
  expect(load(world, "web").trust.state).toBe("untrusted");
});

test("a server that any file disables stays off", ({ world }) => {
  world.settings({ mcpServers: { mine: { disabled: true } } });
  const [a, b, mine, on] = [{ disabled: true }, { enabled: false }, {}, { disabled: false }].map((flags) => ({
    command: "x",
    ...flags,
  }));
  save(world, ".mcp.json", { mcpServers: { a, b, mine, on } });
  grantTrust(load(world).trust);
  expect(load(world).settings.mcpServers).toEqual({ on: { command: "x" } });
});

test("a settings file under another name is read, or refused by name", ({ world }) => {
  const settings = { permissions: { deny: ["bash"] } };
  for (const name of ["config.jsonc", "Config.json"]) {
    save(world, `.perdure/${name}`, { $schema: "./schema.json", ...settings });
    expect(load(world)).toMatchObject({ settings, warnings: [] });
    rmSync(world.path(`.perdure/${name}`));
  }
  save(world, ".perdure/config.yaml", settings);
  expect(() => load(world)).toThrow(/config.yaml would not be read. Save it as config.json/);
  rmSync(world.path(".perdure/config.yaml"));
  for (const name of ["config.json", "config.jsonc"]) save(world, `.perdure/${name}`, settings);
  expect(() => load(world)).toThrow(/config.jsonc would not be read. Move what it holds into config.json/);
});

test("the schema for editors agrees with the reader", ({ world }) => {
  const text = (path: string) => readFileSync(join(import.meta.dirname, "../..", path), "utf8");
  const validator = new Validator(JSON.parse(text("dist/settings.schema.json")), "7");
  const good = [
    parse(text("docs/reference/settings.md").split("```")[1]?.replace("jsonc", "") ?? ""),
    { sandbox: { tier: "gvisor", limits: { memory: "1GB", cpu: 1000 } } },
    { sandbox: { tier: { kind: "ssh", host: "box" } }, mcpServers: { a: { command: "a", disabled: true } } },
  ];
  const bad = [{ permisions: {} }, { ask: "often" }, { limits: { steps: 1.5 } }, { sandbox: { tier: "ssh" } }];
  for (const settings of [...good, ...bad]) {
    world.settings(settings);
    expect(validator.validate(settings).valid, JSON.stringify(settings)).toBe(good.includes(settings));
    if (good.includes(settings)) load(world);
    else expect(() => load(world)).toThrow();
  }
});
