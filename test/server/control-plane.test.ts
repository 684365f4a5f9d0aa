import { once } from "node:events";
import { get, type IncomingMessage, request } from "node:http";
import { Validator } from "@seriousme/openapi-schema-validator";
import { expect } from "vitest";
import { WebSocket } from "ws";
import { SCOPES } from "../../src/host/caller.ts";
import { test } from "../support/world.ts";
import { all, codeOf, served, TOKEN } from "./served.ts";

/** Bodies that pass validation, so that what refuses another tenant is the lookup. */
const BODIES: Record<string, object> = {
  messages: { text: "Hi" },
  steer: { text: "Hi" },
  fork: { name: "copy" },
  approvals: { decision: "approve" },
  resolutions: { outcome: "done" },
  answers: { value: 1 },
  commands: { command: "true" },
  schedules: { text: "Hi", after: "1d" },
};

test("every route refuses no token and a missing scope, and shows another tenant nothing", async ({ world }) => {
  const { send, as, operator } = await served(world);
  const owner = await as({ tenant: "acme", user: "eve", scopes: [...SCOPES] });
  const stranger = await as({ tenant: "rival", user: "eve", scopes: [...SCOPES] });
  const { waiting } = await owner.session("plans").run("canary: use pay");
  await owner.session("plans").schedule("nightly", "canary", { after: "1d" });
  const before = await all(owner.session("plans").events());
  const lacking = new Map<string, string>();
  for (const scope of SCOPES) {
    const { token } = await operator.createToken({
      tenant: "acme",
      scopes: SCOPES.filter((one) => one !== "chat" && one !== scope),
    });
    lacking.set(scope, token);
  }

  const document = Object(await (await send("GET", "/v1/openapi.json")).json());
  expect(await new Validator().validate(structuredClone(document))).toEqual({ valid: true });
  const values: Record<string, unknown> = {
    name: "plans",
    id: waiting[0]?.id,
    schedule: "nightly",
    token: owner.id,
    tenant: "acme",
  };
  const routes = Object.entries<Record<string, { description: string }>>(document.paths)
    .filter(([template]) => template !== "/healthz")
    .flatMap(([template, methods]) =>
      Object.entries(methods).map(([method, facts]) => ({ template, method, ...facts })),
    );
  const creates = ({ template, method }: (typeof routes)[0]) =>
    /^put .*\{name\}$|messages$/.test(`${method} ${template}`);
  expect(routes.length).toBeGreaterThan(25);

  for (const route of [...routes.filter((one) => !creates(one)), ...routes.filter(creates)]) {
    const { template, method, description } = route;
    const path = template.replace(/\{(\w+)\}/g, (_, name) => String(values[name] ?? "1"));
    const body = method === "get" ? undefined : (BODIES[path.split("/")[4] ?? ""] ?? {});
    const attempt = (token?: string) => send(method.toUpperCase(), path, body, { authorization: `Bearer ${token}` });
    const label = `${method} ${path}`;
    expect((await attempt("")).status, label).toBe(401);
    expect((await attempt(`${owner.token.slice(0, -4)}AAAA`)).status, label).toBe(401);
    expect((await attempt(lacking.get(description.split("`")[1] ?? ""))).status, label).toBe(403);
    const response = await attempt(stranger.token);
    const answer = await response.text();
    expect(answer, label).not.toMatch(/canary|acme/);
    // A page asks for a chat before its first message, so one that is not there is empty.
    if (label.startsWith("get /v1/chat/")) expect(answer, label).toBe(response.status === 204 ? "" : "[]");
    else if (/\{(name|schedule|token)\}/.test(template) && !creates(route)) expect(response.status, label).toBe(404);
  }
  expect(await all(owner.session("plans").events())).toEqual(before);
  expect(await owner.schedules()).toHaveLength(1);
});

test("a foreign Host or Origin is refused even with the token, and no header stands in for it", async ({ world }) => {
  const { url, send } = await served(world, { hosts: ["agents.test"], origins: ["https://app.test"] });
  const statusWith = async (headers: object, path = "/v1/me") => {
    const request = get(url + path, { headers: { authorization: `Bearer ${TOKEN}`, ...headers } });
    const [response] = (await once(request, "response")) as [IncomingMessage];
    return response.resume().statusCode;
  };
  expect(await statusWith({ host: "rebound.test" })).toBe(403);
  expect(await statusWith({ host: "localhost.rebound.test", "x-forwarded-host": "localhost" })).toBe(403);
  expect(await statusWith({ host: "rebound.test" }, "/healthz")).toBe(200);
  expect(await statusWith({ host: "Agents.test:443" })).toBe(200);
  for (const origin of ["https://other.test", "null", "http://127.0.0.1:1"])
    expect(await statusWith({ origin })).toBe(403);
  expect(await statusWith({ origin: url })).toBe(200);
  expect(await statusWith({ authorization: "", "x-forwarded-for": "127.0.0.1" }, `/v1/me?token=${TOKEN}`)).toBe(401);
  const asking = { origin: "https://app.test", authorization: "", "access-control-request-method": "POST" };
  const { headers } = await send("OPTIONS", "/v1/tokens", undefined, asking);
  expect(headers.get("access-control-allow-origin")).toBe("https://app.test");
});

test("a WebSocket needs a token and our origin, and closes when its token is revoked", async ({ world }) => {
  const { url, as, operator } = await served(world);
  const acme = await as({ tenant: "acme" });
  const { token, id } = acme;
  await acme.session("plans").create();
  const dial = (protocols: string[], headers = {}) => new WebSocket(`${url}/v1/app-server`, protocols, { headers });
  const refusal = async (socket: WebSocket) => String(await once(socket, "error"));
  const offered = ["perdure", `bearer.${token}`];
  expect(await refusal(dial([]))).toContain("401");
  expect(await refusal(dial(offered, { origin: "https://other.test" }))).toContain("403");
  expect(await refusal(dial(offered, { host: "rebound.test" }))).toContain("403");

  const socket = dial(offered);
  await once(socket, "open");
  const ask = async (method: string, params = {}) => {
    socket.send(JSON.stringify({ id: method, method, params }));
    return JSON.parse(String((await once(socket, "message"))[0])).result;
  };
  await ask("initialize", { clientInfo: { name: "test" } });
  expect((await ask("thread/list")).data).toMatchObject([{ id: "plans" }]);
  expect(socket.protocol).toBe("perdure");
  await Promise.all([once(socket, "close"), operator.revokeToken(id)]);
});

test("a body that is too large, too deep, broken or loosening is refused, and creates nothing", async ({ world }) => {
  const { send, server } = await served(world);
  const post = async (body: unknown) => codeOf(await send("POST", "/v1/sessions/s/messages", body));
  expect(await post({ text: "x".repeat(11 * 2 ** 20) })).toEqual([413, "too-large"]);
  expect(await post("[".repeat(1_000_000))).toEqual([400, "too-deep"]);
  expect(await post({ text: "Hi", parts: Array(250_000).fill(0) })).toEqual([413, "too-large"]);
  expect(await post("{ broken")).toEqual([400, "invalid-json"]);
  for (const body of [null, { text: " " }, { text: "Hi", sandbox: "off" }, { text: "Hi", cwd: "/" }]) {
    expect(await post(body)).toEqual([400, "invalid-request"]);
  }
  const endless = new ReadableStream({ pull: (controller) => controller.enqueue(new Uint8Array(65_536)) });
  const init = {
    method: "POST",
    headers: { authorization: `Bearer ${TOKEN}` },
    body: endless,
    duplex: "half" as const,
  };
  expect((await server.fetch(new Request("http://localhost/v1/sessions/s/messages", init))).status).toBe(413);
  expect(await codeOf(await send("GET", "/v1/sessions/..%2Fs"))).toEqual([400, "invalid-name"]);
  expect(await codeOf(await send("GET", "/v1/sessions/s"))).toEqual([404, "no-session"]);
  expect(await post(`\uFEFF{\r\n"text": "${"[".repeat(100)}\\"{"}\r\n`)).toEqual([202, undefined]);
});

test("nobody can signal the session that keeps a schedule", async ({ world }) => {
  const { operator } = await served(world);
  await operator.session("s").create();
  await operator.session("s").schedule("daily", "Hi", { cron: "0 9 * * *" });
  await expect(operator.session("schedule-daily").signal("set", {})).rejects.toMatchObject({ status: 403 });
  await expect(operator.session("schedule-daily").fork("mine")).rejects.toMatchObject({ status: 403 });
});

test("a request that offers HTTP/2 is answered as any other", async ({ world }) => {
  const { url, operator } = await served(world);
  const post = async (authorization: string) => {
    const headers = { authorization, connection: "Upgrade, HTTP2-Settings", upgrade: "h2c", "http2-settings": "" };
    const sent = request(`${url}/v1/sessions/s/messages`, { method: "POST", headers }).end('{"text":"Hi"}');
    const [response] = (await once(sent, "response")) as [IncomingMessage];
    return response.resume().statusCode;
  };
  expect([await post("Bearer wrong"), await post(`Bearer ${TOKEN}`)]).toEqual([401, 202]);
  expect((await operator.session("s").result()).text).toBe("Hello.");
});

test("an approval after a denial is refused, even before any process has read the denial", async ({ world }) => {
  const first = await served(world);
  const { waiting } = await first.operator.session("s").run("use pay");
  await first.server.close();
  const { send } = await served(world, { concurrency: 0 });
  const answer = (decision: string) => send("POST", `/v1/sessions/s/approvals/${waiting[0]?.id}`, { decision });
  expect((await answer("deny")).status).toBe(202);
  expect(await codeOf(await answer("approve"))).toEqual([409, "invalid-answer"]);
});
