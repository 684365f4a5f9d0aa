import { expect, onTestFinished } from "vitest";
import { openStore } from "../../src/store/index.ts";
import { loadDriver } from "../../src/store/sqlite/driver.ts";
import { test, type World } from "../support/world.ts";
import { logged, message } from "./conversation.ts";

const STORE = "../home/.perdure/store.db";
const index = { agent: "ops", state: "idle", summary: "{}" } as const;

/** A store that stays open, as a running server's would. */
async function filled(world: World) {
  const store = await openStore(world.path(STORE));
  onTestFinished(() => store.close());
  await store.create([
    logged("new", [message("hunter2"), message("kept")], { index: { ...index, title: "hunter2" } }),
    logged("old", [message("ancient")], {}, 1),
    logged("child", [message("ancient")], { parent: "idold" }, 1),
    logged("waiting", [message("kept")], { index: { ...index, state: "waiting" } }, 1),
  ]);
  return store;
}

const traces = (world: World, word: string) => world.shell(`grep -rlai ${word} "$PERDURE_HOME" || true`);

test("an erased payload leaves no trace, and the chain still checks", async ({ world }) => {
  await filled(world);
  world.shell(`echo '"hunter2"' > "$PERDURE_HOME/history.jsonl"`);
  await world.perdure("erase", "new", "--event", "2").exits(0);
  expect(traces(world, "hunter2")).toBe("");
  expect((await world.perdure("verify").exits(0)).stdout).toBe("4 of 4 logs check: 9 events, 1 erased.\n");
});

test("retention erases old idle sessions with their children, and names those that wait", async ({ world }) => {
  const store = await filled(world);
  const rehearsal = await world.perdure("erase", "--older-than", "30d", "--dry-run", "--json").exits(6);
  expect([rehearsal.json.sessions, (await store.list({ limit: 9 })).length]).toEqual([["old"], 4]);
  expect((await world.perdure("erase", "--older-than", "30d").exits(6)).stderr).toMatch(/Kept: The session waiting/);
  expect((await store.list({ limit: 9 })).map(({ name }) => name)).toEqual(["new", "waiting"]);
  expect(traces(world, "ancient")).toBe("");
});

test("an erasure that is vague, or of a session in use, is refused", async ({ world }) => {
  const store = await filled(world);
  await store.claim({ tenant: "default", id: "idnew" });
  await Promise.all([
    world.perdure("erase", "old").exits(2),
    world.perdure("erase", "--older-than", "30").exits(2),
    world.perdure("erase", "waiting", "--event", "2").exits(2),
    world.perdure("erase", "new", "--all").exits(5),
  ]);
  expect(await store.list({ limit: 9 })).toHaveLength(4);
});

test("verify names a changed event, and passes the backup made before", async ({ world }) => {
  await filled(world);
  await world.perdure("backup", "copy.db").exits(0);
  const database = new (await loadDriver())(world.path(STORE));
  database.exec("UPDATE events SET content = replace(content, 'hunter2', 'hunter3')");
  database.close();
  expect((await world.perdure("verify").exits(1)).stdout).toMatch(/^new: event 2 is missing or changed/);
  await world.perdure("verify", "new", "--store", "copy.db").exits(0);
});
