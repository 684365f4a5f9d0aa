import { expect } from "vitest";
import { agentWith, never, test } from "../../cli/fixtures.ts";
import { call, inOrder, say, steps } from "../../support/model-server.ts";
import { cited, SOURCE } from "../../support/replies.ts";
import { until } from "../../support/world.ts";
import { startAppServer } from "./client.ts";

const input = (text: string) => [{ type: "text", text }];

test("a turn's items start, grow and complete, and read back the same", async ({ world, server }) => {
  server.script = steps(
    call("todo", { items: [{ text: "Write it", status: "in_progress" }] }),
    call("write", { path: "a.txt", content: "one\n" }),
    call("bash", { command: "cat a.txt; exit 3" }),
    { text: "All done.", reasoning: "It works." },
  );
  const client = await startAppServer(world, server, "--sandbox", "off", "--ask", "changes").greet();
  const threadId = await client.startThread();
  const id = await client.startTurn(threadId, "Go.", { clientUserMessageId: "first" });
  for (const kind of ["fileChange", "commandExecution"]) {
    const request = await client.next(`item/${kind}/requestApproval`);
    expect(client.all("item/started").at(-1).item).toMatchObject({ id: request.params.itemId, type: kind });
    client.send({ id: request.id, result: { decision: "accept" } });
  }
  expect(await client.ended()).toMatchObject({ id, status: "completed" });

  const items = client.all("item/completed").map(({ item }) => item);
  expect(items).toMatchObject([
    { type: "userMessage", clientId: "first" },
    { type: "dynamicToolCall", tool: "todo", success: true },
    {
      type: "fileChange",
      changes: [{ path: world.path("a.txt"), kind: { type: "add" }, diff: expect.stringMatching(/^one/) }],
    },
    { type: "commandExecution", status: "failed", exitCode: 3, aggregatedOutput: expect.stringContaining("one") },
    { type: "reasoning", summary: ["It works."] },
    { type: "agentMessage", text: "All done." },
  ]);
  expect(client.all("item/started").map(({ item }) => item.id)).toEqual(items.map((item) => item.id));
  expect(client.all("item/agentMessage/delta").reduce((text, { delta }) => text + delta, "")).toBe("All done.");
  expect(client.all("turn/plan/updated")).toMatchObject([{ plan: [{ step: "Write it", status: "inProgress" }] }]);
  expect((await client.call("thread/read", { threadId, includeTurns: true })).thread.turns).toMatchObject([{ items }]);

  const again = await client.call("turn/start", { threadId, input: input("Go."), clientUserMessageId: "first" });
  expect([again.turn.status, server.requests.length]).toEqual(["completed", 4]);
});

test("an approval, and then an unknown outcome, are asked again of the next process", async ({ world, server }) => {
  server.script = steps(call("act"));
  const flags = agentWith(
    world,
    'approval: true, run: () => (console.log("noise"), process.stdout.write("more\\n"), mark("acted"), new Promise(() => {}))',
  );
  let client = await startAppServer(world, server, ...flags).greet();
  const threadId = await client.startThread();
  const id = await client.startTurn(threadId);
  const first = await client.next("item/commandExecution/requestApproval");
  client.send({ id: first.id, result: { decision: "yes please" } });
  expect((await client.next("warning")).params.message).toContain("still open");
  const restart = async () => {
    await client.running.kill();
    client = await startAppServer(world, server, ...flags).greet();
    return (await client.call("thread/resume", { threadId })).thread;
  };

  expect(await restart()).toMatchObject({ status: { activeFlags: ["waitingOnApproval"] }, turns: [{ id }] });
  const second = await client.next("item/commandExecution/requestApproval");
  expect(second.params).toMatchObject({ itemId: first.params.itemId, turnId: id, command: "act {}" });
  client.send({ id: second.id, result: { decision: "accept" } });
  await world.written("effects");

  await restart();
  const { id: request, params } = await client.next("item/tool/requestUserInput");
  client.send({ id: request, result: { answers: { [params.questions[0].id]: { answers: ["It happened"] } } } });
  expect(await client.ended()).toMatchObject({ id, status: "completed" });
  expect(world.read("effects")).toBe("acted\n");
});

test("a request that someone else answers is withdrawn", async ({ world, server }) => {
  server.script = steps(call("act"));
  const client = await startAppServer(
    world,
    server,
    ...agentWith(world, "approval: true, run: () => mark('x')"),
  ).greet();
  const threadId = await client.startThread();
  await client.startTurn(threadId);
  const { id } = await client.next("item/commandExecution/requestApproval");
  await world.perdure("deny", threadId).exits(0);
  expect((await client.next("serverRequest/resolved")).params.requestId).toBe(id);
  expect((await client.ended()).status).toBe("completed");
  expect(world.exists("effects")).toBe(false);
});

test("a turn is steered and interrupted, and one sent meanwhile follows it", async ({ world, server }) => {
  let release = () => {};
  const held = new Promise<void>((resolve) => {
    release = resolve;
  });
  server.script = ({ index }) => (index === 0 ? held.then(() => say("Hm.")) : index === 1 ? never() : say("Next."));
  const client = await startAppServer(world, server).greet();
  const threadId = await client.startThread();
  const turnId = await client.startTurn(threadId);
  await until(() => server.requests.length);
  await expect(client.call("turn/steer", { threadId, input: input("No."), expectedTurnId: "other" })).rejects.toThrow(
    turnId,
  );
  await client.call("turn/steer", { threadId, input: input("In French."), expectedTurnId: turnId });
  const queued = await client.startTurn(threadId, "And then this.");
  release();
  await until(() => server.requests.length === 2);
  expect(server.requests[1]?.raw).toContain("In French.");
  expect(server.requests[1]?.raw).not.toContain("And then this.");
  await client.call("turn/interrupt", { threadId, turnId });
  expect(await client.ended()).toMatchObject({ id: turnId, status: "interrupted" });
  expect(await client.ended()).toMatchObject({ id: queued, status: "completed" });
});

test("an error fails the turn, and the next one goes on with another model", async ({ world, server }) => {
  server.script = inOrder({ status: 401 }, say("Back."));
  const client = await startAppServer(world, server).greet();
  const threadId = await client.startThread();
  await client.startTurn(threadId);
  expect(await client.ended()).toMatchObject({ status: "failed", error: { message: expect.stringContaining("401") } });
  const id = await client.startTurn(threadId, "Again.", { model: "compatible/other" });
  expect(await client.ended()).toMatchObject({ id, status: "completed" });
  expect(server.requests.map(({ body }) => body.model)).toEqual(["mock", "other"]);
});

test("threads are forked at a turn, listed by page and archived", async ({ world, server }) => {
  const client = await startAppServer(world, server).greet();
  const threadId = await client.startThread();
  const lastTurnId = await client.startTurn(threadId, "One.");
  await client.ended();
  await client.startTurn(threadId, "Two.", { effort: "high" });
  await client.ended();
  const { thread: fork } = await client.call("thread/fork", { threadId, lastTurnId });
  expect(fork).toMatchObject({ forkedFromId: threadId, turns: [{ id: lastTurnId, status: "completed" }] });
  await client.startTurn(fork.id, "Three.");
  await client.ended();
  expect(server.requests[2]?.raw).toMatch(/One\.((?!Two\.).)*Three\./s);

  expect((await client.call("thread/unsubscribe", { threadId })).status).toBe("unsubscribed");
  expect((await client.call("account/read")).requiresOpenaiAuth).toBe(false);

  const page = await client.call("thread/list", { limit: 1 });
  const rest = await client.call("thread/list", { cursor: page.nextCursor });
  expect([...page.data, ...rest.data].map(({ id }) => id).sort()).toEqual([fork.id, threadId].sort());
  await client.call("thread/archive", { threadId });
  expect((await client.call("thread/list")).data).toMatchObject([{ id: fork.id }]);
  await client.call("thread/unarchive", { threadId });
  expect((await client.call("thread/list")).data).toHaveLength(2);
});

test("a client can tighten what the operator set, and cannot loosen it", async ({ world, server }) => {
  world.settings({ ask: "changes" });
  const client = await startAppServer(world, server, "--cwd", world.workspace).greet();
  const threadId = await client.startThread({ cwd: world.workspace, model: null });
  for (const [method, params] of [
    ["thread/start", { sandbox: "danger-full-access" }],
    ["thread/start", { approvalPolicy: "never" }],
    ["thread/start", { cwd: world.home }],
    ["thread/resume", { threadId, cwd: ".." }],
    ["turn/start", { threadId, input: input("Go."), sandboxPolicy: { type: "dangerFullAccess" } }],
  ] as const) {
    expect((await client.request(method, params)).error.data.code).toBe("forbidden");
  }
  await client.call("thread/resume", { threadId, sandbox: "read-only" });
  expect((await client.call("thread/resume", { threadId })).sandbox.type).toBe("readOnly");
  expect([server.requests.length, (await client.call("thread/list")).data.length]).toEqual([0, 1]);
});

test("bad messages are refused one by one, and the end of input ends the process", async ({ world, server }) => {
  const client = startAppServer(world, server);
  const greeting = JSON.stringify({ id: 2, method: "initialize", params: { clientInfo: { name: "test" } } });
  const lines = [
    '\uFEFF{"id":1,"method":"thread/list"}',
    "{ broken",
    `{"method":"initialize","id":${"[".repeat(50_000)}${"]".repeat(50_000)}}`,
    "",
    "[]",
    "null",
    "x".repeat(33 * 1024 * 1024),
    greeting,
    '{"id":3,"method":"__proto__"}',
    '{"id":4,"method":"turn/start","params":{"threadId":7}}',
    '{"id":5,"method":"thread/resume","params":{"threadId":"missing"}}',
  ];
  client.running.child.stdin.end(lines.join("\r\n"));
  await client.running.exits(0);
  const codes = (id: number | null) => client.seen.filter((one) => one.id === id).map(({ error }) => error?.code);
  expect(codes(null)).toEqual([-32700, -32700, -32600, -32600, -32600]);
  expect([1, 2, 3, 4, 5].flatMap(codes)).toEqual([-32600, undefined, -32601, -32602, -32600]);
});

test("a message carries its sources", async ({ world, server }) => {
  server.script = () => cited;
  const client = await startAppServer(world, server).greet();
  await client.startTurn(await client.startThread());
  await client.ended();
  expect(client.all("item/completed").at(-1).item).toMatchObject({ text: "At noon.", sources: [SOURCE] });
});

test("a wish that cannot be kept is refused", async ({ world, server }) => {
  const client = await startAppServer(world, server).greet();
  await expect(client.startThread({ ephemeral: true })).rejects.toThrow(/Every thread is stored/);
  const sandboxPolicy = { type: "workspaceWrite", networkAccess: true };
  await expect(client.startThread({ sandboxPolicy })).rejects.toThrow(/sandbox.network.allow/);
});
