import { randomBytes } from "node:crypto";
import { readdirSync } from "node:fs";
import { dirname } from "node:path";
import { AwsClient } from "aws4fetch";
import { describe, expect, onTestFinished } from "vitest";
import { connect } from "../../src/client/index.ts";
import { freePort } from "../../src/cluster/local-postgres.ts";
import { agent } from "../../src/index.ts";
import { Snapshots } from "../../src/workspace/snapshots.ts";
import { call, say, startModelServer } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { test, type World } from "../support/world.ts";
import { cannotHave, sender, startServers, startWorker, until } from "./fleet.ts";

/** Starts SeaweedFS with one bucket and one key, points the world at it, and gives how to list and fill it. */
async function startBucket(world: World) {
  const [accessKey, secretKey] = [randomBytes(8).toString("hex"), randomBytes(16).toString("hex")];
  const identities = [{ name: "test", credentials: [{ accessKey, secretKey }], actions: ["Admin", "Read", "Write"] }];
  const config = world.write("../weed/s3.json", JSON.stringify({ identities }));
  const flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"];
  const names = ["s3", "master", "volume", "filer"].flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);
  const ports = await Promise.all(names.map(freePort));
  flags.push(...ports.map((port, at) => `-${names[at]}=${port}`), "-master.volumeSizeLimitMB=8", "-volume.max=40");
  world.start("weed", "server", `-dir=${world.path("../weed")}`, "-s3", `-s3.config=${config}`, ...flags);
  const endpoint = `http://127.0.0.1:${ports[0]}`;
  const keys = { AWS_ACCESS_KEY_ID: accessKey, AWS_SECRET_ACCESS_KEY: secretKey };
  Object.assign(world.env, { ...keys, AWS_ENDPOINT_URL: endpoint, PERDURE_OBJECTS: "s3://fleet/one" });
  const client = new AwsClient({ accessKeyId: accessKey, secretAccessKey: secretKey, service: "s3", retries: 0 });
  const put = (path: string, body?: RequestInit["body"]) =>
    client.fetch(endpoint + path, { method: "PUT", body }).then(
      ({ ok }) => ok,
      () => false,
    );
  await expect.poll(() => put("/fleet"), { timeout: 90_000, interval: 200 }).toBe(true);
  // A bucket can be made before any volume server has joined to hold an object.
  await until(() => put("/fleet/probe", "ready"));
  return { put, listing: async () => (await client.fetch(`${endpoint}/fleet?versions`)).text() };
}

const bash = (command: string, more = {}) => call("bash", { command, ...more });
const LOOK = bash("ls; cat kept; git log --format=%s --branches; git status --short; git -C inner log --format=%s");
const NESTED = "git init -q inner; cd inner; touch a; git add a; git commit -qm nested";

const TURNS = {
  "Work.": [
    bash("echo one > kept; touch built; git add kept; git commit -qm mine; git gc -q; seq 5000"),
    bash(`echo two >> kept; git rm -q template; ${NESTED}`),
    LOOK,
  ],
  "Only look.": [LOOK],
  "Serve.": [bash("while sleep 0.05; do echo >> built; done", { background: true })],
};

const isSkipped = lacks("bwrap", "git") || (await cannotHave("postgres", "temporal", "weed"));

describe.skipIf(isSkipped)("workspaces (need PostgreSQL, Temporal, SeaweedFS, bubblewrap and git)", () => {
  test("move whole, pause, reach no other session, and go with their own", { timeout: 600_000 }, async ({ world }) => {
    const [{ postgres, temporal, stop }, { put, listing }] = await Promise.all([startServers(), startBucket(world)]);
    onTestFinished(stop);
    const store = postgres.url;
    world.env.PERDURE_STORE = store;

    // A manifest makes the template, with data from the bucket.
    await put("/fleet/seed/deep/a%20%26%2B%20%C3%A9.txt", "from the bucket");
    await put("/fleet/seedling", "beside it");
    const manifest = world.write(
      "../app/manifest.json",
      '{ "mounts": [{ "from": "s3://fleet/seed", "path": ".data" }] }',
    );
    expect((await world.perdure("workspace", "build", manifest, ".").exits(2)).stderr).toContain("--allow");
    await world.perdure("workspace", "build", manifest, ".", "--allow", "s3://fleet").exits(0);
    expect(world.shell("find . -type f -print -exec cat {} +")).toBe("./.data/deep/a &+ é.txt\nfrom the bucket");
    world.write(".gitignore", "built\n");
    world.write("template", "from the template\n");
    world.shell("git init -q; git add .; git commit -qm first");

    let turn = { moves: TURNS["Work."], first: 0 };
    const model = await startModelServer(({ step, prompt }) => {
      const isDying = step === 2 && turn.first === 0 && !prompt.includes("rebuilt from its last snapshot");
      return isDying ? new Promise(() => {}) : (turn.moves[step - turn.first] ?? say("Done."));
    });
    const flags = ["--no-run", "--port", "0", "--json", "-m", "compatible/mock", "--base-url", model.url];
    const server = world.perdure("serve", ...flags);
    const moveTo = (machine: string) => {
      world.write(`../${machine}/config.json`, "{}");
      world.env.PERDURE_HOME = world.path(`../${machine}`);
    };
    const hire = (...more: string[]) => startWorker(world, store, temporal.address, "--move-workspaces", ...more);
    const under = (folder: string) =>
      readdirSync(world.path(`../${folder}`)).filter((name) => /^[0-9a-f]{8}/.test(name));
    moveTo("first");
    const first = await hire();
    const client = connect(JSON.parse(await until(() => server.output.stdout)));
    const run = async (name: string, words: keyof typeof TURNS, steps = 0) => {
      turn = { moves: TURNS[words], first: steps };
      await client.session(name).run(words);
      // The worker saves the workspace after the turn's end, and holds the session meanwhile.
      await client.session(name).result();
      const { results, prompt = "" } = model.requests.at(-1) ?? {};
      return { seen: results?.at(-1), prompt };
    };

    // A killed worker's files and commits reach the next.
    await client.session("mover").send("Work.");
    await until(() => model.requests.some(({ step }) => step === 2));
    await first.crash();
    moveTo("second");
    const second = await hire("--warm", world.workspace, "--spares", "1", "--pause-after", "2s");
    await client.session("mover").result();
    const WORKED = /^inner\nkept\none\ntwo\nmine\nfirst\n M kept\nD {2}template\n\?\? inner\/\nnested/;
    expect(model.requests.at(-1)?.results.at(-1)).toMatch(WORKED);
    expect(await listing(), "the long result").toMatch(/\/[0-9a-f]{64}-/);

    // From here on the bucket keeps versions, and what is erased must leave none.
    const versioning = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
    expect(await put("/fleet?versioning", versioning)).toBe(true);

    // The next session gets a copy that was made ahead of time, and has nothing of the last.
    const spares = under("second/copies");
    const other = await run("other", "Only look.");
    expect(other.seen).toMatch(/^template\ncat: kept: No such file or directory\nfirst\nfatal/);
    expect(spares.some((spare) => other.prompt.includes(spare))).toBe(true);

    // An idle sandbox is stopped with its job, and its folder deleted. Only the spare stays.
    await run("other", "Serve.", 2);
    await until(() => under("second/copies").length === 1 && !under("second/sandboxes").length);

    // A command on a third machine works on the session's own files, and undoes a turn that began on the first.
    moveTo("third");
    await world.perdure("fork", "mover", "twin").exits(0);
    const { stdout } = await world.perdure("diff", "mover", "--names").exits(0);
    expect(stdout).toBe("added   inner/a\nadded   kept\ndeleted template\n");
    await world.perdure("undo", "mover").exits(0);
    expect([under("third/copies"), under("third/snapshots")]).toEqual([[], []]);
    expect((await run("mover", "Only look.")).seen).toMatch(/^inner\ntemplate\ncat: kept: No such/);

    // A deleted session leaves nothing in the bucket, and its fork keeps its own.
    const runtime = await sender(store);
    const { id } = (await runtime.store.find("default", { name: "mover" })) ?? {};
    expect(await listing()).toContain(id);
    await world.perdure("delete", "mover", "other").exits(6);
    expect(await listing()).not.toContain(id);
    expect((await run("twin", "Only look.", 4)).seen).toMatch(WORKED);

    // A workspace that was saved before snapshots had a folder for each session still opens.
    const snapshots = new Snapshots({ workspace: dirname(world.write("../old/kept", "old\n")), home: world.home });
    const snapshot = await snapshots.take();
    await put(
      `/fleet/one/tenant-${Buffer.from("default").toString("hex")}/workspace-1-2`,
      new Uint8Array(await snapshots.pack(snapshot)),
    );
    const launch = { model: "compatible/mock", baseUrl: model.url, cwd: world.workspace };
    const records = { launch, "workspace.saved": { snapshot, packs: ["workspace-1-2"] } };
    await runtime.session(agent({ name: "coding" }), "old", { records }).create();
    expect((await run("old", "Only look.")).seen).toMatch(/^kept\nold\n/);
    await second.running.kill("SIGTERM");
    expect([under("second/copies"), under("second/snapshots")]).toEqual([[], []]);

    // What the killed worker left goes when another starts there.
    expect(under("first/copies")).toHaveLength(1);
    moveTo("first");
    await Promise.all([hire(), world.perdure("erase", "--older-than", "1ms").exits(0)]);
    await until(() => !["copies", "snapshots", "sandboxes"].some((folder) => under(`first/${folder}`).length));
    expect(await listing()).not.toMatch(/tenant-\w+\/(?!workspace-1-2)/);
    expect(world.shell("git status --short; git log --format=%s"), "the template").toBe("first\n");
  });
});
