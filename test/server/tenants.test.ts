import { once } from "node:events";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { expect, onTestFinished, vi } from "vitest";
import { connect } from "../../src/client/index.ts";
import { Rates } from "../../src/host/rates.ts";
import { agent, tool } from "../../src/index.ts";
import { openStore } from "../../src/store/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { test, until } from "../support/world.ts";
import { connectSocket } from "./rpc/client.ts";
import { all, served } from "./served.ts";

const refused = (status: number, code?: string) => ({ status, ...(code && { code }) });

test("a token is stored hashed, expires, and takes those made from it when revoked", async ({ world }) => {
  const { as, operator, url, server } = await served(world);
  const admin = await as({ tenant: "acme", scopes: ["admin", "read"], tools: ["look", "mcp__*"], expiresIn: "1h" });
  expect(JSON.stringify(await server.runtime.store.documents.list("$server", "token"))).not.toContain(
    admin.token.slice(-43),
  );
  for (const wider of [{ tenant: "default" }, { scopes: ["write" as const] }, { tools: ["pay"] }, { tools: ["m*"] }]) {
    await expect(admin.createToken({ scopes: ["read"], ...wider })).rejects.toMatchObject(refused(403));
  }
  const made = await admin.createToken({ scopes: ["read"], expiresIn: "1w" });
  expect(made).toMatchObject({ tenant: "acme", tools: ["look", "mcp__*"] });
  expect(made.expires).toBeLessThanOrEqual(Date.now() + 3_600_000);

  const child = connect({ url, token: made.token });
  await child.me();
  await operator.revokeToken(admin.id);
  await expect(child.me()).rejects.toMatchObject(refused(401));
  await expect((await as({ expiresIn: 0 })).me()).rejects.toMatchObject(refused(401));
});

test("a JWT counts only if its key, issuer, audience, time and tenant all do", async ({ world }) => {
  const [ours, theirs] = [await generateKeyPair("ES256"), await generateKeyPair("ES256")];
  const jwt = { issuer: "https://id.test", audience: "perdure", jwks: { keys: [await exportJWK(ours.publicKey)] } };
  const { url } = await served(world, { jwt });
  const claims = {
    iss: jwt.issuer,
    aud: "perdure",
    sub: "ada",
    tenant: "acme",
    scope: "admin perdure:read",
    exp: 2 ** 32,
  };
  const me = async (changes: object, { privateKey } = ours) => {
    const token = await new SignJWT({ ...claims, ...changes }).setProtectedHeader({ alg: "ES256" }).sign(privateKey);
    return connect({ url, token }).me();
  };
  expect(await me({})).toMatchObject({ tenant: "acme", user: "ada", scopes: ["read"] });
  const now = Math.floor(Date.now() / 1000);
  expect(await me({ nbf: now + 30, scope: undefined, scp: ["perdure:read"] })).toMatchObject({ scopes: ["read"] });
  await expect(served(world, { jwt: { ...jwt, audience: "" } })).rejects.toMatchObject({ code: "invalid-config" });
  await expect(me({}, theirs)).rejects.toMatchObject(refused(401));
  const faults = [
    { iss: "x" },
    { aud: "x" },
    { exp: now - 1 },
    { nbf: now + 3600 },
    { exp: undefined },
    { tenant: undefined },
    { tenant: "$server" },
    { tenant: "default" },
  ];
  for (const fault of faults) await expect(me(fault)).rejects.toMatchObject(refused(401));
});

test("an agent has only the rights of all who wrote to its session, in a fork too", async ({ world }) => {
  const { as } = await served(world);
  const [full, narrow] = [await as({ tenant: "acme" }), await as({ tenant: "acme", tools: ["look"] })];
  expect((await narrow.session("s").run("use look")).text).toBe("look done");
  expect((await narrow.session("s").run("use mail")).text).toContain("no right to mail");
  expect((await (await full.session("s").fork("copy")).run("use mail")).text).toContain("no right to mail");
  expect((await full.session("other").run("use mail")).text).toBe("mail done");
});

test("a call records its user, and gets credentials for that user and session", async ({ world }) => {
  const { as } = await served(world, { credentials: (request) => request });
  const session = (await as({ tenant: "acme", user: "ada" })).session("s");
  const { text } = await session.run("use whoami");
  expect(JSON.parse(text)).toEqual({ tenant: "acme", session: "s", agent: "helper", user: "ada", tool: "whoami" });
  expect((await all(session.events())).find(({ type }) => type === "call.requested")?.data).toMatchObject({
    by: "ada",
  });
});

test("a tenant past its rate is told when to come back, and no other is held up", async ({ world }) => {
  const { as, operator, send } = await served(world);
  const [busy, calm] = [await as({ tenant: "busy" }), await as({ tenant: "calm" })];
  await operator.setQuota("busy", { requestsPerMinute: 1 });
  await busy.me();
  const response = await send("GET", "/v1/me", undefined, { authorization: `Bearer ${busy.token}` });
  expect([response.status, Number(response.headers.get("retry-after")) > 0]).toEqual([429, true]);
  await calm.me();
});

test("a message on a socket past the rate closes it, and is not acted on", async ({ world }) => {
  const { as, operator, url, server } = await served(world);
  const { token } = await as({ tenant: "busy" });
  await operator.setQuota("busy", { requestsPerMinute: 4 });
  const client = await connectSocket(url, token);
  for (const id of [1, 2, 3]) client.send({ id, method: "thread/start", params: {} });
  expect((await once(client.socket, "close"))[0]).toBe(1008);
  const sessions = () => server.runtime.store.list({ tenant: "busy", limit: 9 });
  await until(async () => (await sessions()).length);
  await operator.session("s").run("Hi");
  expect(await sessions()).toHaveLength(1);
});

test("a rate is leased in batches, never passes its quota over all servers, and starts afresh each minute", async () => {
  const store = await openStore(":memory:");
  const swap = vi.spyOn(store.documents, "swap");
  const now = vi.spyOn(Date, "now").mockReturnValue(1000);
  onTestFinished(() => store.close().finally(() => now.mockRestore()));
  const servers = [1, 2, 3].map(() => new Rates(store.documents));
  const admitted = async (rate: number) => {
    const counts = servers.flatMap((rates) => Array.from({ length: 700 }, () => rates.count("acme", rate)));
    return (await Promise.allSettled(counts)).filter(({ status }) => status === "fulfilled").length;
  };
  expect(await admitted(600)).toBe(600);
  expect(swap.mock.settledResults.filter(({ value }) => value).length).toBeLessThan(100);
  expect(await admitted(610)).toBe(10);
  now.mockReturnValue(61_000);
  expect(await admitted(610)).toBe(610);
});

test("steps read no document, yet a narrower user's rights take hold in the middle of a turn", async ({ world }) => {
  const reads: number[] = [];
  const model = scriptedModel(async ({ step, results }) => {
    reads.push(get.mock.calls.length);
    if (step === 5) await narrow.session("s").steer("Mail it.");
    return step < 7 ? { calls: [{ name: "mail", input: { step } }] } : { text: results.join() };
  });
  const mail = tool({ name: "mail", description: "", run: () => "sent" });
  const { as, server } = await served(world, { agents: [agent({ name: "mailer", model, tools: [mail] })] });
  const narrow = await as({ tools: ["look"] });
  const get = vi.spyOn(server.runtime.store.documents, "get");
  const { text } = await server.runtime.session(agent({ name: "mailer", model, tools: [mail] }), "s").run("Go.");
  expect(text).toContain("no right to mail");
  expect(reads[5]).toBe(reads[1]);
});

test("spend adds up over sessions and restarts, ends a turn, and then refuses messages", async ({ world }) => {
  const first = await served(world);
  await first.operator.setQuota("*", { tokensPerDay: 400 });
  const before = await first.as({ tenant: "acme" });
  await before.session("one").run("use look");
  await before.session("one").result();
  await first.server.close();

  const { as } = await served(world);
  const acme = await as({ tenant: "acme" });
  expect(await acme.session("two").run("use look")).toMatchObject({ status: "limit", error: { code: "quota-spend" } });
  expect((await acme.me()).spent.tokens).toBe(300);
  await expect(acme.session("three").send("Hi")).rejects.toMatchObject(refused(429, "quota-spend"));
  expect((await (await as({ tenant: "other" })).session("s").run("Hi")).status).toBe("completed");
});

test("a tenant's flood runs no more than its share at once, and leaves room for others", async ({ world }) => {
  const held: (() => void)[] = [];
  const model = scriptedModel(async ({ messages }) => {
    if (JSON.stringify(messages).includes("flood")) await new Promise<void>((release) => held.push(release));
    return { text: "Done." };
  });
  const { as, operator } = await served(world, { agents: [agent({ name: "slow", model })], concurrency: 3 });
  await operator.setQuota("busy", { concurrency: 2 });
  const busy = await as({ tenant: "busy" });
  const runs = [1, 2, 3, 4].map((number) => busy.session(`s${number}`).run("flood"));
  await until(() => held.length === 2);
  await (await as({ tenant: "calm" })).session("s").run("Hi");
  expect(held).toHaveLength(2);
  for (const release of held.splice(0)) release();
  await until(() => held.length === 2);
  for (const release of held) release();
  await Promise.all(runs);
});

test("a day's cost adds up over sessions, and then refuses messages", async ({ world }) => {
  const model = scriptedModel(() => ({ text: "Done.", usage: { inputTokens: 1, outputTokens: 1, cost: 0.5 } }));
  const { as, operator } = await served(world, { agents: [agent({ name: "dear", model })] });
  await operator.setQuota("acme", { costPerDay: 1 });
  const acme = await as({ tenant: "acme" });
  for (const name of ["one", "two"]) await acme.session(name).run("Hi");
  await until(async () => (await acme.me()).spent.cost === 1);
  await expect(acme.session("three").send("Hi")).rejects.toMatchObject(refused(429, "quota-spend"));
});

test("agentFor builds each tenant's agent in its own workspace, and the same after a restart", async ({ world }) => {
  const agentFor = (place: object) =>
    agent({ name: "placed", model: scriptedModel(() => ({ text: JSON.stringify(place) })) });
  const placeOf = async ({ as }: Awaited<ReturnType<typeof served>>, tenant: string) =>
    JSON.parse((await (await as({ tenant })).session("s").run("Where?")).text);
  const first = await served(world, { agentFor });
  const [acme, rival] = [await placeOf(first, "acme"), await placeOf(first, "rival")];
  expect([acme.tenant, rival.tenant, acme.readOnly]).toEqual(["acme", "rival", false]);
  expect(acme.workspace).not.toBe(rival.workspace);
  await first.server.close();
  expect(await placeOf(await served(world, { agentFor }), "acme")).toEqual(acme);
});

test("a message that asks for a read-only session does not reach one that may write", async ({ world }) => {
  const agentFor = () => agent({ name: "placed", model: scriptedModel(() => ({ text: "Done." })) });
  const { send } = await served(world, { agentFor });
  const post = async (name: string, readOnly: boolean) =>
    (await send("POST", `/v1/sessions/${name}/messages`, { text: "Hi", readOnly })).status;
  const statuses = [await post("a", true), await post("a", true), await post("b", false), await post("b", true)];
  expect(statuses).toEqual([202, 202, 202, 409]);

  const fixed = await served(world, { store: ":memory:", agents: [agentFor()] });
  const put = async (body: object) => (await fixed.send("PUT", "/v1/sessions/a", body)).ok;
  expect([await put({ readOnly: true }), await put({}), await put({ readOnly: true })]).toEqual([false, true, false]);
});
