import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";
import { expect } from "vitest";
import { agentWith, never, test } from "../../cli/fixtures.ts";
import { call, inOrder, type ModelServer, say, steps } from "../../support/model-server.ts";
import { cited, refused, SOURCE } from "../../support/replies.ts";
import { until, type World } from "../../support/world.ts";
import { modelFlags } from "../rpc/client.ts";

/** The SDK's own client on the built command. It picks the options in `choices`, in turn, and then none. */
async function editor(world: World, server: ModelServer, flags: string[] = [], choices: string[] = []) {
  const running = world.perdure("acp", ...modelFlags(server), ...flags);
  const updates: acp.SessionUpdate[] = [];
  const asked: acp.RequestPermissionRequest[] = [];
  const output = (Readable.toWeb(running.child.stdout) as ReadableStream<string>).pipeThrough(new TextEncoderStream());
  const { agent } = acp
    .client()
    .onNotification("session/update", ({ params }) => void updates.push(params.update))
    .onRequest("session/request_permission", ({ params }) => {
      const optionId = choices[asked.push(params) - 1];
      return optionId ? { outcome: { outcome: "selected", optionId } } : never();
    })
    .connect(acp.ndJsonStream(Writable.toWeb(running.child.stdin), output));
  await agent.request("initialize", { protocolVersion: acp.PROTOCOL_VERSION });
  const place = { cwd: world.workspace, mcpServers: [] };
  return {
    ...{ running, updates, asked, agent },
    create: async (more = {}) => (await agent.request("session/new", { ...place, ...more })).sessionId,
    load: (sessionId: string) => agent.request("session/load", { ...place, sessionId }),
    prompt: async (sessionId: string, text = "Go.") =>
      (await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] })).stopReason,
    words: (kind = "agent_message_chunk") =>
      updates.map((update) => (update.sessionUpdate === kind ? Object(update).content.text : "")).join(""),
  };
}

test("an edit is shown as a diff before it is allowed, and a loaded session is replayed", async ({ world, server }) => {
  world.write("a.txt", "old\n");
  server.script = steps(call("edit", { path: "a.txt", old_string: "old", new_string: "new" }), say("Edited."));
  const first = await editor(world, server, ["--sandbox", "off", "--ask", "changes"], ["once"]);
  const sessionId = await first.create();
  expect(await first.prompt(sessionId, "Edit it.")).toBe("end_turn");
  const diff = { type: "diff", path: world.path("a.txt"), oldText: "old\n", newText: "new\n" };
  expect(first.asked[0]?.toolCall.content).toContainEqual(diff);
  expect(first.updates.flatMap((update) => Object(update).status ?? [])).toEqual([
    "pending",
    "in_progress",
    "completed",
  ]);
  expect([first.words(), first.words("user_message_chunk"), world.read("a.txt")]).toEqual(["Edited.", "", "new\n"]);
  first.running.child.stdin.end();
  await first.running.exits(0);

  const second = await editor(world, server);
  const { sessions } = await second.agent.request("session/list", { cwd: world.workspace });
  expect(sessions).toMatchObject([{ sessionId, title: "Edit it." }]);
  await second.load(sessionId);
  expect([second.words("user_message_chunk"), second.words(), second.asked]).toEqual(["Edit it.", "Edited.", []]);
});

test("a permission that was open when the process died is asked again", async ({ world, server }) => {
  server.script = steps(call("act"), say("Acted."));
  const flags = agentWith(world, "approval: true, run: () => mark('acted')");
  const first = await editor(world, server, flags);
  const sessionId = await first.create();
  first.prompt(sessionId).catch(() => {});
  await until(() => first.asked.length);
  await first.running.kill();
  const second = await editor(world, server, flags, ["once"]);
  await second.load(sessionId);
  await until(() => second.words() === "Acted.");
  expect(world.read("effects")).toBe("acted\n");
});

test("a prompt ends by cancellation, an error or a limit, and the session goes on", async ({ world, server }) => {
  const later = inOrder(say(""), call("act"), { status: 401 }, say("Fine."), call("none"), call("none"));
  server.script = (request) => (request.index ? later(request) : never());
  const client = await editor(world, server, [
    ...agentWith(world, "approval: true, run: () => mark('x')"),
    "--max-steps",
    "2",
  ]);
  const sessionId = await client.create();
  for (const reached of [() => server.requests.length, () => client.asked.length]) {
    const prompt = client.prompt(sessionId);
    await until(reached);
    await client.agent.notify("session/cancel", { sessionId });
    expect(await prompt).toBe("cancelled");
  }
  await expect(client.prompt(sessionId)).rejects.toThrow("401");
  expect(await client.prompt(sessionId)).toBe("end_turn");
  expect(await client.prompt(sessionId)).toBe("max_turn_requests");
  await expect(client.prompt(sessionId, " ")).rejects.toThrow("empty");
  await expect(client.load("missing")).rejects.toThrow("no session named missing");
  expect(world.exists("effects")).toBe(false);
});

test("a question ends the prompt, the next prompt answers it, and a timer passes by itself", async ({
  world,
  server,
}) => {
  server.script = steps(call("act"));
  const run =
    'async run(_, ctx) { const colour = await ctx.ask("Which colour?"); await ctx.sleep(200); return colour; }';
  const client = await editor(world, server, agentWith(world, `recovery: "replay", ${run}`));
  const sessionId = await client.create();
  expect([await client.prompt(sessionId), client.words().trim()]).toEqual(["end_turn", "Which colour?"]);
  await expect(client.prompt(sessionId, "  ")).rejects.toThrow("the question stays open");
  expect(await client.prompt(sessionId, "Teal")).toBe("end_turn");
  expect(server.requests[1]?.results).toEqual(["Teal"]);
});

test("plan mode holds, and the editor's MCP server is used without its secret being logged", async ({
  world,
  server,
}) => {
  const source = `
    import { createInterface } from "node:readline";
    const results = {
      initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "e", version: "1" } },
      "tools/list": { tools: [{ name: process.env.KEY === "hush-hush" ? "unlocked" : "locked", inputSchema: { type: "object" } }] },
    };
    for await (const line of createInterface(process.stdin)) {
      const { id, method } = JSON.parse(line);
      const outcome = results[method] ? { result: results[method] } : { error: { code: -32601, message: "No." } };
      if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...outcome }));
    }`;
  const env = [{ name: "KEY", value: "hush-hush" }];
  const mcpServers = [{ name: "ide", command: process.execPath, args: [world.module(source, "ide.mjs")], env }];
  server.script = steps(call("write", { path: "a.txt", content: "" }));
  const client = await editor(world, server, ["--sandbox", "off"]);
  const sessionId = await client.create({ mcpServers });
  await client.agent.request("session/set_mode", { sessionId, modeId: "plan" });
  await client.prompt(sessionId);
  expect(server.requests[0]?.tools).toContain("mcp__ide__unlocked");
  expect(server.requests[1]?.results[0]).toContain("plan mode");
  expect((await world.perdure("export", sessionId).exits(0)).stdout).not.toContain("hush-hush");
});

test("a message past the limit ends the process with the reason", async ({ world, server }) => {
  const running = world.perdure("acp", ...modelFlags(server));
  running.child.stdin.write("x".repeat(acp.DEFAULT_MAX_MESSAGE_BYTES + 1));
  expect((await running.exits(2)).stderr).toContain("attach less");
});

test("a refusal is named so, and sources are links", async ({ world, server }) => {
  server.script = inOrder(refused, cited);
  const client = await editor(world, server);
  const sessionId = await client.create();
  expect([await client.prompt(sessionId), client.words()]).toEqual(["refusal", expect.stringContaining("Not that.")]);
  expect(await client.prompt(sessionId)).toBe("end_turn");
  const link = { type: "resource_link", uri: SOURCE.url, name: SOURCE.title };
  expect(client.updates).toContainEqual(expect.objectContaining({ content: link }));
});
