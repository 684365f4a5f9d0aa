import { once } from "node:events";
import { createServer } from "node:http";
import { type AddressInfo, connect, createServer as createTcpServer } from "node:net";
import { expect, onTestFinished, vi } from "vitest";
import { connectMcp } from "../../src/mcp/index.ts";
import { test, until } from "../support/world.ts";
import { labProgram, labSite } from "./servers.ts";

test("from code, an unknown option is refused, and a server that is turned off is left out", async ({ world }) => {
  const { url } = await labSite();
  const home = world.env.PERDURE_HOME;
  const misspelt = { url, disabledTools: ["charge"] };
  await expect(connectMcp({ misspelt }, { home })).rejects.toThrow('Did you mean "disabled_tools"?');
  await expect(connectMcp({}, { home, ondemand: true } as never)).rejects.toThrow('Did you mean "onDemand"?');
  const mcp = await connectMcp({ one: { url, disabled: true }, two: { url, enabled: false } }, { home });
  expect(mcp).toMatchObject({ servers: [], tools: [] });
});

test("a remote server is reached through the proxy that the environment names", async ({ world }) => {
  const { port } = new URL((await labSite()).url);
  const asked = new Set<string | undefined>();
  const proxy = createServer().on("connect", ({ url }, client) => {
    asked.add(url);
    client.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n");
    client.pipe(connect(Number(port), "127.0.0.1").on("error", () => {})).pipe(client);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  vi.stubEnv("http_proxy", `127.0.0.1:${(proxy.address() as AddressInfo).port}`);
  const mcp = await connectMcp({ lab: { url: "http://lab.test/mcp" } }, { home: world.env.PERDURE_HOME });
  onTestFinished(() => mcp.close().then(() => void [proxy.close(), vi.unstubAllEnvs()]));
  expect([mcp.servers[0]?.problem, mcp.tools.length > 0, [...asked]]).toEqual([undefined, true, ["lab.test:80"]]);
});

test("a proxy that never answers is hung up on", async ({ world }) => {
  let hungUp = false;
  // Not an HTTP server, since the time may be up before the request is written.
  const proxy = createTcpServer((client) => {
    client.resume().on("end", () => {
      hungUp = true;
      client.destroy();
    });
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  vi.stubEnv("http_proxy", `127.0.0.1:${(proxy.address() as AddressInfo).port}`);
  const lab = { url: "http://lab.test/mcp", startup_timeout_sec: 0.2 };
  const mcp = await connectMcp({ lab }, { home: world.env.PERDURE_HOME });
  onTestFinished(() => mcp.close().then(() => void [proxy.close(), vi.unstubAllEnvs()]));
  expect(mcp.servers[0]?.problem?.code).toBe("mcp-unavailable");
  await until(() => hungUp);
});

test("npx takes a package from outside the workspace, and runs it there", async ({ world }) => {
  const { command, args } = labProgram(world);
  const script = (name: string, line: string) => {
    world.write(name, `#!/bin/sh\n${line}\n`);
    world.shell(`chmod +x '${name}'`);
  };
  script("../global/bin/lab-server", `touch ran-here; exec '${command}' '${args[0]}'`);
  script("node_modules/.bin/lab-server", "touch planted");
  const env = { npm_config_prefix: world.path("../global"), npm_config_offline: "true", HOME: world.home };
  const lab = { command: "npx", args: ["-y", "lab-server"], cwd: world.workspace, env };
  const mcp = await connectMcp({ lab }, { home: world.env.PERDURE_HOME });
  onTestFinished(mcp.close);
  expect([mcp.servers[0]?.problem, world.exists("planted"), world.exists("ran-here")]).toEqual([
    undefined,
    false,
    true,
  ]);
});
