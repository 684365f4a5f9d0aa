import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { chmodSync, chownSync, mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished } from "vitest";
import {
  findPostgres,
  freePort,
  type LocalPostgres,
  serverUser,
  startPostgres,
} from "../../src/cluster/local-postgres.ts";
import { NO_USAGE } from "../../src/core/usage.ts";
import { agent, type Guardrail, type Model, open as openRuntime, tool, workflow } from "../../src/index.ts";
import { openStore } from "../../src/store/index.ts";
import type { ObjectStorage } from "../../src/store/postgres/blobs.ts";
import { Database } from "../../src/store/postgres/database.ts";
import { openPostgresStore } from "../../src/store/postgres/postgres-store.ts";
import { MIGRATIONS } from "../../src/store/postgres/schema.ts";
import type { Hint, Store } from "../../src/store/store.ts";
import { ids, keyFor, LARGE, note, own, sample } from "../../src/testing/store-cases/samples.ts";
import { storeConformance } from "../../src/testing/store-conformance.ts";
import { expectReplySoFar } from "../support/latecomer.ts";
import { PGBOUNCER, startPooler } from "../support/pooler.ts";
import { lacks } from "../support/programs.ts";
import { test, until } from "../support/world.ts";
import { expectOneBlobPerFile } from "./one-file.ts";
import { startOwner } from "./owner.ts";

const session = keyFor("a");

describe.skipIf(!findPostgres() && !process.env.PERDURE_NO_SKIP)("on PostgreSQL (needs its server programs)", () => {
  let server: LocalPostgres;
  let folder: string;

  const urlWith = (parts: Partial<URL>) => Object.assign(new URL(server.url), parts).href;

  async function execute(sql: string) {
    const client = new pg.Client(server.url);
    await client.connect();
    return client.query(sql).finally(() => client.end());
  }

  async function open(url = server.url) {
    const store = await openStore(url);
    onTestFinished(() => store.close());
    return store;
  }

  function listen(store: Store): Hint[] {
    const hints: Hint[] = [];
    store.watch(session, (hint) => hints.push(hint));
    return hints;
  }

  /** Deltas are lost until the listener has connected, so this sends them until one arrives. */
  const untilHeard = (from: Store, hints: Hint[], text = randomUUID()) =>
    until(() => {
      from.publish(session, { type: "delta", kind: "notice", text });
      return hints.some((hint) => hint.type === "delta" && hint.text === text);
    });

  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), "perdure-test-"));
    chmodSync(folder, 0o755);
    const [key, certificate] = [join(folder, "key.pem"), join(folder, "certificate.pem")];
    const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost".split(" ");
    execFileSync("openssl", [...request, "-keyout", key, "-out", certificate], { stdio: "ignore" });
    const user = serverUser();
    if (user) chownSync(key, user.uid, user.gid);
    // A busy disk would hold up a short lease's commits, and a restart, which syncs every file. Only the process crashes.
    const settings = { fsync: "off", ssl: "on", ssl_key_file: key, ssl_cert_file: certificate };
    server = await startPostgres({ settings });
  });
  beforeEach(async () => {
    await execute("DROP SCHEMA IF EXISTS perdure CASCADE");
  });
  afterAll(async () => {
    await server?.stop();
    rmSync(folder, { recursive: true });
  });

  describe("directly", () => {
    for (const { name, run } of storeConformance) test(name, () => run(() => openStore(server.url)));
  });

  describe.skipIf(lacks(PGBOUNCER))("behind a transaction pooler (needs pgbouncer)", () => {
    let pooled: URL;

    beforeAll(async () => {
      const pooler = await startPooler(server.url, folder);
      pooled = pooler.url;
      return pooler.stop;
    });

    for (const { name, run } of storeConformance) test(name, () => run(() => openStore(pooled.href)));

    test("hears deltas on a direct connection", async () => {
      const hints = listen(await open(`${pooled.href}?listen_port=${new URL(server.url).port}`));
      await untilHeard(await open(pooled.href), hints);
    });
  });

  test("migrates once when many start at once", async () => {
    const stores = await Promise.all([1, 2, 3, 4, 5, 6].map(() => open()));
    expect(await Promise.all(stores.map((store, at) => store.create([sample(`s${at}`)])))).not.toContain(false);
  });

  test.for([1, 2])("migrates a store of schema %i, and keeps its sessions", async (version) => {
    await execute(`CREATE SCHEMA perdure; CREATE TABLE perdure.migrations (version integer PRIMARY KEY);
                   INSERT INTO perdure.migrations SELECT generate_series(1, ${version});
                   ${MIGRATIONS.slice(0, version).join("")}`);
    const old = sample("old", { inbox: [{ key: "k", body: "1" }] });
    const row = { ...old, foldedName: old.name, index: { ...old.index, time: 1 } };
    await execute(`SELECT perdure.create('${JSON.stringify([row])}', false)`);

    const store = await open();
    await store.commit({ session: old, epoch: (await store.claim(old)).epoch, events: [note(2)] });
    expect(await store.read(old, 0)).toEqual([...old.events, note(2)]);
    expect(await store.inbox(old)).toEqual(old.inbox);
  });

  test("busy sessions share commits and reads, and each keeps its own fate and text", async () => {
    const store = await open();
    const odd = (at) => `${at} "quoted" \\ {a,b} NULL \0 é`;
    const sessions = Array.from({ length: 30 }, (_, at) => sample(`s${at}`));
    await store.create(sessions);
    for (const [at, to] of sessions.entries())
      for (const key of ["b", "a"].slice(at % 3)) await store.post({ to, key, body: odd(at) });
    const epochs = await Promise.all(sessions.map(async (one) => (await store.claim(one)).epoch));
    const event = (seq, at) => ({ ...note(seq), content: JSON.stringify(odd(at)) });
    const commitAll = (seq, stale?) =>
      Promise.all(
        sessions.map((session, at) =>
          store
            .commit({ session, epoch: epochs[at] - Number(at === stale), events: [event(seq, at)] })
            .catch(({ code }) => code),
        ),
      );

    expect(await commitAll(2)).toEqual(sessions.map(() => undefined));
    const { rowCount: transactions } = await execute("SELECT DISTINCT xmin::text FROM perdure.events WHERE seq = 2");
    expect(transactions).toBeLessThan(10);
    expect(await commitAll(3, 20)).toEqual(sessions.map((_, at) => (at === 20 ? "fenced" : undefined)));
    expect(await Promise.all(sessions.map((one) => store.read(one, 1)))).toEqual(
      sessions.map((_, at) => (at === 20 ? [2] : [2, 3]).map((seq) => event(seq, at))),
    );
    expect(await Promise.all(sessions.map((one) => store.inbox(one)))).toEqual(
      sessions.map((_, at) => ["b", "a"].slice(at % 3).map((key) => ({ key, body: odd(at) }))),
    );
  });

  test("a named limit holds across runtimes", async () => {
    const seen = { running: 0, most: 0, done: 0 };
    async function work() {
      seen.most = Math.max(seen.most, ++seen.running);
      await until(() => seen.most >= 2);
      // Time for one too many to begin.
      await sleep(100);
      seen.running--;
      seen.done++;
    }
    const limit = { name: "mail", concurrency: 2 };
    const run = (_, ctx) => ctx.map([1, 2, 3], (_, ctx) => ctx.step("mail", work, { limit }));
    await Promise.all(
      ["a", "b", "c"].map(async (name) => {
        const runtime = await openRuntime({ store: server.url });
        onTestFinished(() => runtime.close());
        const session = runtime.session(workflow({ name: "mailing", run }), name);
        expect((await session.run({})).status).toBe("completed");
      }),
    );
    expect(seen).toEqual({ running: 0, most: 2, done: 9 });
  });

  test("leaves a connection whose server has become a replica, and writes through a new one", async () => {
    const database = new Database(server.url, 1);
    onTestFinished(() => database.close());
    await database.write("SET default_transaction_read_only = on");
    await database.write("CREATE TEMPORARY TABLE after_failover ()");

    const replica = new Database(urlWith({ search: "options=-c%20default_transaction_read_only=on" }), 1);
    onTestFinished(() => replica.close());
    await expect(replica.write("CREATE TABLE refused ()")).rejects.toMatchObject({ code: "store-read-only" });
  });

  test("explains why it cannot open a store, and never shows the password", async () => {
    await open();
    await execute("INSERT INTO perdure.migrations VALUES (99)");
    const refusals = {
      [server.url]: "store-newer",
      [urlWith({ password: "hunter2" })]: "store-denied",
      [urlWith({ pathname: "/missing" })]: "store-invalid",
      [urlWith({ search: "options=-c%20synchronous_commit=off" })]: "store-invalid",
      [urlWith({ port: String(await freePort()) })]: "store-unreachable",
      [urlWith({ search: "lease=soon" })]: "invalid-store",
      "postgres://user:hunter2@127.0.0.1:port/db": "invalid-store",
    };
    for (const [url, code] of Object.entries(refusals)) {
      const error = await openStore(url).catch((error) => error);
      expect(error).toMatchObject({ code });
      expect(error.message).not.toMatch(new RegExp(`hunter2|${new URL(server.url).password}`));
    }
  });

  test("gives sslmode the meaning that it has for psql", async () => {
    const trusted = `sslrootcert=${join(folder, "certificate.pem")}`;
    await open(urlWith({ search: "sslmode=require" }));
    await open(urlWith({ search: `sslmode=verify-ca&${trusted}` }));
    expect((await execute("SELECT FROM pg_stat_ssl WHERE ssl")).rowCount).toBeGreaterThanOrEqual(2);
    await expect(open(urlWith({ search: "sslmode=verify-full" }))).rejects.toThrow(/certificate.*sslrootcert/);
  });

  test("does not keep an idle process alive", async ({ world }) => {
    expect((await startOwner(world, server.url, "leave").exits(0)).stdout).toBe("owner\n");
  });

  test("replaces a frozen owner when its lease runs out, and tells both", async ({ world }) => {
    const store = await open();
    const owner = startOwner(world, `${server.url}?lease=7s`, "hold");
    await until(() => owner.output.stdout.includes("owner"));
    const expiry = async () => (await execute("SELECT max(expires_at) FROM perdure.owners")).rows[0].max;
    const first = await expiry();
    await until(async () => (await expiry()) > first);
    owner.child.kill("SIGSTOP");
    // The term is long so that a busy machine cannot end it before the renewal. What is left of it is cut short.
    await execute("UPDATE perdure.owners SET expires_at = clock_timestamp()");
    await until(async () => (await ids(store.due(0, 9))).includes("a"));
    expect(await store.claim(session)).toEqual({ epoch: 2, overlapping: true });
    // As a worker does that lacks the session's agent.
    await store.abandon(session, 2);
    expect(await store.claim(session)).toEqual({ epoch: 3, overlapping: true });
    owner.child.kill("SIGCONT");
    await until(() => owner.output.stdout.includes("fenced"));
  });

  test("carries long deltas to another process, whole and in order", async () => {
    const [store, hints] = [await open(), listen(await open())];
    await untilHeard(store, hints);
    const texts = ["same", "same", "😀\0".repeat(5000), "end"];
    for (const text of texts) store.publish(session, { type: "delta", kind: "text", text });
    const heard = () => hints.map((hint) => (hint.type === "delta" && hint.kind === "text" ? hint.text : "")).join("");
    await until(() => heard().endsWith("end"));
    expect(heard()).toBe(texts.join(""));
  });

  test("gives a viewer that joins late the reply so far", () => expectReplySoFar(server.url));

  test("rides out a crash of the server, unless it outlasts the lease", async () => {
    const [brief, patient] = [await open(`${server.url}?lease=1s`), await open(`${server.url}?lease=1m`)];
    await own(brief, "a");
    const hints = listen(brief);
    const other = await own(patient, "b");
    let committing: Promise<void> | undefined;
    await server.restart(() => {
      committing = other.commit({ events: [note(2)] });
      return until(() => hints.some(({ type }) => type === "fenced"));
    });
    await committing;
    expect(await patient.read(other.session, 0)).toHaveLength(2);
    expect(await until(() => brief.claim(session))).toEqual({ epoch: 2, overlapping: true });
    await untilHeard(patient, hints);
  });

  test("settles a commit and a claim whose answers were lost", async () => {
    let loseAnswerTo = "";
    const relay = createServer((client) => {
      const upstream = connect(Number(new URL(server.url).port), "127.0.0.1");
      let doomed = false;
      client.on("data", (bytes) => {
        doomed = loseAnswerTo !== "" && bytes.includes(loseAnswerTo);
        if (doomed) loseAnswerTo = "";
        upstream.write(bytes);
      });
      upstream.on("data", (bytes) => (doomed ? client.destroy() : client.write(bytes)));
      for (const socket of [client, upstream])
        socket.on("error", () => {}).on("close", () => [client.end(), upstream.end()]);
    });
    await once(relay.listen(0, "127.0.0.1").unref(), "listening");
    const store = await open(urlWith({ port: String((relay.address() as AddressInfo).port) }));
    const { commit } = await own(store, "a");

    loseAnswerTo = "perdure.commit";
    await commit({ events: [note(2)], release: {} });
    expect([loseAnswerTo, (await store.read(session, 0)).length]).toEqual(["", 2]);
    loseAnswerTo = "perdure.claim";
    await expect(store.claim(session)).rejects.toMatchObject({ code: "store-unreachable" });
    expect(await until(() => store.claim(session))).toEqual({ epoch: 3, overlapping: false });
  });

  test("keeps a file once, whatever is sent with it", async () => {
    await expectOneBlobPerFile(await open(), async () => (await execute("SELECT FROM perdure.blobs")).rows.length);
  });

  test("keeps large content in object storage, once, for as long as it is used", async () => {
    const kept = new Map<string, string>();
    const objects: ObjectStorage = {
      put: async (tenant, name, content) => void kept.set(`${tenant}/${name}`, content),
      get: async (tenant, name) => kept.get(`${tenant}/${name}`) ?? Promise.reject(new Error("no such object")),
      delete: async (tenant, name) => void kept.delete(`${tenant}/${name}`),
    };
    const store = await openPostgresStore(server.url, { objects });
    onTestFinished(() => store.close());
    const events = [note(1, LARGE), note(2, LARGE)];
    const { commit } = await own(store, "a", { events });
    await store.create([sample("b", { events })]);
    await expect(commit({ events: [note(9, `other ${LARGE}`)] })).rejects.toMatchObject({ code: "fenced" });
    await store.remove(session);
    expect([kept.size, await store.read(keyFor("b"), 0)]).toEqual([1, events]);
    await expect((await open()).read(keyFor("b"), 0)).rejects.toMatchObject({ code: "store-objects" });
    await store.remove(keyFor("b"));
    expect(kept.size).toBe(0);
  });

  test("no table keeps what guardrails removed, nor anything of a deleted session", async ({ world }) => {
    const runtime = await openRuntime({ store: await open() });
    onTestFinished(() => runtime.close());
    const hide = (text: string) => ({ rewrite: text.replace("secret", "hidden") });
    const model: Model = {
      id: "scripted",
      window: async () => 100_000,
      reply: async (_, { step }) => ({
        parts: [{ type: "text", text: "said secret" }],
        calls: step ? [] : [{ name: "look", arguments: "{}" }],
        usage: NO_USAGE,
      }),
    };
    const tools = [tool({ name: "look", description: "Looks.", run: () => "found secret" })];
    const guardrails: Guardrail[] = [{ input: hide, output: hide, afterCall: ({ output }) => hide(output) }];
    const guarded = runtime.session(agent({ name: "a", model, tools, guardrails }), "s");
    const tables = async () => JSON.stringify((await execute("SELECT schema_to_xml('perdure', true, false, '')")).rows);
    await guarded.run("asked secret");
    expect(await tables()).toContain("found hidden");
    expect(await tables()).not.toContain("secret");
    await guarded.schedule("daily", "again hidden", { cron: "0 9 * * *" });
    expect(await guarded.delete({ home: world.home })).toEqual({ deleted: ["s"], kept: [] });
    expect(await tables()).not.toContain("hidden");
  });
});
