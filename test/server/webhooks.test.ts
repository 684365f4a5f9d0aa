import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { sign } from "@octokit/webhooks-methods";
import { Webhook } from "standardwebhooks";
import { expect, onTestFinished, vi } from "vitest";
import { open, PerdureError } from "../../src/index.ts";
import type { IncomingWebhook } from "../../src/server/webhooks/incoming.ts";
import { openStore } from "../../src/store/index.ts";
import { test, until } from "../support/world.ts";
import { all, helper, served } from "./served.ts";

const secret = `whsec_${Buffer.from("twenty-four bytes of key").toString("base64")}`;
const map: IncomingWebhook["map"] = ({ type, payload }) =>
  type === "issues" ? { session: "issue-7", text: Object(payload).words } : undefined;

test("a GitHub event is taken once, only with its signature, and taints the session", async ({ world }) => {
  const { send, operator } = await served(world, { webhooks: { github: { signature: "github", secret, map } } });
  const session = operator.session("issue-7");
  await session.run("use look");
  const body = JSON.stringify({ words: "use mail ✉" });
  const deliver = async (key: string, more = {}, sent = body) => {
    const headers = {
      authorization: "",
      "x-github-event": "issues",
      "x-hub-signature-256": await sign(key, sent),
      ...more,
    };
    const response = await send("POST", "/v1/hooks/github", sent, headers);
    return { status: response.status, ...Object(await response.json()) };
  };
  expect(await deliver("another")).toMatchObject({ status: 401 });
  expect(await deliver(secret, { "x-github-event": "ping" })).toEqual({ status: 200, ignored: true });
  expect(await deliver(secret, { "x-github-delivery": "1" })).toMatchObject({ status: 202, duplicate: false });
  expect(await deliver(secret, { "x-github-delivery": "2" })).toMatchObject({ status: 202, duplicate: true });
  const { waiting } = await session.result();
  expect(waiting[0]?.reason).toMatch(/private data \(from look\) and untrusted content \(from the webhook github\)/);

  const form = { "content-type": "application/x-www-form-urlencoded" };
  expect(await deliver(secret, form, `payload=${encodeURIComponent(body)}`)).toMatchObject({ status: 202 });
  expect((await send("POST", "/v1/hooks/constructor", body, { authorization: "" })).status).toBe(401);
});

test("a Standard Webhooks event must be fresh, and reaches its own tenant", async ({ world }) => {
  const { send, as } = await served(world, {
    webhooks: { shop: { signature: "standard", secret, tenant: "acme", map } },
  });
  const body = JSON.stringify({ type: "issues", words: "Hi" });
  const deliver = async (age: number) => {
    const time = new Date(Date.now() - age);
    const headers = {
      "webhook-id": "msg_1",
      "webhook-timestamp": String(Math.floor(time.getTime() / 1000)),
      "webhook-signature": `v1,b2xk ${new Webhook(secret).sign("msg_1", time, body)}`,
    };
    return (await send("POST", "/v1/hooks/shop", body, headers)).status;
  };
  expect([await deliver(600_000), await deliver(0), await deliver(5000)]).toEqual([401, 202, 202]);
  const session = (await as({ tenant: "acme" })).session("issue-7");
  await session.result();
  const messages = (await all(session.events())).filter(({ type }) => type === "message.received");
  expect(messages).toMatchObject([{ data: { by: "webhook:shop" } }]);
});

test("a webhook with no secret stops the server from starting", async ({ world }) => {
  const webhooks = { github: { signature: "github" as const, secret: "", map } };
  await expect(served(world, { webhooks })).rejects.toMatchObject({ code: "invalid-webhook" });
});

async function receiver(...refusals: [status: number, headers?: Record<string, string>][]) {
  const heard: { id: unknown; type: string; data: object }[] = [];
  const server = createServer(async (request, response) => {
    const payload = new Webhook(secret).verify(await text(request), request.headers as Record<string, string>);
    heard.push({ id: request.headers["webhook-id"], ...Object(payload) });
    const [status, headers] = refusals.shift() ?? [204];
    response.writeHead(status, headers).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { heard, notify: [{ url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, secret }] };
}

test("a notification that was refused is sent again after a restart, with the same id", async ({ world }) => {
  const { heard, notify } = await receiver([500]);
  const first = await served(world, { notify, onError() {} });
  const { waiting } = await first.operator.session("s").run("use pay");
  await until(() => heard.length);
  await first.server.close();

  const { operator } = await served(world, { notify });
  await until(() => heard.length === 2);
  await operator.session("s").approve(waiting[0]?.id ?? "");
  await until(() => heard.length === 3);
  const asked = { id: heard[0]?.id, type: "session.waiting", data: { session: "s", waiting: { tool: "pay" } } };
  expect(heard).toMatchObject([asked, asked, { type: "turn.ended", data: { status: "completed", text: "pay done" } }]);
});

test("a turn's end is told even if its process died before letting go of the session", async ({ world }) => {
  const { heard, notify } = await receiver();
  await (await served(world, { notify })).server.close();

  const store = await openStore(join(world.root, "store.db"));
  const commit = store.commit.bind(store);
  store.commit = ({ index: _, release: __, ...events }) => commit(events);
  const runtime = await open({ store });
  await runtime.session(helper, "s").run("Hi");
  await runtime.close();
  await store.close();

  const { operator } = await served(world, { notify });
  await until(() => heard.length);
  expect(heard).toMatchObject([{ type: "turn.ended", data: { session: "s", text: "Hello." } }]);
  await until(async () => (await all(operator.sessions({ search: "Hi" }))).length);
});

test("a receiver's Retry-After is kept, its 410 is final, and a damaged log holds up no other", async ({ world }) => {
  const { heard, notify } = await receiver([410], [503, { "retry-after": "600" }]);
  const { operator, server } = await served(world, { notify, onError() {} });
  const { store } = server.runtime;
  const snapshot = store.snapshot.bind(store);
  await operator.session("damaged").create();
  const damaged = await store.find("default", { name: "damaged" });
  vi.spyOn(store, "snapshot").mockImplementation((session) =>
    session.id === damaged?.id ? Promise.reject(new PerdureError("store-damaged", "Damaged.")) : snapshot(session),
  );
  const list = store.list.bind(store);
  vi.spyOn(store, "list").mockImplementation(async (query) => [
    { ...Object(damaged), updatedAt: Date.now() },
    ...(await list(query)),
  ]);
  for (const name of ["a", "b"]) await operator.session(name).run("Hi");
  await until(async () => {
    const pending = await store.documents.list("$server", "notify-pending/");
    return (
      heard.length === 2 && pending.map(({ value }) => JSON.parse(value).due > Date.now() + 500_000).join() === "true"
    );
  });
});
