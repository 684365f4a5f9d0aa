import { readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { describe, expect, onTestFinished } from "vitest";
import { decodeEvent, digestOf, readEvents } from "../../src/store/chain.ts";
import { openStore } from "../../src/store/index.ts";
import { nameTaken } from "../../src/store/rows.ts";
import { SqliteConnection } from "../../src/store/sqlite/connection.ts";
import { loadDriver } from "../../src/store/sqlite/driver.ts";
import { ids, keyFor, LARGE, note, own, sample } from "../../src/testing/store-cases/samples.ts";
import { storeConformance } from "../../src/testing/store-conformance.ts";
import { test, until, type World } from "../support/world.ts";
import { ownerProgram, startOwner } from "./owner.ts";

const session = keyFor("a");

async function open(world: World, name = "store/a.db") {
  const store = await openStore(world.path(name));
  onTestFinished(() => store.close());
  return store;
}

async function execute(path: string, sql: string) {
  const database = new (await loadDriver())(path);
  database.exec(sql);
  database.close();
}

const lastNumber = (output: string) => Number(output.trim().split("\n").at(-1));

describe("in a file", () => {
  for (const { name, run } of storeConformance) test(name, ({ world }) => run(() => openStore(world.path("a.db"))));
});

describe("in memory", () => {
  for (const { name, shared, run } of storeConformance) if (!shared) test(name, () => run(() => openStore(":memory:")));
});

test("a write is not refused for the sake of another that never reached the disk", async () => {
  const connection = new SqliteConnection(new (await loadDriver())(":memory:"), ":memory:");
  onTestFinished(() => connection.close());
  // A deferred constraint fails the COMMIT itself, as a full disk does.
  connection.exec(`PRAGMA foreign_keys = ON;
    CREATE TABLE names (name TEXT PRIMARY KEY, parent REFERENCES names DEFERRABLE INITIALLY DEFERRED)`);
  const take = () =>
    connection.write(() => {
      if (!connection.run("INSERT OR IGNORE INTO names VALUES ('a', 'nobody')")) throw nameTaken("a");
    });
  const codes = await Promise.all([take(), take()].map((write) => write.catch(({ code }) => code)));
  expect(codes).toEqual(["store-failed", "store-failed"]);
});

test("a log is read exactly, however many sessions came before it and whatever the clock", async ({ world }) => {
  const store = await open(world);
  await own(store, "first");
  await execute(world.path("store/a.db"), "UPDATE sqlite_sequence SET seq = 100000000 WHERE name = 'sessions'");
  const unsealed = { ...note(5, LARGE), seal: undefined };
  const events = [note(2), note(3, "a", 1_700_000_000_000.123), note(4, LARGE), unsealed, note(6)];
  await (await own(store, "a")).commit({ events });
  expect((await store.read(session, 2, 3)).map(({ seq }) => seq)).toEqual([3, 4, 5]);
  expect(await store.read(session, Number.MAX_SAFE_INTEGER)).toEqual([]);
  expect(await readEvents(store, session, 2, 3)).toEqual(events.slice(1, 4).map(decodeEvent));
});

describe("among processes", () => {
  test("a stopped owner keeps its session, and a killed one loses it at once", async ({ world }) => {
    const store = await open(world);
    symlinkSync(world.path("store/a.db"), world.path("link.db"));
    const owner = startOwner(world, "link.db", "hold");
    await until(() => owner.output.stdout.includes("owner"));
    owner.child.kill("SIGSTOP");
    expect([await store.claim(session), await store.due(0, 9)]).toEqual([undefined, []]);

    await owner.kill();
    expect(await ids(store.due(0, 9))).toEqual(["a"]);
    expect(await store.claim(session)).toEqual({ epoch: 2, overlapping: false });
    expect(readdirSync(world.path("store/a.db-owners")).filter((name) => name !== "reserve")).toHaveLength(1);
    await store.close();
    expect(readdirSync(world.path("store/a.db-owners")).filter((name) => name !== "reserve")).toEqual([]);
  });

  test("a second store in the owner's process does not cost it its lock", async ({ world }) => {
    await own(await open(world), "a");
    const second = await open(world);
    await own(second, "b");
    expect(await second.claim(session)).toBeUndefined();
    await second.close();
    expect((await startOwner(world, "store/a.db", "leave").exits(0)).stdout).toBe("refused\n");
  });

  test("several can create the store at once, and one becomes the owner", async ({ world }) => {
    const racers = [1, 2, 3, 4, 5].map(() => startOwner(world, "new/a.db", "hold"));
    await until(() => racers.every(({ output }) => output.stdout || output.stderr));
    expect(racers.map(({ output }) => output.stderr).join("")).toBe("");
    expect(racers.filter(({ output }) => output.stdout.startsWith("owner"))).toHaveLength(1);
  });

  test("kill -9 loses no commit that was acknowledged, and tears none", async ({ world }) => {
    for (const lines of [3, 40, 90]) {
      const writer = startOwner(world, "store/a.db", "write");
      await until(() => writer.output.stdout.split("\n").length > lines);
      const acknowledged = lastNumber((await writer.kill()).stdout);
      const { length } = await (await open(world)).read(session, 0);
      expect(length).toBeGreaterThanOrEqual(acknowledged);
      expect(length % 2).toBe(1);
    }
  });

  test("a disk that takes no more is named, and what was acknowledged stays", async ({ world }) => {
    const script = 'ulimit -f 600; exec "$0" "$1" store/a.db write';
    const { stdout, stderr } = await world.start("sh", "-c", script, process.execPath, ownerProgram(world)).exits(0);
    expect(stderr).toMatch(/^store-(io|full): .*a\.db.*(full disk|disk is full)/);
    const store = await open(world);
    expect(await store.read(session, 0)).toHaveLength(lastNumber(stdout));
    expect(await ids(store.due(0, 9))).toEqual(["a"]);
  });

  test("a write waits for another's lock without blocking its own process", async ({ world }) => {
    const store = await open(world);
    const other = new (await loadDriver())(world.path("store/a.db"));
    other.exec("BEGIN IMMEDIATE");
    const creating = store.create([sample("a")]);
    await new Promise((resolve) => setTimeout(resolve, 50));
    other.close();
    expect(await creating).toBe(true);
  });
});

describe("the file", () => {
  const bytesOf = (world: World) =>
    ["a.db", "a.db-wal"].map((name) => readFileSync(world.path(`store/${name}`), "latin1")).join("");

  test("is private, as are its folder and its companions", async ({ world }) => {
    await own(await open(world), "a");
    const names = ["", ...readdirSync(world.path("store"), { recursive: true, encoding: "utf8" })];
    expect(names.filter((name) => statSync(world.path(`store/${name}`)).mode & 0o077)).toEqual([]);
  });

  test("is refused, and left as it is, if it is newer or not a store", async ({ world }) => {
    await (await open(world, "newer.db")).close();
    await execute(world.path("newer.db"), "PRAGMA user_version = 99");
    await execute(world.path("foreign.db"), "CREATE TABLE orders (id)");
    world.write("notes.txt", "These are not the logs that you are looking for.\n".repeat(9));
    const refusals = { "newer.db": /version 99.*upgrade/, "foreign.db": /not a Perdure/, "notes.txt": /not a Perdure/ };
    for (const [name, message] of Object.entries(refusals)) {
      const before = readFileSync(world.path(name));
      await expect(open(world, name)).rejects.toThrow(message);
      expect(readFileSync(world.path(name)).equals(before)).toBe(true);
    }
    await expect(open(world, "notes.txt/a.db")).rejects.toMatchObject({ code: "store-misplaced" });
    await expect(open(world, ".")).rejects.toMatchObject({ code: "store-invalid" });
    await expect(openStore("mysql://db")).rejects.toMatchObject({ code: "invalid-store" });
  });

  test("holds everything by itself once the store is closed", async ({ world }) => {
    const store = await open(world);
    await own(store, "a");
    await store.close();
    world.write("copy.db", readFileSync(world.path("store/a.db")));
    expect(await (await open(world, "copy.db")).read(session, 0)).toHaveLength(1);
  });

  test("holds large content once per tenant", async ({ world }) => {
    const store = await open(world);
    await store.create([..."abcdefghij"].map((id) => sample(id, { events: [note(1, LARGE)] })));
    await store.close();
    expect(statSync(world.path("store/a.db")).size).toBeLessThan(LARGE.length * 3);
  });

  test("keeps no trace of what was erased or removed", async ({ world }) => {
    const store = await open(world);
    const [kept, removed] = [await own(store, "a"), await own(store, "b")];
    const secrets = [];
    for (let seq = 2; seq < 60; seq++) {
      const event = note(seq, "hunter2 ".repeat(seq % 10 ? seq : 2000));
      secrets.push({ seq, digest: digestOf(event) });
      await store.post({ to: kept.session, key: `k${seq}`, body: '"hunter2"' });
      await kept.commit({ events: [event], taken: [`k${seq}`], snapshot: '"hunter2"' });
      await removed.commit({ events: [event] });
    }
    await store.erase(kept.session, secrets);
    await store.remove(removed.session);
    await store.scrub?.();
    expect(bytesOf(world)).not.toContain("hunter2");
  });

  test("is backed up whole while another process writes", async ({ world }) => {
    const writer = startOwner(world, "store/a.db", "write");
    await until(() => writer.output.stdout.split("\n").length > 20);
    const store = await open(world);
    const acknowledged = lastNumber(writer.output.stdout);
    await store.backup?.(world.path("copies/b.db"));
    await expect(store.backup?.(world.path("copies/b.db"))).rejects.toMatchObject({ code: "invalid-backup" });
    expect(readdirSync(world.path("copies"))).toEqual(["b.db"]);
    const copy = await open(world, "copies/b.db");
    expect((await copy.read(session, 0)).length).toBeGreaterThanOrEqual(acknowledged);
    expect(await copy.claim(session)).toBeDefined();
  });
});
