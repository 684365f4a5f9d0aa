import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import {
  AgentEvent,
  type AgentExecutor,
  DefaultRequestHandler,
  InMemoryTaskStore,
  JsonRpcTransportHandler,
  ServerCallContext,
} from "@a2a-js/sdk/server";
import { expect, onTestFinished, vi } from "vitest";
import { agent, open, type RemoteAgentOptions, remoteAgent } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { served, TOKEN } from "../server/a2a/served.ts";
import { test, until, type World } from "../support/world.ts";

/** An agent on the SDK's own server. Its tasks work until they are told to finish. */
async function startRemote({ endpoint = "" } = {}) {
  const remote = { url: "", received: [] as string[], cancelled: [] as string[], finish: () => {}, cutNext: false };
  const statusOf = (taskId: string, contextId: string, state: string) =>
    AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status: { state } }));
  const executor: AgentExecutor = {
    async execute({ taskId, contextId, userMessage }, bus) {
      remote.received.push(userMessage.messageId);
      bus.publish(AgentEvent.task(Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } })));
      await new Promise<void>((finish) => Object.assign(remote, { finish }));
      const artifact = { artifactId: "a", parts: [{ text: "Rain." }] };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact })));
      bus.publish(statusOf(taskId, contextId, "TASK_STATE_COMPLETED"));
    },
    async cancelTask(taskId, bus) {
      remote.cancelled.push(taskId);
      bus.publish(statusOf(taskId, "", "TASK_STATE_CANCELED"));
    },
  };
  const server = createServer(async (request, response) => {
    const context = new ServerCallContext({ requestedVersion: "1.0" });
    const body = request.method === "GET" ? card : await transport.handle(await text(request), context);
    if (remote.cutNext && request.method === "POST") response.destroy();
    else response.setHeader("content-type", "application/json").end(JSON.stringify(body));
    remote.cutNext &&= request.method === "GET";
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  remote.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const supportedInterfaces = [{ url: endpoint || remote.url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
  const card = { name: "weather", version: "1", capabilities: {}, supportedInterfaces };
  const handler = new DefaultRequestHandler(AgentCard.fromJSON(card), new InMemoryTaskStore(), executor);
  const transport = new JsonRpcTransportHandler(handler);
  return remote;
}

async function caller(world: World, options: Pick<RemoteAgentOptions, "url" | "headers" | "recovery">) {
  const model = scriptedModel(({ step, results }) =>
    step ? { text: results[0] } : { calls: [{ name: "weather", input: { message: "Tomorrow?" } }] },
  );
  const asker = agent({ name: "asker", model, tools: [remoteAgent({ name: "weather", description: "", ...options })] });
  const runtime = await open({ store: world.path("../caller.db"), agents: [asker] });
  onTestFinished(() => runtime.close());
  const session = runtime.session(asker, "s");
  const ended = async () => {
    await runtime.start();
    await until(async () => (await session.status()).state === "idle");
    return session.resume();
  };
  return { runtime, session, ended };
}

test("a remote task is sent once, waited for by its handle through a restart, and not trusted", async ({ world }) => {
  const remote = await startRemote();
  const first = await caller(world, remote);
  const { waiting } = await first.session.run("Ask.");
  expect(waiting).toMatchObject([{ kind: "task", name: expect.any(String) }]);
  await first.runtime.close();
  remote.finish();

  const { session, ended } = await caller(world, remote);
  expect(JSON.parse((await ended()).text)).toMatchObject({
    state: "completed",
    text: "Rain.",
    taskId: waiting[0]?.name,
  });
  expect(remote.received).toHaveLength(1);
  expect(await session.recall("taint")).toMatchObject({ untrusted: expect.stringContaining("weather") });
});

test("an interrupt cancels the remote task", async ({ world }) => {
  const remote = await startRemote();
  const { session } = await caller(world, remote);
  const { waiting } = await session.run("Ask.");
  await session.interrupt();
  expect([(await session.resume()).status, remote.cancelled]).toEqual(["interrupted", [waiting[0]?.name]]);
});

test("a message whose answer was lost waits for a person, and is sent again with the same id", async ({ world }) => {
  const remote = Object.assign(await startRemote(), { cutNext: true });
  const { session } = await caller(world, remote);
  expect((await session.run("Ask.")).waiting).toMatchObject([{ kind: "unknown-outcome" }]);
  await session.resolve(undefined, { outcome: "retry" });
  await session.resume();
  expect(remote.received).toEqual([remote.received[0], remote.received[0]]);
});

test("a card cannot send the message to another origin", async ({ world }) => {
  const elsewhere = await startRemote();
  const { session } = await caller(world, await startRemote({ endpoint: elsewhere.url }));
  expect((await session.run("Ask.")).text).toContain(`points to ${elsewhere.url}`);
  expect(elsewhere.received).toEqual([]);
});

test("one Perdure calls another, with a token that stays out of the log", async ({ world }) => {
  const script = vi.fn(() => ({ text: "Sun." }));
  const { url } = await served(world, { agents: [agent({ name: "a", model: scriptedModel(script) })] });
  const { session, ended } = await caller(world, {
    url,
    headers: { authorization: `Bearer ${TOKEN}` },
    recovery: "retry",
  });
  await session.send("Ask.");
  expect(JSON.parse((await ended()).text)).toMatchObject({ state: "completed", text: "Sun." });
  expect(script).toHaveBeenCalledOnce();
  for await (const line of session.export()) expect(line).not.toContain(TOKEN);
});
