import { existsSync } from "node:fs";
import { expect } from "vitest";
import { z } from "zod";
import { connect } from "../../src/client/index.ts";
import { Memory } from "../../src/coding/knowledge/memory.ts";
import { OPERATOR } from "../../src/host/caller.ts";
import { agent, PerdureError, tool, workflow } from "../../src/index.ts";
import type { ServerOptions } from "../../src/server/index.ts";
import { Tokens } from "../../src/server/tokens.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { test, type World } from "../support/world.ts";
import { connectSocket } from "./rpc/client.ts";
import { all, obedient, served } from "./served.ts";

const simple = (name: string, more = {}) =>
  tool({ name, description: `SECRET about ${name}`, input: z.object({}), run: () => `${name} done`, ...more });

const inner = simple("SECRET_inner", { hidden: true, run: () => "SECRET of staff" });
const audit = workflow({
  name: "audit",
  async run(_, ctx) {
    ctx.note("SECRET note");
    await ctx.call(inner, {});
    await ctx.step("SECRET step", () => "SECRET value");
    return "audited";
  },
});
const tools = [
  inner,
  audit,
  simple("pay", { approval: true, preview: () => "SECRET preview" }),
  simple("move", { approval: true, approver: "user" }),
  simple("wire", { approval: true, approver: "user", permit: () => ({ verdict: "ask", reason: "SECRET reason" }) }),
  simple("peek"),
  simple("broken", { run: () => Promise.reject(new Error("SECRET stack")) }),
  workflow({ name: "size", run: (_, ctx) => ctx.ask("Which size?", { approver: "user" }) }),
];
const discreet = scriptedModel(({ messages }) => {
  const last = messages.at(-1);
  const said = JSON.stringify(last);
  if (said.includes("crash")) throw new PerdureError("model-broke", "SECRET of the provider");
  const name = last?.role === "results" ? undefined : /use (\w+)/.exec(said)?.[1];
  return name ? { calls: [{ name }] } : { text: "Hello.", reasoning: "SECRET thought" };
});
const guardrails = [
  { afterCall: ({ tool }: { tool: string }) => (tool === "peek" ? { block: "SECRET rule" } : undefined) },
];
const support = agent({ name: "support", model: discreet, instructions: "SECRET instructions", tools, guardrails });
const backOffice = agent({ name: "back-office", model: obedient });

async function app(world: World, options: Partial<ServerOptions> = {}) {
  const authenticate: ServerOptions["authenticate"] = ({ headers }) => {
    const user = /user-(\w+)/.exec(`${headers.get("authorization")} ${headers.get("sec-websocket-protocol")}`)?.[1];
    if (!user) return undefined;
    const scopes = user.startsWith("staff") ? (["read", "write", "approve"] as const) : undefined;
    return { tenant: "shop", user, scopes, context: { note: "SECRET context" } };
  };
  const { url, send, server } = await served(world, { agents: [support, backOffice, audit], authenticate, ...options });
  const as = (user: string) =>
    Object.assign(connect({ url, token: `user-${user}`, retries: 0 }), {
      send: (method: string, path: string, body?: unknown) =>
        send(method, path, body, { authorization: `Bearer user-${user}`, "a2a-version": "1.0" }),
    });
  return { url, server, send, as, ada: as("ada"), bob: as("bob"), staff: as("staff") };
}

const names = async (sessions: AsyncIterable<{ session: string }>) =>
  (await all(sessions)).map(({ session }) => session);

test("every route answers for another customer's session as for a missing one, or refuses to create it", async ({
  world,
}) => {
  const { ada, bob, staff, send } = await app(world);
  const [wait] = (await ada.session("hers").run("use move")).waiting;
  const { paths } = Object(await (await send("GET", "/v1/openapi.json")).json());
  const bodies: Record<string, object> = {
    messages: { text: "Hi" },
    steer: { text: "Hi" },
    approvals: { decision: "approve" },
    answers: { value: 1 },
  };
  for (const [path, methods] of Object.entries<object>(paths).filter(([path]) => path.includes("{name}"))) {
    for (const method of Object.keys(methods)) {
      const ask = async (name: string) => {
        const url = path.replace("{name}", name).replace(/\{\w+\}/, wait?.id ?? "");
        const body = /post|put/.test(method) ? (bodies[path.split("/")[4] ?? ""] ?? {}) : undefined;
        const response = await bob.send(method.toUpperCase(), url, body);
        return [response.status, (await response.text()).replaceAll(name, "NAME")];
      };
      const creates = /^put .*\{name\}$|messages$/.test(`${method} ${path}`);
      if (creates) expect((await ask("hers"))[0]).toBe(404);
      else expect(await ask("hers"), `${method} ${path}`).toEqual(await ask("missing"));
    }
  }
  for (const path of ["console/sessions", "console/inbox", "console/usage", "schedules", "me", "tokens"])
    expect((await bob.send("GET", `/v1/${path}`)).status).toBe(403);
  await bob.session("his").run("Hi");
  expect(await names(bob.sessions({ owner: "ada" }))).toEqual(["his"]);
  expect(await names(staff.sessions({ owner: "ada" }))).toEqual(["hers"]);
  expect(await staff.session("hers").status()).toMatchObject({ owner: "ada", state: "waiting" });
});

test("no protocol shows an end user instructions, notes, errors or what staff did", async ({ world }) => {
  const { ada, staff, server, url } = await app(world);
  const session = ada.session("s");
  await session.create();
  const seen: unknown[] = [];
  const stop = new AbortController();
  const live = all(session.events({ follow: true, deltas: true, signal: stop.signal }));
  const look = async () => {
    const get = async (path: string) => (await ada.send("GET", path)).text();
    const a2a = { jsonrpc: "2.0", id: 1, method: "ListTasks", params: { includeArtifacts: true } };
    seen.push(await session.status(), await session.result(), await all(ada.sessions()), await get("/v1/chat/s"));
    seen.push(await (await ada.send("POST", "/v1/a2a", a2a)).text());
  };
  for (const words of ["use audit", "use broken", "use peek", "use pay"]) seen.push(await session.run(words));
  await look();
  const [wait] = (await staff.session("s").status()).waiting;
  await staff.session("s").deny(wait?.id ?? "", { reason: "SECRET suspicion" });
  expect((await session.result()).text).toBe("Hello.");
  await session.result();
  await server.runtime.attach("s", { tenant: "shop" }).call("SECRET_inner", {});
  await look();
  expect(await session.run("crash")).toMatchObject({ status: "failed", error: { code: "failed" } });
  await look();
  const socket = await connectSocket(url, "user-ada");
  seen.push(await socket.request("thread/resume", { threadId: "s" }));
  stop.abort();
  seen.push(await live, await all(session.events()), await all(session.events({ after: 20, last: 5 })));

  expect(JSON.stringify(seen).match(/.{0,80}SECRET.{0,20}/g)).toBeNull();
  expect(JSON.stringify(await all(staff.session("s").events()))).toContain("SECRET instructions");
  const items = await session.transcript();
  expect(items.filter(({ kind }) => kind === "reply")).toHaveLength(4);
  expect(items).toContainEqual(expect.objectContaining({ tool: "audit", status: "ok" }));
});

test("an end user answers only what is meant for them, and as it stands", async ({ world }) => {
  const { ada, staff } = await app(world);
  for (const name of ["pay", "wire"]) {
    const [wait = { id: "" }] = (await ada.session(name).run(`use ${name}`)).waiting;
    expect(wait).toEqual({ id: wait.id, kind: "approval", approver: "staff" });
    await expect(ada.session(name).approve(wait.id)).rejects.toMatchObject({ status: 403 });
    await expect(ada.session(name).deny(wait.id)).rejects.toMatchObject({ status: 403 });
    await staff.session(name).approve(wait.id, { input: {} });
    expect((await ada.session(name).result()).status).toBe("completed");
  }
  const own = ada.session("own");
  const [move = { id: "" }] = (await own.run("use move")).waiting;
  expect(move).toMatchObject({ tool: "move", approver: "user" });
  for (const more of [{ input: {} }, { scope: "session" as const }])
    await expect(own.approve(move.id, more)).rejects.toMatchObject({ status: 403 });
  await own.approve(move.id);
  expect((await own.result()).status).toBe("completed");
  const [question = { id: "" }] = (await own.run("use size")).waiting;
  expect(question).toMatchObject({ input: { question: "Which size?" } });
  await own.answer(question.id, "L");
  expect((await own.result()).status).toBe("completed");
});

test("an end user chooses no workflow, other agent, workspace or owner, and sets no schedule", async ({ world }) => {
  const { ada, staff } = await app(world);
  await ada.session("s").create({ agent: "support" });
  await staff.session("job").create({ agent: "audit", owner: "ada" });
  const attempts = [
    ...[{ agent: "audit" }, { agent: "back-office" }, { workspace: "shared" }, { owner: "bob" }].map(
      (options) => () => ada.session("new").send("{}", options),
    ),
    () => ada.session("job").send("{}"),
    () => ada.session("s").schedule("daily", "Hi", { after: "1h" }),
    () => ada.session("s").signal("paid"),
    () => ada.session("s").fork("copy"),
  ];
  for (const attempt of attempts) await expect(attempt()).rejects.toMatchObject({ status: 403 });
  await staff.session("job").run("{}");
  expect(await ada.session("job").result()).toMatchObject({ status: "completed", text: "audited" });
});

test("a refused first message leaves no session, so the corrected one gets its owner", async ({ world }) => {
  const pay = workflow({ name: "pay", input: z.object({ amount: z.number() }), run: ({ amount }) => amount });
  const { staff } = await app(world, { agents: [support, pay] });
  const refused = [
    { text: "{}", agent: "pay" },
    { text: "Hi", files: [{ mediaType: "pdf", data: "" }] },
  ];
  for (const body of refused) expect((await staff.send("POST", "/v1/sessions/s/messages", body)).status).toBe(400);
  expect(await names(staff.sessions())).toEqual([]);
  expect((await staff.session("s").run('{"amount":5}', { agent: "pay", owner: "ada" })).output).toBe(5);
  expect((await staff.session("s").status()).owner).toBe("ada");
});

test("a request that names an owner is refused by a session with another owner, or none", async ({ world }) => {
  const { staff, server } = await app(world);
  await staff.session("hers").create({ owner: "ada" });
  await server.runtime.session(support, "nobodys", { tenant: "shop" }).create();
  for (const session of [staff.session("hers"), staff.session("nobodys")]) {
    await expect(session.send("Hi", { owner: "bob" })).rejects.toMatchObject({ status: 409, code: "name-taken" });
    await expect(session.create({ owner: "bob" })).rejects.toMatchObject({ status: 409 });
    expect(await session.transcript()).toEqual([]);
  }
  expect((await staff.session("hers").run("Hi", { owner: "ada" })).text).toBe("Hello.");
});

test("authorize refuses staff, and grants an end user more", async ({ world }) => {
  const { ada, bob, as, staff } = await app(world, {
    authorize: ({ caller, action, session, wait }) => {
      if (caller.user === "staff2") return session.owner !== "ada";
      if (action === "delete") return false;
      if (caller.user === "bob" && action === "read") return "grant";
      return caller.user === "ada" && wait?.tool === "pay" ? "grant" : true;
    },
  });
  const [wait = { id: "" }] = (await ada.session("s").run("use pay")).waiting;
  const other = as("staff2");
  await expect(other.session("s").status()).rejects.toMatchObject({ status: 404 });
  for (const path of ["sessions", "console/sessions", "console/inbox"])
    expect(await (await other.send("GET", `/v1/${path}`)).json()).toEqual({ sessions: [] });
  await staff.session("s").schedule("daily", "Hi", { after: "1d" });
  await other.session("own").create();
  await expect(other.session("own").schedule("daily", "Hi", { after: "1d" })).rejects.toMatchObject({ status: 404 });
  expect(await staff.schedules()).toMatchObject([{ name: "daily", session: "s" }]);
  expect((await bob.session("s").status()).state).toBe("waiting");
  await expect(bob.session("s").send("Hi")).rejects.toMatchObject({ status: 403 });
  await expect(as("eve").session("s").status()).rejects.toMatchObject({ status: 404 });
  await expect(staff.deleteUser("ada")).rejects.toMatchObject({ status: 403 });
  expect(await ada.session("s").approve(wait.id)).toBe(true);
});

test("one call deletes a user's sessions, workspaces, memory and schedules, and nobody else's", async ({ world }) => {
  const { ada, bob, staff, server } = await app(world, { agents: undefined, agentFor: () => support });
  const memoryOf = (user: string) => new Memory({ home: world.env.PERDURE_HOME, tenant: "shop", user });
  for (const [user, client] of Object.entries({ ada, bob })) {
    await client.session(`of-${user}`).run("use pay");
    await memoryOf(user).change({ scope: "user", name: "likes", edit: () => "tea" });
  }
  const { workspace = "" } = await staff.session("of-ada").status();
  expect(existsSync(workspace)).toBe(true);
  await server.runtime.session(support, "unowned", { tenant: "shop" }).send("Hi", { by: "ada" });
  const bobs = server.runtime.attach("of-bob", { tenant: "shop" });
  for (const by of ["ada", "bob"]) await bobs.schedule(`by-${by}`, "Hi", { after: "1h", by });

  await expect(bob.deleteUser("ada")).rejects.toMatchObject({ status: 403 });
  const { deleted, kept } = await ada.deleteUser("ada");
  expect([deleted.sort(), kept]).toEqual([["of-ada", "unowned"], []]);
  expect(await names(staff.sessions())).toEqual(["of-bob"]);
  expect((await staff.schedules()).map(({ name }) => name)).toEqual(["by-bob"]);
  expect([workspace, memoryOf("ada").folder("user")].map((path) => existsSync(path))).toEqual([false, false]);
  expect(memoryOf("bob").read("user", "likes")).toContain("tea");
  expect(await server.runtime.store.documents.list("shop", "own")).toHaveLength(2);
});

test("deleting a user revokes their tokens in that tenant, and reports an admin token", async ({ world }) => {
  const { server } = await app(world);
  const tokens = new Tokens(server.runtime.store.documents);
  const made = await Promise.all([
    tokens.create(OPERATOR, { tenant: "shop", user: "ada", scopes: ["chat"] }),
    tokens.create(OPERATOR, { tenant: "shop", user: "ada", scopes: ["admin"] }),
    tokens.create(OPERATOR, { tenant: "shop", user: "bob", scopes: ["chat"] }),
    tokens.create(OPERATOR, { tenant: "other", user: "ada", scopes: ["chat"] }),
  ]);
  const { kept } = await server.runtime.deleteUser("ada", { tenant: "shop", home: world.env.PERDURE_HOME });
  const callers = await Promise.all(made.map(({ token }) => tokens.verify(token)));
  expect(callers.map(Boolean)).toEqual([false, true, true, true]);
  expect(kept).toMatchObject([{ kind: "token" }]);
});

test("A2A tells a customer of the protocol's refusals, and of no failure of the store", async ({ world }) => {
  const { ada, server } = await app(world, { onError() {} });
  const ask = async (method: string, params: object) =>
    (await ada.send("POST", "/v1/a2a", { jsonrpc: "2.0", id: 1, method, params })).text();
  const message = { messageId: "1", role: "ROLE_USER", parts: [{ text: "Hi." }] };
  const { id } = JSON.parse(await ask("SendMessage", { message })).result.task;
  expect(await ask("SendMessage", { message: { ...message, messageId: "2", taskId: id } })).toContain("has ended");

  // Whichever read of a request is the first to fail.
  const { store } = server.runtime;
  const read = store.read.bind(store);
  const answers = [];
  for (const method of ["GetTask", "CancelTask", "SubscribeToTask"]) {
    for (const good of [0, 1, 2, 3]) {
      let reads = 0;
      store.read = (...args) => (reads++ < good ? read(...args) : Promise.reject(new Error("SECRET disk")));
      answers.push(await ask(method, { id }));
    }
  }
  store.read = read;
  expect(answers.join()).toContain("The server failed");
  expect(answers.join()).not.toContain("SECRET");
});

test("an unexpected error is a 500, and on every protocol its cause goes to the operator alone", async ({ world }) => {
  const reported: unknown[] = [];
  const failure = new Error("SECRET of the database");
  const { ada, staff, url } = await app(world, {
    authorize: () => Promise.reject(failure),
    onError: (error) => reported.push(error),
  });
  const hidden = { code: "unexpected", message: expect.not.stringContaining("SECRET") };
  for (const client of [ada, staff])
    await expect(client.session("s").create()).rejects.toMatchObject({ ...hidden, status: 500 });
  const { error } = await (await connectSocket(url, "user-staff")).request("thread/start");
  expect({ ...error, ...error.data }).toMatchObject(hidden);
  expect(reported).toEqual([failure, failure, failure]);
});
