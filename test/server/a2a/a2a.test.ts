import { ListTasksRequest, SendMessageRequest, type StreamResponse, type Task, TaskState } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } from "@a2a-js/sdk/client";
import { expect, vi } from "vitest";
import { agent, ModelError, model, tool, workflow } from "../../../src/index.ts";
import { scriptedModel } from "../../../src/testing/index.ts";
import { never, test } from "../../cli/fixtures.ts";
import { call, say, steps } from "../../support/model-server.ts";
import { cited, SOURCE } from "../../support/replies.ts";
import { until } from "../../support/world.ts";
import { modelFlags } from "../rpc/client.ts";
import { anyCaller, served, TOKEN } from "./served.ts";

/** The SDK's own client, which finds the endpoint by the agent card. */
function connect(url: string, token = TOKEN) {
  const headers = (init?: RequestInit) => [...new Headers(init?.headers), ["authorization", `Bearer ${token}`]];
  const fetchImpl: typeof fetch = (input, init) => fetch(input, { ...init, headers: headers(init) });
  const transports = [new JsonRpcTransportFactory({ fetchImpl })];
  return new ClientFactory({ transports, cardResolver: new DefaultAgentCardResolver({ fetchImpl }) }).createFromUrl(
    url,
  );
}

const request = (messageId: string, parts: object[], more = {}, returnImmediately = false) =>
  SendMessageRequest.fromJSON({
    message: { messageId, role: "ROLE_USER", parts, ...more },
    configuration: { returnImmediately },
  });
const GO = [{ text: "Go." }];
const byId = (id: string) => ({ id, tenant: "", metadata: undefined });
const stateOf = (task: unknown) => TaskState[(task as Task).status?.state ?? 0].replace("TASK_STATE_", "");
const answerOf = (task: unknown) => (task as Task).artifacts[0]?.parts[0]?.content?.value;

test("a task takes a file, streams its answer, and links the file that it wrote", async ({ world, server }) => {
  server.script = steps(call("write", { path: "out put.txt", content: "42" }), say("It is written."));
  world.env.PERDURE_TOKEN = TOKEN;
  const { output } = world.perdure("serve", "--port", "0", "--sandbox", "off", ...modelFlags(server));
  const client = await connect(await until(() => /http:\/\/127\.0\.0\.1:\d+/.exec(output.stdout + output.stderr)?.[0]));
  const file = { raw: Buffer.from("\uFEFFsix times seven").toString("base64"), filename: "sum.txt" };
  const events: StreamResponse["payload"][] = [];
  for await (const { payload } of client.sendMessageStream(request("m1", [...GO, file]))) events.push(payload);

  expect([events[0]?.$case, stateOf(events.at(-1)?.value)]).toEqual(["task", "COMPLETED"]);
  expect(server.requests[0]?.raw).toContain('sum.txt\\">\\nsix times seven');
  const whole = events.flatMap((event) =>
    event?.$case === "artifactUpdate" && event.value.lastChunk ? event.value : [],
  );
  const [answer, link] = whole.map(({ artifact }) => artifact?.parts[0]?.content?.value);
  expect(answer).toBe("It is written.");
  expect(await (await fetch(link, { headers: { authorization: `Bearer ${TOKEN}` } })).text()).toBe("42");
  const binary = request("m2", [{ raw: "//79", mediaType: "application/zip" }]);
  await expect(client.sendMessage(binary)).rejects.toMatchObject({
    name: expect.stringContaining("ContentTypeNotSupported"),
  });
});

test("a message sent again is the same task, and a context goes on", async ({ world }) => {
  const model = scriptedModel(({ step }) => ({ text: `reply ${step}` }));
  const client = await connect((await served(world, { agents: [agent({ name: "a", model })] })).url);
  const [first, again] = (await Promise.all([1, 2].map(() => client.sendMessage(request("m.1", GO))))) as Task[];
  expect([again?.id, answerOf(first), answerOf(again)]).toEqual([first?.id, "reply 0", "reply 0"]);
  expect(answerOf(await client.sendMessage(request("m2", GO, { contextId: first?.contextId })))).toBe("reply 1");
  expect(answerOf(await client.getTask(byId(first?.id ?? "")))).toBe("reply 0");
  await expect(client.sendMessage(request("m3", GO, { taskId: first?.id }))).rejects.toThrow("has ended");
  for (const id of [`${first?.contextId}.other`, "../x", "none.m1"]) {
    await expect(client.getTask(byId(id))).rejects.toMatchObject({ name: expect.stringContaining("TaskNotFound") });
  }
});

test("an answer sent again does not answer the next question", async ({ world }) => {
  const ask = workflow({ name: "ask", run: async (_, ctx) => [await ctx.ask("Colour?"), await ctx.ask("Size?")] });
  const model = scriptedModel(({ step, results }) => (step ? { text: results[0] } : { calls: [{ name: "ask" }] }));
  const client = await connect((await served(world, { agents: [agent({ name: "a", model, tools: [ask] })] })).url);
  const { id: taskId } = (await client.sendMessage(request("m1", GO))) as Task;
  const answer = (id: string, text: string) => client.sendMessage(request(id, [{ text }], { taskId }));
  expect([await answer("m2", "red"), await answer("m2", "red")].map(stateOf)).toEqual(Array(2).fill("INPUT_REQUIRED"));
  expect(answerOf(await answer("m3", "large"))).toBe('["red","large"]');
});

test("a task waits through a restart for a decision, which only its own tenant's approver can give", async ({
  world,
}) => {
  const pay = vi.fn(() => "paid");
  const tools = [
    tool({ name: "pay", description: "", approval: true, run: pay }),
    workflow({ name: "ask", run: (_, ctx) => ctx.ask("Which colour?") }),
  ];
  const model = scriptedModel(({ step, results }) =>
    step < 2 ? { calls: [{ name: step ? "ask" : "pay" }] } : { text: results[0] },
  );
  const options = { agents: [agent({ name: "a", model, tools })], authenticate: anyCaller };
  const before = await served(world, options);
  const task = (await (await connect(before.url, "acme read,write")).sendMessage(request("m1", GO))) as Task;
  expect(stateOf(task)).toBe("INPUT_REQUIRED");
  await before.server.close();

  const { url } = await served(world, options);
  const [{ id }] = Object(task.status?.message?.parts[1]?.content).value.waiting;
  const decision = request("m2", [{ data: { id, decision: "approve" } }], { taskId: task.id });
  await expect((await connect(url, "other read,write,approve")).sendMessage(decision)).rejects.toThrow("no such task");
  await expect((await connect(url, "acme read,write")).sendMessage(decision)).rejects.toThrow('"approve"');
  const client = await connect(url, "acme read,write,approve");
  await expect(client.sendMessage(request("m3", [{ text: "yes" }], { taskId: task.id }))).rejects.toThrow("decision");
  expect(pay).not.toHaveBeenCalled();
  const asking = (await client.sendMessage(decision)) as Task;
  expect(asking.status?.message?.parts[0]?.content?.value).toBe("Which colour?");
  expect(answerOf(await client.sendMessage(request("m4", [{ text: "Teal" }], { taskId: task.id })))).toBe("Teal");
  expect(pay).toHaveBeenCalledOnce();
});

test("a running task is cancelled, which ends its stream, and one behind it is not", async ({ world }) => {
  const script = vi.fn(never);
  const client = await connect(
    (await served(world, { agents: [agent({ name: "a", model: scriptedModel(script) })] })).url,
  );
  const { id, contextId } = (await client.sendMessage(request("m1", GO, {}, true))) as Task;
  await until(() => script.mock.calls.length);
  const behind = (await client.sendMessage(request("m2", GO, { contextId }, true))) as Task;
  await expect(client.cancelTask(byId(behind.id))).rejects.toThrow("behind another");
  const stream = client.resubscribeTask(byId(id));
  expect(stateOf((await stream.next()).value?.payload?.value)).toBe("WORKING");
  expect(stateOf(await client.cancelTask(byId(id)))).toBe("CANCELED");
  expect([stateOf((await stream.next()).value?.payload?.value), (await stream.next()).done]).toEqual([
    "CANCELED",
    true,
  ]);
  await expect(client.cancelTask(byId(id))).rejects.toThrow("has ended");
});

test("a failed task stays failed, and the next one of its context runs", async ({ world }) => {
  const script = vi.fn(() => ({ text: "Back." }));
  script.mockImplementationOnce(() => {
    throw new ModelError("model-auth", "The key is wrong.");
  });
  const card = { name: "Clerk" };
  const client = await connect(
    (await served(world, { card, agents: [agent({ name: "a", model: scriptedModel(script) })] })).url,
  );
  expect(await client.getAgentCard()).toMatchObject(card);
  const failed = (await client.sendMessage(request("m1", GO))) as Task;
  expect(failed.status?.message?.parts[0]?.content?.value).toContain("The key is wrong.");
  expect(answerOf(await client.sendMessage(request("m2", GO, { contextId: failed.contextId })))).toBe("Back.");
  expect([stateOf(await client.getTask(byId(failed.id))), script.mock.calls.length]).toEqual(["FAILED", 2]);
});

test("a task that comes before a failed one's session is released does not run that one again", async ({ world }) => {
  const script = vi.fn(() => ({ text: "Back." }));
  script.mockImplementationOnce(() => {
    throw new ModelError("model-auth", "The key is wrong.");
  });
  let isSent = false;
  const extensions = [{ rest: async () => void (await until(() => isSent)) }];
  const agents = [agent({ name: "a", model: scriptedModel(script), extensions })];
  const client = await connect((await served(world, { agents })).url);
  const { contextId } = (await client.sendMessage(request("m1", GO))) as Task;
  const { id } = (await client.sendMessage(request("m2", GO, { contextId }, true))) as Task;
  isSent = true;
  await expect.poll(async () => answerOf(await client.getTask(byId(id)))).toBe("Back.");
  expect(script).toHaveBeenCalledTimes(2);
});

test("a workflow's task takes data and gives data", async ({ world }) => {
  const double = workflow({ name: "double", input: { type: "object" }, run: ({ n }) => ({ n: Number(n) * 2 }) });
  const client = await connect((await served(world, { agents: [double] })).url);
  expect(answerOf(await client.sendMessage(request("m1", [{ data: { n: 21 } }])))).toEqual({ n: 42 });
});

test("tasks are listed latest first, a page at a time, and to their own tenant alone", async ({ world }) => {
  const model = scriptedModel(({ step }) => (step === 2 ? never() : { text: `reply ${step}` }));
  const { url } = await served(world, { agents: [agent({ name: "a", model })], authenticate: anyCaller });
  const client = await connect(url, "acme read,write");
  const list = (query: object, by = client) => by.listTasks(ListTasksRequest.fromJSON(query));
  const idsOf = async (query: object) => (await list(query)).tasks.map(({ id }) => id);
  for (const id of ["a.1", "b.2", "a.3", "a.4"]) {
    const sent = Date.now();
    await until(() => Date.now() > sent);
    await client.sendMessage(request(id.slice(2), GO, { contextId: id[0] }, id === "a.4"));
  }
  await until(async () => (await idsOf({ status: "TASK_STATE_WORKING" })).join() === "a.4");

  const first = await list({ pageSize: 3, historyLength: 0 });
  expect(first).toMatchObject({
    totalSize: 4,
    tasks: [{ id: "a.4" }, { id: "a.3", artifacts: [], history: [] }, { id: "b.2" }],
  });
  expect(await list({ pageToken: first.nextPageToken })).toMatchObject({ tasks: [{ id: "a.1" }], nextPageToken: "" });
  expect(await idsOf({ statusTimestampAfter: first.tasks[2]?.status?.timestamp })).toEqual(["a.4", "a.3", "b.2"]);
  expect((await list({ contextId: "b", includeArtifacts: true })).tasks.map(answerOf)).toEqual(["reply 0"]);
  expect((await list({ contextId: "a" }, await connect(url, "other read"))).totalSize).toBe(0);
  for (const query of [{ pageSize: 150 }, { pageToken: "x" }, { statusTimestampAfter: "soon" }]) {
    await expect(list(query)).rejects.toThrow(Object.keys(query)[0]);
  }
});

test("a version may be in the query or have a patch, and each refusal has the protocol's code", async ({ world }) => {
  const { url } = await served(world, { agents: [agent({ name: "a", model: scriptedModel(never) })] });
  async function codeOf(version: string, method: string, params: object) {
    const [headers, body] = [
      { authorization: `Bearer ${TOKEN}` },
      JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    ];
    const response = await fetch(`${url}/v1/a2a?A2A-Version=${version}`, { method: "POST", headers, body });
    return Object(await response.json()).error?.code;
  }
  expect(await codeOf("1.0.1", "ListTasks", {})).toBeUndefined();
  expect(await codeOf("2.0", "ListTasks", {})).toBe(-32009);
  expect(await codeOf("1.0", "ListTasks", { status: "TASK_STATE_RUNNING" })).toBe(-32602);
  expect(await codeOf("1.0", "GetExtendedAgentCard", {})).toBe(-32004);
  expect(await codeOf("1.0", "SendMessage", { message: { messageId: "m", parts: [] } })).toBe(-32602);
});

test("an answer's sources are an artifact", async ({ world, server }) => {
  server.script = () => cited;
  const agents = [agent({ name: "a", model: model("compatible/mock", { baseUrl: server.url }) })];
  const client = await connect((await served(world, { agents })).url);
  const { artifacts } = (await client.sendMessage(request("m1", GO))) as Task;
  expect(artifacts.map(({ parts }) => parts[0]?.content?.value)).toEqual(["At noon.", { sources: [SOURCE] }]);
});
