import { readFileSync } from "node:fs";
import { globSync } from "tinyglobby";
import { expect, onTestFinished, test, vi } from "vitest";
import { confinementOf } from "../../src/coding/confinement.ts";
import { loadSettings } from "../../src/settings/load.ts";
import { bash, call, project } from "./project.ts";

test("a rule holds from when it is saved, and a file with a mistake stops every call", async () => {
  const p = await project({ settings: undefined, keepSandbox: true });
  p.write("pay.private", "canary\n");
  expect(await p.texts(bash("cat pay.*"))).toEqual(["canary"]);
  p.write(".perdure/config.json", '{ "permissions": { "deny": ["read(*.private)", "bash(date *)"] } }');
  const after = await p.texts(bash("cat pay.*"), call("read", { path: "pay.private" }), bash("date"));
  expect(after).toEqual(
    [/Permission denied/, /read\(\*\.private\)/, /bash\(date \*\)/].map((text) => expect.stringMatching(text)),
  );
  p.write(".perdure/config.json", '{ "permisions": {} }');
  expect(await p.texts(bash("cat pay.*"))).toEqual([expect.stringMatching(/fixed their settings.*permisions/)]);
});

test("saving a host leaves the session its sandbox", async () => {
  const p = await project({ settings: undefined });
  const identity = () => {
    const options = { workspace: p.path("."), home: p.path("../home/.perdure") };
    const { policy, fixedHosts } = confinementOf({
      ...options,
      ...loadSettings(options),
      trust: undefined,
      permissions: {},
    });
    return [policy, fixedHosts];
  };
  const before = identity();
  p.write("../home/.perdure/config.json", '{ "sandbox": { "network": { "allow": ["example.com"] } } }');
  expect(identity()).toEqual(before);
});

test("what a command makes against a write rule is removed and named, and a moved file stays", async () => {
  const p = await project({ permissions: { deny: ["write(*.lock)"] } });
  p.write("a/old.lock", "old\n");
  const [text] = await p.texts(bash("echo new | dd of=new.lock status=none; mv a b"));
  expect(text).toMatch(/^\[Removed "new.lock": /);
  expect(["new.lock", "b/old.lock"].map((name) => p.exists(name))).toEqual([false, true]);
});

test("a password in a URL reaches neither a result nor a receipt", async () => {
  vi.stubEnv("DATABASE_URL", "postgres://app:canary%40-0123@db/shop");
  onTestFinished(() => void vi.unstubAllEnvs());
  const p = await project();
  p.write(".env", `URL=${process.env.DATABASE_URL}\nPLAIN=canary@-0123\n`);
  expect(await p.texts(bash("cat .env"))).toEqual(["URL=postgres://app:[redacted]@db/shop\nPLAIN=[redacted]"]);
  const logs = globSync("**/receipts/*.log", { cwd: p.root, dot: true, absolute: true });
  expect(logs.map((log) => readFileSync(log, "utf8"))).toEqual([
    expect.stringMatching(/app:\[redacted\] *@db.*\nPLAIN=\[redacted\]/),
  ]);
});

test("what only an MCP server's settings hold is redacted, and its paths are not", async () => {
  vi.stubEnv("MY_PAT", "canary-1-variable");
  vi.stubEnv("MY_FOLDER", "/srv/shop-data");
  onTestFinished(() => void vi.unstubAllEnvs());
  const env = {
    GITHUB_TOKEN: `\${MY_PAT}`,
    SERVICE_API_KEY: "canary-2-literal",
    DATA: `\${MY_FOLDER}`,
    A: `\${UNSET}`,
  };
  const mcpServers = {
    local: { command: "true", args: ["postgres://app:canary-3-password@db/shop"], env },
    remote: {
      url: "https://mcp.example",
      headers: { Authorization: "Bearer canary-4-header", "X-Path": `\${MY_FOLDER}`, "X-Project-Key": "shop-data" },
    },
  };
  const p = await project({ settings: { mcpServers } });
  p.write("seen", "canary-1-variable canary-2-literal canary-3-password canary-4-header /srv/shop-data");
  expect(await p.texts(bash("cat seen"))).toEqual([`${"[redacted] ".repeat(4)}/srv/shop-data`]);
});
