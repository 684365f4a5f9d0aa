import { once } from "node:events";
import type { Server } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { serve } from "@hono/node-server";
import { createMcpHandler } from "@modelcontextprotocol/server";
import { InMemoryTaskStore } from "@modelcontextprotocol/server/ext/tasks";
import { buildSync } from "esbuild";
import { onTestFinished } from "vitest";
import { agent, type Clock, open, type Permissions } from "../../src/index.ts";
import { connectMcp, type McpOptions, type McpServerConfig } from "../../src/mcp/index.ts";
import { PROJECT, type World } from "../support/world.ts";
import { lab } from "./fixtures/lab.ts";

/** The settings that start the lab as a program. */
export function labProgram(world: World, ...flags: ("older" | "stubborn")[]) {
  const outfile = world.path("../app/lab.mjs");
  const entryPoints = [join(import.meta.dirname, "fixtures/lab-program.ts")];
  buildSync({ entryPoints, outfile, bundle: true, packages: "external", format: "esm", platform: "node" });
  world.shell(`ln -sfn '${PROJECT}/node_modules' ../node_modules`);
  return { command: process.execPath, args: [outfile, ...flags], cwd: world.workspace };
}

/** Serves on loopback until the test ends. */
export async function listen(fetch: (request: Request) => Response | Promise<Response>) {
  const server = serve({ fetch, port: 0, hostname: "127.0.0.1", overrideGlobalObjects: false }) as Server;
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`, server };
}

/** The lab over HTTP, in this process. `gate` may answer a request in its place. */
export async function labSite(gate?: (request: Request) => Promise<Response | undefined> | Response | undefined) {
  const effects: string[] = [];
  const tasks = new InMemoryTaskStore();
  onTestFinished(() => tasks.close());
  const handler = createMcpHandler(() => lab((effect) => effects.push(effect), tasks));
  return { ...(await listen(async (request) => (await gate?.(request)) ?? handler.fetch(request))), effects, tasks };
}

/** A session whose agent has the tools of one server, named "lab". */
export async function sessionWith(
  world: World,
  config: McpServerConfig,
  {
    permissions = { allow: ["mcp__lab__*"] },
    clock,
    ...options
  }: McpOptions & { permissions?: Permissions; clock?: Clock } = {},
) {
  const mcp = await connectMcp({ lab: config }, { home: world.env.PERDURE_HOME, ...options });
  const runtime = await open({ store: ":memory:", clock });
  onTestFinished(() => runtime.close({ grace: 0 }).then(mcp.close));
  const user = agent({ name: "user", tools: mcp.tools, permissions });
  return { mcp, runtime, user, session: runtime.session(user, "s") };
}
