import { WebStandardStreamableHTTPServerTransport } from "@modelcontextprotocol/server";
import { expect, onTestFinished, vi } from "vitest";
import type { Session } from "../../src/index.ts";
import { virtualClock } from "../../src/testing/index.ts";
import { test, until } from "../support/world.ts";
import { lab, PIXEL, SEATS } from "./fixtures/lab.ts";
import { labProgram, labSite, listen, sessionWith } from "./servers.ts";

async function lastResult(session: Session) {
  const results = [];
  for await (const event of session.events()) if (event.type === "call.finished") results.push(event.content);
  return results.at(-1);
}

for (const onDemand of [false, true]) {
  test(`structure, images and an app's page reach the result (on demand: ${onDemand})`, async ({ world }) => {
    const { session, mcp } = await sessionWith(world, await address(labSite()), { onDemand });
    await (onDemand ? session.call("mcp_call", { name: "mcp__lab__chart" }) : session.call("mcp__lab__chart", {}));
    expect(await lastResult(session)).toMatchObject([
      { type: "json", value: { total: 3 } },
      { type: "image", mediaType: "image/png", data: PIXEL },
      { type: "detail", kind: "mcp-app", value: { html: "<p>3</p>", input: {} } },
    ]);
    expect(mcp.servers[0]?.revision).toBe("2026-07-28");
    expect(mcp.servers[0]?.tools).not.toContain("mcp__lab__redraw");
  });
}

const address = async (site: Promise<{ url: string }>) => ({ url: (await site).url });

test("a tool that is found on demand meets the rules under its own name", async ({ world }) => {
  const { url, effects } = await labSite();
  const permissions = { deny: ["mcp__lab__ch*"] };
  const { session, mcp } = await sessionWith(world, { url }, { onDemand: true, permissions });
  expect(mcp.tools.map(({ name }) => name)).toEqual(["mcp_search", "mcp_call"]);
  expect((await session.call("mcp_search", { query: "echo" })).text).toMatch(/mcp__lab__echo.*"word"/);
  expect((await session.call("mcp_call", { name: "mcp__lab__charge" })).error?.message).toMatch(/rule mcp__lab__ch\*/);
  const { waiting } = await session.call("mcp_call", { name: "mcp__lab__echo", input: { word: "hi" } });
  expect(waiting).toMatchObject([{ kind: "approval", tool: "mcp__lab__echo" }]);
  await session.approve();
  expect((await session.resume()).text).toBe("hi");
  expect(effects).toEqual([]);
});

test("errors, bad input, resources and prompts come through in the server's words", async ({ world }) => {
  const { session, mcp } = await sessionWith(world, await address(labSite()));
  expect((await session.call("mcp__lab__refuse", {})).error?.message).toBe("Out of stock.");
  expect((await session.call("mcp__lab__echo", { word: 1 })).error?.message).toMatch(/- word: .*string/);
  expect((await session.call("mcp__lab__resources", {})).text).toBe("ui://chart: chart");
  expect((await session.call("mcp__lab__resources", { uri: "ui://chart" })).text).toBe("<p>3</p>");
  expect(await mcp.prompt("lab", "greet", { who: "Ada" })).toBe("Greet Ada.");
  await expect(mcp.prompt("lab", "greet")).rejects.toMatchObject({ code: "mcp-prompt" });
});

test("a server's word that a tool only reads counts only if the server is trusted", async ({ world }) => {
  const { url } = await labSite();
  const stranger = await sessionWith(world, { url }, { permissions: {} });
  expect((await stranger.session.call("mcp__lab__echo", { word: "a" })).waiting).toMatchObject([{ kind: "approval" }]);
  const friend = await sessionWith(world, { url, trusted: true, timeout: 300 }, { permissions: {} });
  expect((await friend.session.call("mcp__lab__stall", {})).error?.message).toBe("It timed out.");
  expect((await friend.session.call("mcp__lab__chart", {})).waiting).toMatchObject([{ kind: "approval" }]);
});

test("progress extends a call's timeout", async ({ world }) => {
  const clock = virtualClock(0);
  const { session } = await sessionWith(world, { ...(await address(labSite())), timeout: "2s" }, { clock });
  const onEvent = ({ type }: { type: string }) => void (type === "delta" && clock.advance("1s"));
  expect((await session.call("mcp__lab__crawl", {}, { onEvent })).text).toBe("crawled");
  expect(clock.now()).toBeGreaterThan(2000);
});

test("a call whose connection is cut is not sent again, and one that never left is an error", async ({ world }) => {
  const { url, server, effects } = await labSite();
  const { session } = await sessionWith(world, { url });
  const calling = session.call("mcp__lab__charge", {});
  await until(() => effects.length);
  server.close().closeAllConnections();
  expect((await calling).waiting).toMatchObject([{ kind: "unknown-outcome", tool: "mcp__lab__charge" }]);
  await session.resolve(undefined, { outcome: "done", output: "Charged." });
  expect((await session.resume()).text).toBe("Charged.");
  expect((await session.call("mcp__lab__charge", {})).error?.message).toMatch(/ECONNREFUSED/);
  expect(effects).toEqual(["charge"]);
});

test("an older server that forgets our session is joined again, and a cut stream is noticed", async ({ world }) => {
  const sessions = new Map<string, WebStandardStreamableHTTPServerTransport>();
  const effects: string[] = [];
  const { url, server } = await listen(async (request) => {
    const id = request.headers.get("mcp-session-id");
    if (id) return sessions.get(id)?.handleRequest(request) ?? new Response(null, { status: 404 });
    const fresh = crypto.randomUUID();
    const transport = new WebStandardStreamableHTTPServerTransport({ sessionIdGenerator: () => fresh });
    sessions.set(fresh, transport);
    await lab((effect) => effects.push(effect)).connect(transport);
    return transport.handleRequest(request);
  });
  const { session, mcp } = await sessionWith(world, { url });
  expect(mcp.servers[0]?.revision).toBe("2025-11-25");
  sessions.clear();
  expect((await session.call("mcp__lab__echo", { word: "again" })).text).toBe("again");
  const onEvent = ({ type }: { type: string }) => type === "delta" && server.closeAllConnections();
  expect((await session.call("mcp__lab__crawl", {}, { onEvent })).waiting).toMatchObject([{ kind: "unknown-outcome" }]);
});

for (const revision of ["newest", "older"]) {
  test(`a question waits for an answer that fits its form, or is declined (${revision})`, async ({ world }) => {
    const { session } = await sessionWith(world, revision === "older" ? labProgram(world, "older") : labProgram(world));
    const answer = (value: unknown) => session.answer(undefined, value).then(() => session.resume());
    const { waiting } = await session.call("mcp__lab__book", {});
    expect(waiting).toMatchObject([{ kind: "question", input: { form: SEATS } }]);
    expect(JSON.stringify((await answer({ seats: 0 })).waiting)).toMatch(/does not fit the form/);
    expect(JSON.parse((await answer("2")).text)).toEqual({ seats: 2, aisle: true });
    await session.call("mcp__lab__book", {});
    await session.deny();
    expect((await session.resume()).text).toBe('"declined"');
  });
}

test("a task can ask a question, and an interrupt cancels it", async ({ world }) => {
  const { url, effects, tasks } = await labSite();
  const { session } = await sessionWith(world, { url });
  const calling = session.call("mcp__lab__render", {});
  const task = tasks.handle(await until(() => effects[0] ?? ""));
  const params = { message: "How many seats?", requestedSchema: SEATS };
  const asking = task.requireInput({ trip: { method: "elicitation/create", params } });
  await calling;
  await until(async () => (await session.resume()).waiting[0]?.kind === "question");
  await session.answer(undefined, { seats: 3 });
  const resumed = session.resume();
  expect(await asking).toMatchObject({ trip: { action: "accept", content: { seats: 3 } } });
  await session.interrupt();
  await resumed;
  await session.resume();
  expect(task.signal.aborted).toBe(true);
});

test("a program gets only the variables it was given, one process a tenant, and a new start if it dies", async ({
  world,
}) => {
  vi.stubEnv("OPENAI_API_KEY", "sk-model");
  vi.stubEnv("LAB_SOURCE", "given");
  onTestFinished(() => void vi.unstubAllEnvs());
  const env = { LAB_KEY: `$\{LAB_SOURCE}` };
  const { session, runtime, user } = await sessionWith(world, { ...labProgram(world), env, trusted: true });
  const look = async (from: Session) => JSON.parse((await from.call("mcp__lab__process", {})).text || "0");
  const first = await look(session);
  expect(first.env.LAB_KEY).toBe("given");
  expect(JSON.stringify(first.env)).not.toContain("sk-model");
  expect((await look(runtime.session(user, "s", { tenant: "other" }))).pid).not.toBe(first.pid);
  process.kill(first.pid, "SIGKILL");
  expect((await until(() => look(session))).pid).not.toBe(first.pid);
});

test("a session does not rest while a program works on its task", async ({ world }) => {
  const { session } = await sessionWith(world, labProgram(world));
  expect(await session.call("mcp__lab__render", {})).toMatchObject({ status: "completed", text: "rendered" });
});

test("a server that stops answering holds nobody up, and keeps its tools", async ({ world }) => {
  let hangs = false;
  const { url } = await labSite(() => (hangs ? new Promise(() => {}) : undefined));
  const { mcp } = await sessionWith(world, { url });
  hangs = true;
  const { servers } = await mcp.refresh({ patience: 50 });
  expect(servers[0]?.problem?.message).toContain("did not answer within 0.05 s");
  expect(servers[0]?.tools).toContain("mcp__lab__echo");
});

test("an older server's demand for a visit is put to the person, and the call is then sent again", async ({
  world,
}) => {
  const page = { mode: "url", elicitationId: "e", url: "https://shop.test/connect", message: "Connect your account." };
  let isConnected = false;
  const { url } = await labSite(async (request) => {
    const { id, method } = Object(await request.clone().json());
    const error = { code: -32042, message: "Not connected.", data: { elicitations: [page] } };
    return method === "tools/call" && !isConnected ? Response.json({ jsonrpc: "2.0", id, error }) : undefined;
  });
  const { session } = await sessionWith(world, { url });
  async function answering(word: string) {
    const { waiting } = await session.call("mcp__lab__echo", { word: "in" });
    expect(Object(waiting[0]?.input).question).toContain(page.url);
    isConnected = word === "done";
    await session.answer(waiting[0]?.id, word);
    return session.resume();
  }
  expect((await answering("decline")).error?.message).toContain("they declined");
  expect((await answering("done")).text).toBe("in");
});
