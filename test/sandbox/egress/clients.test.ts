// Real clients, inside the real sandbox, against servers that want a credential which the sandbox does not hold.

import { createReadStream, existsSync } from "node:fs";
import { describe, expect, onTestFinished, vi } from "vitest";
import { createSandbox } from "../../../src/sandbox/index.ts";
import { lacks } from "../../support/programs.ts";
import { test, type World } from "../../support/world.ts";
import { proxyFor, serversAuthority, service } from "./network.ts";

const VALUE = "Bearer token-0123456789";

/** Serves the world's `../served`, and gives a way to run commands that can reach it at `url`. */
async function behindProxy(world: World, scheme: string) {
  const { host, port } = await service(({ url = "", headers }, response) => {
    const file = world.path(`../served${url.replace(/\?.*/, "").replace(/\/$/, "/index.html")}`);
    if (headers.authorization !== VALUE) return response.writeHead(401).end();
    if (!existsSync(file)) return response.writeHead(404).end();
    createReadStream(file).pipe(
      response.setHeader("content-type", file.endsWith(".html") ? "text/html" : "text/plain"),
    );
  }, scheme === "https");
  const credentials = [{ host: `registry.test:${port}`, header: "Authorization", value: VALUE }];
  const egress = await proxyFor(["registry.test", host], { credentials });
  const { workspace } = world;
  const sandbox = createSandbox({ mode: "workspace-write", workspace, directory: world.path("../sandbox"), egress });
  onTestFinished(() => sandbox.close());
  let commands = 0;
  async function run(command: string) {
    const { ending, output } = await sandbox.exec({ command, key: `command-${++commands}` });
    expect(ending, output.head).toEqual({ kind: "exited", code: 0 });
    return output.head;
  }
  return { run, egress, url: `${scheme}://registry.test:${port}` };
}

describe.skipIf(lacks("bwrap")).each(["http", "https"])("over %s", (scheme) => {
  test.skipIf(lacks("curl"))("curl and Node's fetch work, and reach no other host", async ({ world }) => {
    const { run, url, egress } = await behindProxy(world, scheme);
    world.write("../served/file", "hello");
    expect(await run(`curl -sS ${url}/file`)).toBe("hello");
    expect(await run(`node -e 'fetch("${url}/file").then((r) => r.text()).then(console.log)'`)).toBe("hello\n");
    await run(`! curl -fsS ${scheme}://other.test/`);
    expect(egress.refusals).toMatchObject([{ host: "other.test", key: "command-3" }]);
    expect(await run('env; cat "$NODE_EXTRA_CA_CERTS"')).not.toMatch(/token-0123456789|PRIVATE KEY/);
  });

  test("git clones", async ({ world }) => {
    const { run, url } = await behindProxy(world, scheme);
    world.write("../source/file", "hello");
    world.shell(`cd ../source && git init -q && git add . && git commit -qm First &&
      git clone -q --bare . ../served/project.git && git -C ../served/project.git update-server-info`);
    expect(await run(`git clone -q ${url}/project.git && cat project/file`)).toBe("hello");
  });

  test.skipIf(lacks("npm"))("npm installs", async ({ world }) => {
    const { run, url } = await behindProxy(world, scheme);
    const manifest = { name: "greeting", version: "1.0.0" };
    const versions = { "1.0.0": { ...manifest, dist: { tarball: `${url}/greeting.tgz` } } };
    world.write("../served/greeting", JSON.stringify({ ...manifest, "dist-tags": { latest: "1.0.0" }, versions }));
    world.write("../package/package.json", JSON.stringify(manifest));
    world.write("../package/index.js", 'module.exports = "hello";');
    world.shell("tar -C .. -czf ../served/greeting.tgz package");
    world.write("package.json", "{}");
    await run(`npm install greeting --registry ${url} --no-audit --no-update-notifier --fetch-retries 0`);
    expect(world.read("node_modules/greeting/index.js")).toContain("hello");
  });

  test.skipIf(lacks("python3", "pip3"))("pip installs", async ({ world }) => {
    const { run, url } = await behindProxy(world, scheme);
    const wheel = "greeting-1.0-py3-none-any.whl";
    world.write("../wheel/greeting.py", 'text = "hello"');
    world.write("../wheel/greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n");
    world.write("../wheel/greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
    world.write("../wheel/greeting-1.0.dist-info/RECORD", "");
    world.write("../served/simple/greeting/index.html", `<!DOCTYPE html><a href="/${wheel}">${wheel}</a>`);
    world.shell(`cd ../wheel && python3 -m zipfile -c ../served/${wheel} *`);
    // pip wants to be told that a plain HTTP index is meant. Over HTTPS it checks the proxy's certificate.
    const trust = scheme === "http" ? "--trusted-host registry.test" : "";
    await run(`pip3 install greeting -t site -i ${url}/simple ${trust} --retries 0 --disable-pip-version-check`);
    expect(world.read("site/greeting.py")).toContain("hello");
  });
});

test.skipIf(lacks("bwrap", "npm"))(
  "npm ends when it is refused more packages than it has sockets",
  async ({ world }) => {
    const { run } = await behindProxy(world, "https");
    const names = Array.from({ length: 40 }, (_, n) => `package-${n}`);
    const dependencies = Object.fromEntries(names.map((name) => [name, "1.0.0"]));
    const locked = Object.fromEntries(names.map((name) => [`node_modules/${name}`, { version: "1.0.0" }]));
    world.write("package.json", JSON.stringify({ dependencies }));
    world.write(
      "package-lock.json",
      JSON.stringify({ lockfileVersion: 3, packages: { "": { dependencies }, ...locked } }),
    );
    expect(await run("! npm ci --registry https://other.test --no-audit --no-update-notifier")).toContain("E403");
  },
);

test.skipIf(lacks("bwrap"))("the user's own authority is trusted inside, and its key stays out", async ({ world }) => {
  const { host, port } = await service(undefined, true);
  const egress = await proxyFor(["registry.test", host]);
  const key = "-----BEGIN PRIVATE KEY-----\ncanary\n-----END PRIVATE KEY-----";
  vi.stubEnv("NODE_EXTRA_CA_CERTS", world.write("../home/company.pem", `${key}\n${serversAuthority.certificate}`));
  const { workspace } = world;
  const sandbox = createSandbox({ mode: "workspace-write", workspace, directory: world.path("../sandbox"), egress });
  onTestFinished(() => sandbox.close());
  const command = `node -e 'fetch("https://registry.test:${port}").then((r) => r.text()).then(console.log)'
    grep -c 'PRIVATE KEY' "$NODE_EXTRA_CA_CERTS"`;
  expect((await sandbox.exec({ command, key: "fetch" })).output.head).toBe("hello\n0\n");
});
