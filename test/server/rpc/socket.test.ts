import { expect, vi } from "vitest";
import { agent, subagent, tool } from "../../../src/index.ts";
import { scriptedModel } from "../../../src/testing/index.ts";
import { test } from "../../support/world.ts";
import { anyCaller, served } from "../a2a/served.ts";
import { connectSocket as connect } from "./client.ts";

test("a subagent's approval is asked again after a reconnect, and only an approver's answer counts", async ({
  world,
}) => {
  const pay = vi.fn(() => "paid");
  const calling = (name: string, input: object) =>
    scriptedModel(({ step }) => (step ? { text: "Done." } : { calls: [{ name, input }] }));
  const tools = [tool({ name: "pay", description: "", approval: true, run: pay })];
  const payer = subagent(agent({ name: "payer", model: calling("pay", { sum: 5 }), tools }), { description: "Pays." });
  const lead = agent({ name: "lead", model: calling(payer.name, { prompt: "Pay." }), tools: [payer] });
  const { url } = await served(world, { agents: [lead], authenticate: anyCaller });

  const writer = await connect(url, "acme read,write");
  const threadId = await writer.startThread();
  const turnId = await writer.startTurn(threadId);
  const first = await writer.next("item/commandExecution/requestApproval");
  expect(first.params.command).toBe('pay {"sum":5}');
  expect(writer.all("item/started").map(({ item }) => item.id)).toContain(first.params.itemId);
  writer.send({ id: first.id, result: { decision: "accept" } });
  expect((await writer.next("warning")).params.message).toContain('"approve"');
  writer.socket.terminate();
  expect(pay).not.toHaveBeenCalled();

  const approver = await connect(url, "acme read,approve");
  await approver.call("thread/resume", { threadId });
  approver.send({ id: (await approver.next(first.method)).id, result: { decision: "accept" } });
  expect(await approver.ended()).toMatchObject({ id: turnId, status: "completed" });
  expect(pay).toHaveBeenCalledOnce();
});

test("a caller reaches no other tenant's thread, and chooses no directory, model or looser sandbox", async ({
  world,
}) => {
  const agentFor = () => agent({ name: "a", model: scriptedModel(() => ({ text: "Hi." })) });
  const { url } = await served(world, { agentFor, authenticate: anyCaller });
  const threadId = await (await connect(url, "acme read,write")).startThread({ sandbox: "read-only" });
  const other = await connect(url, "other read,write,approve");
  const params = { threadId, input: [{ type: "text", text: "Hi." }], expectedTurnId: "t" };
  for (const name of ["resume", "read", "fork", "archive", "unarchive"]) {
    expect((await other.request(`thread/${name}`, params)).error.data.code).toBe("no-session");
  }
  for (const name of ["start", "steer", "interrupt"]) {
    expect((await other.request(`turn/${name}`, params)).error.data.code).toBe("no-session");
  }
  const wishes = [
    { cwd: world.workspace },
    { model: "a/b" },
    { sandbox: "danger-full-access" },
    { approvalPolicy: "never" },
  ];
  for (const wish of wishes) expect((await other.request("thread/start", wish)).error.data.code).toBe("forbidden");
  expect((await other.call("thread/list")).data).toEqual([]);
});
