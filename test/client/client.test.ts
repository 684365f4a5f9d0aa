import { once } from "node:events";
import { createServer } from "node:http";
import { type AddressInfo, connect as dial } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, vi } from "vitest";
import { z } from "zod";
import { connect, type Event } from "../../src/client/index.ts";
import { agent, OutcomeUnknown, open, tool, workflow } from "../../src/index.ts";
import { createServer as createPerdure, tenancy } from "../../src/server/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { all, helper, obedient, served, TOKEN } from "../server/served.ts";
import { test, until } from "../support/world.ts";

test("a session is run, answered, forked, archived and listed", async ({ world }) => {
  const { operator, send } = await served(world);
  const session = operator.session("größe");
  const id = (await session.run("use pay", { id: "first" })).waiting[0]?.id ?? "";
  await session.approve(id);
  expect((await session.result()).text).toBe("pay done");
  await expect(session.deny(id)).rejects.toMatchObject({ status: 409 });
  expect((await session.run("Hi")).text).toBe("Hello.");
  expect((await session.run("use pay", { id: "first" })).text).toBe("pay done");

  const items = await session.transcript();
  expect(items.find(({ kind }) => kind === "call")).toMatchObject({ tool: "pay", asks: [{ id, answer: "approve" }] });
  expect(await all(session.events({ last: 2 }))).toEqual((await all(session.events())).slice(-2));

  for (const name of ["a", "b", "c"]) await session.fork(name);
  await operator.session("b").archive();
  const page = async (query: string) => Object(await (await send("GET", `/v1/sessions?limit=2${query}`)).json());
  const first = await page("");
  const second = await page(`&cursor=${first.next}`);
  expect([...first.sessions, ...second.sessions].map((one) => one.session).sort()).toEqual(["a", "c", "größe"]);
  expect(second.next).toBeUndefined();
  expect(await all(operator.sessions({ archived: true }))).toMatchObject([{ session: "b" }]);
});

test("a turn is interrupted, an unknown outcome is settled, and an error is tried again", async ({ world }) => {
  const hang = tool({
    name: "hang",
    description: "Hangs.",
    readOnly: true,
    run: (_, { signal }) => once(signal, "abort"),
  });
  const lose = tool({ name: "lose", description: "Is lost.", run: () => Promise.reject(new OutcomeUnknown()) });
  let down = false;
  const model = {
    ...obedient,
    reply: (...args) => (down ? Promise.reject(new Error("Down.")) : obedient.reply(...args)),
  } satisfies typeof obedient;
  const { operator } = await served(world, { agents: [agent({ name: "shaky", model, tools: [hang, lose] })] });
  const session = operator.session("s");
  await session.send("use hang");
  for await (const { type } of session.events({ follow: true })) if (type === "call.started") break;
  await session.interrupt();
  expect((await session.result()).status).toBe("interrupted");

  const { waiting } = await operator.session("t").run("use lose");
  down = true;
  await operator.session("t").resolve(waiting[0]?.id ?? "", { outcome: "done", output: "it went" });
  expect((await operator.session("t").result()).status).toBe("failed");
  down = false;
  expect((await operator.session("t").resume()).text).toContain("it went");
});

test("a workflow takes JSON as its input, from a message or a schedule, and a signal", async ({ world }) => {
  const add = workflow({
    name: "add",
    input: z.object({ first: z.number() }),
    run: async ({ first }, ctx) => first + (await ctx.waitFor<number>("second")),
  });
  const { operator } = await served(world, { agents: [helper, add] });
  const session = operator.session("sum");
  expect((await session.run('{"first":2}', { agent: "add" })).status).toBe("waiting");
  await session.signal("second", 3);
  expect((await session.result()).output).toBe(5);
  await session.signal("second", 4);
  await session.schedule("soon", '{"first":10}', { after: 1 });
  await until(async () => (await session.result()).output === 14);
  await operator.unschedule("soon");
  expect(await operator.schedules()).toEqual([]);
});

test("a follower misses and repeats nothing across a restart", async ({ world }) => {
  let { server, operator } = await served(world);
  const client = connect({
    url: "http://localhost",
    token: TOKEN,
    fetch: (url, init) => server.fetch(new Request(url, init)),
  });
  await operator.session("s").run("Hi");
  const seen: Event[] = [];
  const following = (async () => {
    for await (const event of client.session("s").events({ follow: true })) {
      seen.push(event);
      if (seen.filter(({ type }) => type === "turn.ended").length === 2) return;
    }
  })();
  await until(() => seen.length);
  await server.close();
  expect((await server.fetch(new Request("http://localhost/healthz?ready"))).status).toBe(503);
  ({ server, operator } = await served(world));
  await operator.session("s").run("Again");
  await following;
  expect(seen).toEqual(await all(operator.session("s").events()));
});

test.for([
  ["only new events", false],
  ["only new events, who has read to the end,", true],
] as const)(
  "a follower of %s misses none, though its first connection brings nothing",
  async ([, hasRead], { world }) => {
    const { server, operator } = await served(world);
    await operator.session("s").run("Hi");
    const before = (await all(operator.session("s").events())).length;
    let isCut = false;
    const fetch = async (url, init) => {
      if (isCut || !`${url}`.includes("follow=true")) return server.fetch(new Request(url, init));
      isCut = true;
      await operator.session("s").run("Again");
      return new Response("");
    };
    const events = connect({ url: "http://localhost", token: TOKEN, fetch })
      .session("s")
      .events({ after: hasRead ? before : undefined, last: 0, follow: true });
    expect((await events.next()).value.seq).toBe(before + 1);
    await events.return(undefined);
  },
);

test("a reader that takes nothing stalls no session, and the log is not read ahead for it", async ({ world }) => {
  const model = scriptedModel(() => ({ text: "x".repeat(1_500_000) }));
  const { url, operator, server } = await served(world, { agents: [agent({ name: "wordy", model })] });
  const session = operator.session("s");
  await session.create();
  const watch = vi.spyOn(server.runtime.store, "watch");
  const socket = dial(Number(new URL(url).port), "127.0.0.1").pause();
  onTestFinished(() => void socket.destroy());
  socket.write(`GET /v1/sessions/s/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ${TOKEN}\r\n\r\n`);
  const [followed] = await until(() => watch.mock.calls[0]);
  const read = vi.spyOn(server.runtime.store, "read");
  for (let turn = 0; turn < 10; turn++) expect((await session.run("Go")).status).toBe("completed");
  const furthest = Math.max(...read.mock.calls.filter(([row]) => row === followed).map(([, after]) => after));
  expect(furthest).toBeGreaterThan(0);
  expect(furthest).toBeLessThan((await all(session.events())).length * 0.8);
});

test("the handler mounts in a user's server, with their sign-in, while another process runs the sessions", async ({
  world,
}) => {
  const store = join(world.root, "store.db");
  const perdure = await createPerdure({
    store,
    agents: [helper],
    concurrency: 0,
    authenticate: ({ headers }) =>
      headers.get("authorization") === "Bearer ours"
        ? { tenant: "acme", scopes: ["read", "write"], tools: [] }
        : undefined,
  });
  const own = createServer((request, response) => {
    request.url = request.url?.replace("/agents", "");
    perdure.listener(request, response);
  });
  await once(own.listen(0, "127.0.0.1"), "listening");
  const session = connect({
    url: `http://127.0.0.1:${(own.address() as AddressInfo).port}/agents/`,
    token: "ours",
  }).session("s");
  await session.send("use look");
  expect((await session.status()).state).toBe("suspended");
  const worker = await open({ store, agents: [helper], extensions: tenancy });
  await worker.start();
  expect((await session.result()).text).toContain("no right to look");
  own.close().closeAllConnections();
  await Promise.all([worker.close(), perdure.close()]);
});

test("a log that is read as its server closes is finished from the next", async ({ world }) => {
  let { server, operator } = await served(world);
  await operator.session("s").run("use look");
  const whole = await all(operator.session("s").events());
  async function fetch(url: string, init: RequestInit) {
    const response = await server.fetch(new Request(url, init));
    if (url.includes("after=")) return response;
    const reader = response.body?.getReader();
    const first = [await reader?.read(), await reader?.read()].map((read) => read?.value);
    await server.close();
    ({ server, operator } = await served(world));
    return new Response(
      new ReadableStream({
        async pull(stream) {
          const value = first.shift() ?? (await sleep(50).then(() => reader?.read()))?.value;
          if (value) stream.enqueue(value);
          else stream.close();
        },
      }),
    );
  }
  expect(await all(connect({ url: "http://localhost", token: TOKEN, fetch }).session("s").events())).toEqual(whole);
});

test("a result is waited for through any number of a proxy's timeouts", async () => {
  let now = 0;
  const clock = vi.spyOn(Date, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  async function fetch() {
    now += 60_000;
    return now < 300_000 ? new Response(null, { status: 504 }) : Response.json({ text: "At last." });
  }
  const session = connect({ url: "http://localhost", token: TOKEN, retries: 1, fetch }).session("s");
  expect((await session.result()).text).toBe("At last.");
});
