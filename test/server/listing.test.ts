import { expect, vi } from "vitest";
import { agent } from "../../src/index.ts";
import { eraseEvents } from "../../src/store/erasure.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { systemClock } from "../../src/tools/clock.ts";
import { test } from "../support/world.ts";
import { all, codeOf, helper, served } from "./served.ts";

const broken = agent({ name: "broken", model: scriptedModel(() => Promise.reject(new Error("No power."))) });
const limited = agent({ ...helper, name: "limited", limits: { steps: 1 } });

const namesOf = async (sessions: AsyncIterable<{ session: string }>) =>
  (await all(sessions)).map(({ session }) => session);

test("sessions are listed by failure and by date", async ({ world }) => {
  let now = Date.parse("2020-01-01T23:59:59.999Z");
  const clock = { ...systemClock, now: () => now };
  const { operator, send } = await served(world, { store: ":memory:", agents: [helper, broken, limited], clock });
  for (const name of ["helper", "limited", "broken"]) {
    await operator.session(name).run("use look", { agent: name });
    now += 86_400_000;
  }
  const listed = (filter: Parameters<typeof operator.sessions>[0]) =>
    expect.poll(() => namesOf(operator.sessions(filter)));
  await listed({ failed: true }).toEqual(["broken", "limited"]);
  await listed({ stuck: true }).toEqual(["broken"]);
  await listed({ since: "2020-01-02", until: "2020-01-02" }).toEqual(["limited"]);
  await listed({ until: "2020-01-02T12:00:00+01:00" }).toEqual(["helper"]);
  expect(await codeOf(await send("GET", "/v1/sessions?since=2020-02-30"))).toEqual([400, "invalid-request"]);
});

test("a search finds what was said, only in sessions that the caller may read", async ({ world }) => {
  const authorize = ({ caller, session }) => caller.user !== "guest" || session.name !== "secret";
  const { as, send, server } = await served(world, { store: ":memory:", authorize });
  const [acme, rival] = [await as({ tenant: "acme" }), await as({ tenant: "rival" })];
  for (const session of [acme.session("open"), acme.session("secret"), rival.session("theirs")]) {
    await session.run("Hi");
    await session.run("The Überweisung\nof (5$) is late");
  }
  const found = (client: typeof acme, said: string) => namesOf(client.sessions({ said })).then((names) => names.sort());
  expect(await found(acme, "überweisung of (5$")).toEqual(["open", "secret"]);
  expect(await found(rival, "hello.")).toEqual(["theirs"]);
  expect(await found(acme, "type")).toEqual([]);

  const guest = await as({ tenant: "acme", user: "guest", scopes: ["read"] });
  const { store } = server.runtime;
  const read = vi.spyOn(store, "read");
  const ask = async (path: string) =>
    Object(await (await send("GET", `/v1/${path}`, undefined, { authorization: `Bearer ${guest.token}` })).json());
  for (const path of ["sessions", "console/sessions"])
    expect((await ask(`${path}?said=late`)).sessions).toMatchObject([{ session: "open" }]);
  expect(read.mock.calls.map(([row]) => Object(row).name)).not.toContain("secret");
  expect(JSON.stringify(await ask("console/usage?by=session"))).not.toContain("secret");
  const endUser = await as({ tenant: "acme", user: "ada", scopes: ["chat"] });
  await expect(found(endUser, "late")).rejects.toMatchObject({ status: 403 });
});

test("a search reads a bounded part of a long log for each request, and skips what was erased", async ({ world }) => {
  const { operator, send, server } = await served(world, { store: ":memory:", concurrency: 0 });
  const { store } = server.runtime;
  await server.runtime.session(helper, "first").run("Hi");
  const first = Object(await store.find("default", { name: "first" }));
  const events = await store.read(first, 0);
  const message = events.find(({ type }) => type === "message.received");
  const saying = (text: string, at: number) => ({
    ...message,
    seq: events.length + at + 1,
    content: JSON.stringify([{ type: "text", text }]),
  });
  const long = [...events, ...[...Array(12_000).fill("hay"), "needle"].map(saying)];
  await store.create([{ tenant: "default", id: "long", name: "long", index: first.index, events: long }]);

  const page = Object(await (await send("GET", "/v1/sessions?said=needle")).json());
  expect(page).toEqual({ sessions: [], next: expect.any(String) });
  expect(await namesOf(operator.sessions({ said: "needle" }))).toEqual(["long"]);
  expect((await namesOf(operator.sessions({ said: "hello" }))).sort()).toEqual(["first", "long"]);

  await eraseEvents(store, Object(await store.find("default", { name: "long" })), [long.length]);
  for (const said of ["needle", "erased"]) expect(await namesOf(operator.sessions({ said }))).toEqual([]);
});
