import { describe, expect } from "vitest";
import { connect } from "../../src/client/index.ts";
import { byVersion, rollBack, rollOut } from "../../src/cluster/versions.ts";
import { agent } from "../../src/index.ts";
import { test, until, type World } from "../support/world.ts";
import { eventsOf, sender } from "./fleet.ts";

const SHIP = 'await ctx.step("ship", () => appendFileSync("effects", "ship\\n"));';
const CHARGE = 'await ctx.step("charge", () => appendFileSync("effects", "charge\\n"));';
const WAIT = 'await ctx.waitFor("packed");';

const shop = (world: World, version: string, code: string, name = "order") =>
  world.module(
    `import { appendFileSync } from "node:fs";
     import { agent, workflow } from "perdure";
     import { scriptedModel } from "perdure/testing";
     export default agent({ name: "shop", version: "${version}",
       model: scriptedModel(({ step }) => step ? { text: "${version}" } : { calls: [{ name: "order" }] }),
       tools: [workflow({ name: "${name}", async run(_, ctx) { ${code} } })] });`,
    `${version}.mjs`,
  );

test("new sessions follow the shares, a rollback restores the last, and old sessions keep their version", async () => {
  const { documents } = (await sender(":memory:")).store;
  const resolve = byVersion(documents, { agents: ["v1", "v2"].map((version) => agent({ name: "shop", version })) });
  const session = (n: number) => ({ name: `s${n}`, tenant: "default", agent: "shop", recall: () => undefined });
  const onNew = async () => {
    const agents = await Promise.all(Array.from({ length: 1000 }, (_, n) => resolve(session(n))));
    return agents.filter((agent) => Object(agent).version === "v2").length;
  };
  expect(await onNew()).toBe(1000);
  await rollOut(documents, "shop", { v1: 100 });
  await rollOut(documents, "shop", { v1: 90, v2: 10 });
  await rollOut(documents, "shop", { v1: 90, v2: 10 });
  expect(Math.abs((await onNew()) - 100)).toBeLessThan(30);
  await rollBack(documents, "shop");
  expect(await onNew()).toBe(0);
  expect(await resolve({ ...session(0), version: "v2", model: "m" })).toMatchObject({ version: "v2" });
  await expect(resolve({ ...session(0), version: "v0", model: "m" })).rejects.toMatchObject({ code: "no-agent" });
  await expect(rollBack(documents, "shop")).rejects.toMatchObject({ code: "invalid-rollout" });
  await expect(rollOut(documents, "shop", { v1: 90 })).rejects.toMatchObject({ code: "invalid-rollout" });
});

describe("a session that waits inside a workflow", () => {
  async function waiting(world: World) {
    world.env.PERDURE_STORE = world.path("../store.db");
    await world.perdure("run", "--agent", shop(world, "v1", CHARGE + WAIT), "--session", "s", "Go.").exits(3);
    return (await sender(world.env.PERDURE_STORE)).attach("s");
  }

  test("is named by a dry run of code that it does not fit, which does and logs nothing", async ({ world }) => {
    const session = await waiting(world);
    const before = await eventsOf(session);
    const [reordered, gone, extended] = await Promise.all([
      world.perdure("versions", "check", shop(world, "v2", SHIP + CHARGE + WAIT)).exits(1),
      world.perdure("versions", "check", shop(world, "v3", "", "other")).exits(1),
      world.perdure("versions", "check", shop(world, "v4", CHARGE + WAIT + SHIP)).exits(0),
    ]);
    expect(reordered.stdout).toMatch(/default\/s diverges: .*"charge".*"ship"/);
    expect(gone.stdout).toContain("no such tool");
    expect(extended.stdout).toContain("1 of 1 session");
    expect(await eventsOf(session)).toEqual(before);
    expect(world.read("effects")).toBe("charge\n");
  });

  test("does not pass a module that lacks the sleeping sessions' agent", async ({ world }) => {
    await waiting(world);
    const renamed = world.write("../renamed.mjs", 'export default { name: "store" };');
    expect((await world.perdure("versions", "check", renamed).exits(1)).stdout).toMatch(/Not checked.*: shop/);
  });

  test("does not pass a check of a version that no session is on", async ({ world }) => {
    await waiting(world);
    const module = shop(world, "v2", CHARGE + WAIT + SHIP);
    const { stderr } = await world.perdure("versions", "check", module, "--from", "nope").exits(2);
    expect(stderr).toContain('is on the version "nope"');
    await world.perdure("versions", "check", module, "--from", "v1").exits(0);
  });

  test("moves by a logged event, and only to code that fits", async ({ world }) => {
    const session = await waiting(world);
    await world.perdure("versions", "migrate", shop(world, "v2", SHIP + CHARGE + WAIT)).exits(1);
    await world.perdure("versions", "migrate", shop(world, "v3", CHARGE + WAIT + SHIP)).exits(0);
    const moves = (await eventsOf(session)).filter(({ data }) => Object(data).namespace === "migration");
    expect(moves).toMatchObject([{ data: { value: "v3" } }]);
    expect((await session.status()).state).toBe("waiting");
    const { versions } = (await world.perdure("versions", "--json").exits(0)).json;
    expect(versions).toEqual([{ agent: "shop", version: "v3", sessions: 1, live: 1 }]);
  });
});

test("a dry run looks into subagents, and into archived sessions", async ({ world }) => {
  world.env.PERDURE_STORE = world.path("../store.db");
  const chief = (version: string, code: string) =>
    world.module(
      `import { agent, subagent } from "perdure";
       import { scriptedModel } from "perdure/testing";
       import shop from ${JSON.stringify(shop(world, version, code))};
       export default agent({ name: "chief", version: "${version}", tools: [subagent(shop)],
         model: scriptedModel(() => ({ calls: [{ name: "shop", input: { prompt: "Go." } }] })) });`,
      `chief-${version}.mjs`,
    );
  await world.perdure("run", "--agent", chief("v1", CHARGE + WAIT), "--session", "s", "Go.").exits(3);
  await world.perdure("archive", "s").exits(0);
  const [reordered, extended] = await Promise.all([
    world.perdure("versions", "check", chief("v2", SHIP + CHARGE + WAIT)).exits(1),
    world.perdure("versions", "check", chief("v3", CHARGE + WAIT + SHIP)).exits(0),
  ]);
  expect(reordered.stdout).toMatch(/default\/s diverges: In its subagent shop-\w+: .*"charge".*"ship"/);
  expect(extended.stdout).toContain("1 of 1 session");
  expect(world.read("effects")).toBe("charge\n");
});

test("once there is a rollout, servers and commands hold sessions to their versions too", async ({ world }) => {
  world.env.PERDURE_STORE = world.path("../store.db");
  const runtime = await sender(world.env.PERDURE_STORE);
  await rollOut(runtime.store.documents, "shop", { v1: 50, v2: 50 });
  const [v1, v2] = [shop(world, "v1", ""), shop(world, "v2", "")];
  const [old] = [v1, v2].map((module) => world.perdure("serve", "--agent", module, "--port", "0", "--json"));
  const client = connect(JSON.parse(await until(() => old?.output.stdout)));
  const names = ["a", "b", "c", "d", "e", "f"];
  const answers = await Promise.all(names.map(async (name) => (await client.session(name).run("Go.")).text));
  expect(new Set(answers)).toEqual(new Set(["v1", "v2"]));

  // It remembers the path of the server that created it, which holds the other version.
  const name = names[answers.indexOf("v2")] ?? "";
  expect((await world.perdure("run", "--session", name, "Again.").exits(2)).stderr).toContain("at version v2");
});
