import { expect, vi } from "vitest";
import { agent, subagent, tool, workflow } from "../../../src/index.ts";
import { scriptedModel } from "../../../src/testing/index.ts";
import { test } from "../../support/world.ts";
import { anyCaller, served, TOKEN } from "../a2a/served.ts";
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

test("Codex's own interface gets what it needs to start, and a command that it can split", async ({ world }) => {
  const script = "ls; echo 'a b'";
  const bash = tool({ name: "bash", description: "", approval: true, run: () => "" });
  const model = scriptedModel(() => ({ calls: [{ name: "bash", input: { command: script } }] }));
  const { url } = await served(world, { agents: [agent({ name: "a", model, tools: [bash] })] });
  const client = await connect(url, TOKEN, "/");
  await client.call("initialize", { clientInfo: { name: "codex-tui", version: "1" } });
  for (const method of ["config/read", "configRequirements/read", "skills/list"]) await client.call(method, {});
  const [listed] = (await client.call("model/list", {})).data;
  const threadId = await client.startThread({ model: listed.model, effort: listed.defaultReasoningEffort });
  await client.startTurn(threadId);
  const { command } = (await client.next("item/commandExecution/requestApproval")).params;
  expect(world.shell(`printf '%s\\n' ${command}`)).toBe(`bash\n-c\n${script}\n`);

  const found = async (filter: object) => (await client.call("thread/list", filter)).data.length;
  const filters = [{}, { ancestorThreadId: threadId }, { excludedThreadIds: [threadId] }, { cwd: ["/a", "/b"] }];
  expect(await Promise.all(filters.map(found))).toEqual([1, 0, 0, 0]);
});

test("a client is told when its answer does not fit the question", async ({ world }) => {
  const size = workflow({ name: "size", run: (_, ctx) => ctx.ask("Which size?", { form: ["S", "M"] }) });
  const model = scriptedModel(() => ({ calls: [{ name: "size" }] }));
  const { url } = await served(world, { agents: [agent({ name: "shop", model, tools: [size] })] });
  const client = await connect(url, TOKEN);
  await client.startTurn(await client.startThread());
  const { id, params } = await client.next("item/tool/requestUserInput");
  client.send({ id, result: { answers: { [params.questions[0].id]: { answers: ["XL"] } } } });
  expect((await client.next("warning")).params.message).toContain("does not fit");
});
