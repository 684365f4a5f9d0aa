import { userInfo } from "node:os";
import { join } from "node:path";
import { expect } from "vitest";
import { test } from "../cli/fixtures.ts";
import { call, say } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { PROJECT, until } from "../support/world.ts";
import { listen } from "./servers.ts";

const PAGE = `<title>Shop</title><h1>Shop</h1><form action="/order"><button>Order</button></form>`;
const QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"].map((name) => `--disable-${name}`);

test.skipIf(lacks("chromium"))(
  "an agent clicks in Chromium and sees a screenshot, and the browser ends with it",
  async ({ world, server, run }) => {
    const visited: string[] = [];
    const { url } = await listen((request) => {
      visited.push(new URL(request.url).pathname);
      return new Response(PAGE, { headers: { "content-type": "text/html" } });
    });
    const launchOptions = { args: [...QUIET, `--marked=${world.root}`], chromiumSandbox: process.getuid?.() !== 0 };
    // By default, a click or a screenshot gets five seconds.
    const timeouts = { action: 90_000 };
    const config = world.write("../browser.json", JSON.stringify({ browser: { launchOptions }, timeouts }));
    // Playwright's folder in /tmp is named for this. Without it, all the machine's users would need the same one.
    world.env.USER = userInfo().username;
    const chromium = world.shell("command -v chromium").trim();
    const flags = ["--headless", "--isolated", "--executable-path", chromium, "--config", config];
    const browser = {
      command: process.execPath,
      args: [join(PROJECT, "node_modules/@playwright/mcp/cli.js"), ...flags],
    };
    world.settings({ sandbox: { mode: "off" }, permissions: { allow: ["mcp__browser__*"] }, mcpServers: { browser } });

    const browsers = () => world.shell("ps -eo args").includes(`--marked=${world.root}`);
    let ran = false;
    server.script = ({ step, results }) => {
      ran ||= browsers();
      const target = /button "Order".*\[ref=(\w+)\]/.exec(results.at(-1) ?? "")?.[1];
      const plan = [
        call("mcp__browser__browser_navigate", { url }),
        call("mcp__browser__browser_snapshot"),
        call("mcp__browser__browser_click", { element: "Order", target }),
        call("mcp__browser__browser_take_screenshot", { type: "png", scale: "css" }),
      ];
      return plan[step] ?? say("Ordered.");
    };
    await run().exits(0);
    expect(visited, server.requests.at(-1)?.results.join("\n")).toContain("/order");
    expect(server.requests.at(-1)?.raw).toContain("data:image/png;base64,iVBOR");
    expect(ran).toBe(true);
    await until(() => !browsers());
  },
);
