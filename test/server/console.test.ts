import { expect, vi } from "vitest";
import { test, until } from "../support/world.ts";
import { codeOf, served } from "./served.ts";

test("the operator's console spans tenants, and anyone else's keeps to their own", async ({ world }) => {
  const { send, as } = await served(world);
  const [acme, rival] = [await as({ tenant: "acme" }), await as({ tenant: "rival" })];
  await acme.session("plans").run("use pay");
  await rival.session("other").run("Hi");
  const bearer = (token: string) => ({ authorization: `Bearer ${token}` });
  const tenantsIn = async (path: string, headers = {}) => {
    const { sessions, rows } = Object(await (await send("GET", `/v1/console/${path}`, undefined, headers)).json());
    return (sessions ?? rows).map(({ tenant }: { tenant: string }) => tenant).sort();
  };

  // A count that takes over a second gives the figures so far.
  await until(async () => !Object(await (await send("GET", "/v1/console/usage")).json()).partial);
  expect(await tenantsIn("sessions")).toEqual(["acme", "rival"]);
  expect(await tenantsIn("inbox")).toEqual(["acme"]);
  expect(await tenantsIn("sessions?tenant=acme", bearer(rival.token))).toEqual(["rival"]);
  expect(await tenantsIn("usage?by=tenant&tenant=acme", bearer(rival.token))).toEqual(["rival"]);
  expect(await tenantsIn("inbox", bearer(rival.token))).toEqual([]);

  const inAcme = (headers = {}) =>
    send("GET", "/v1/sessions/plans", undefined, { "perdure-tenant": "acme", ...headers });
  expect((await inAcme()).status).toBe(200);
  expect((await inAcme({ "perdure-tenant": "$server" })).status).toBe(400);
  for (const { token } of [rival, await as({ scopes: ["read", "admin"] })]) {
    expect(await codeOf(await inAcme(bearer(token)))).toEqual([403, "forbidden"]);
  }
  const replay = (headers = {}) => send("POST", "/v1/console/sessions/plans/replay", { tenant: "acme" }, headers);
  expect((await replay()).status).toBe(200);
  expect(await codeOf(await replay(bearer(acme.token)))).toEqual([403, "forbidden"]);
  expect(await codeOf(await replay(bearer(rival.token)))).toEqual([404, "no-session"]);
});

test("the page needs no token, and its policy allows no inline script and no other origin", async ({ world }) => {
  const { url } = await served(world);
  const policy = (await fetch(url)).headers.get("content-security-policy");
  expect(policy).toContain("default-src 'none'");
  expect(policy).not.toMatch(/unsafe|\*|http/);
  expect((await fetch(`${url}/console/..%2Findex.js`)).status).toBe(401);
});

test("charts do not wait for a slow count, and say that they are partial until it ends", async ({ world }) => {
  const { send, operator, server } = await served(world);
  await operator.session("s").run("Hi");
  const { store } = server.runtime;
  let release = () => {};
  const slowly = new Promise<void>((resolve) => {
    release = resolve;
  });
  const list = store.list.bind(store);
  const listing = vi.spyOn(store, "list").mockImplementation((query) => slowly.then(() => list(query)));
  const figures = async () => Object(await (await send("GET", "/v1/console/usage")).json());
  expect(await Promise.all([figures(), figures()])).toMatchObject([{ partial: true }, { partial: true }]);
  expect(listing).toHaveBeenCalledOnce();
  release();
  await until(async () => !(await figures()).partial);
  expect((await figures()).total.inputTokens).toBe(90);
});
