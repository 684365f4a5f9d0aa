import { randomBytes } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { AwsClient } from "aws4fetch";
import { describe, expect, onTestFinished } from "vitest";
import { connect } from "../../src/client/index.ts";
import { freePort } from "../../src/store/postgres/local.ts";
import { call, say, startModelServer } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { test, until, type World } from "../support/world.ts";
import { cannotHave, startServers, startWorker } from "./fleet.ts";

/** Starts SeaweedFS with one bucket and one key, points the world at it, and gives how to list and fill it. */
async function startBucket(world: World) {
  const [accessKey, secretKey] = [randomBytes(8).toString("hex"), randomBytes(16).toString("hex")];
  const identities = [{ name: "test", credentials: [{ accessKey, secretKey }], actions: ["Admin", "Read", "Write"] }];
  const config = world.write("../weed/s3.json", JSON.stringify({ identities }));
  const flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"];
  const ports = new Set<number>();
  while (ports.size < 8) ports.add(await freePort());
  const names = ["s3", "master", "volume", "filer"].flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);
  flags.push(...[...ports].map((port, at) => `-${names[at]}=${port}`), "-master.volumeSizeLimitMB=8", "-volume.max=40");
  world.start("weed", "server", `-dir=${world.path("../weed")}`, "-s3", `-s3.config=${config}`, ...flags);
  const endpoint = `http://127.0.0.1:${[...ports][0]}`;
  const keys = { AWS_ACCESS_KEY_ID: accessKey, AWS_SECRET_ACCESS_KEY: secretKey };
  Object.assign(world.env, { ...keys, AWS_ENDPOINT_URL: endpoint, PERDURE_OBJECTS: "s3://fleet/one" });
  const client = new AwsClient({ accessKeyId: accessKey, secretAccessKey: secretKey, service: "s3", retries: 0 });
  const put = (path: string, body?: string) =>
    client.fetch(endpoint + path, { method: "PUT", body }).then(
      ({ ok }) => ok,
      () => false,
    );
  await expect.poll(() => put("/fleet"), { timeout: 90_000, interval: 200 }).toBe(true);
  return { put, listing: async () => (await client.fetch(`${endpoint}/fleet?list-type=2`)).text() };
}

const isSkipped = lacks("bwrap", "git") || (await cannotHave("postgres", "temporal", "weed"));

describe.skipIf(isSkipped)("workspaces (need PostgreSQL, Temporal, SeaweedFS, bubblewrap and git)", () => {
  test("a killed worker's files reach the next, and no other session", { timeout: 240_000 }, async ({ world }) => {
    const [{ postgres, temporal, stop }, { put, listing }] = await Promise.all([startServers(), startBucket(world)]);
    onTestFinished(stop);
    const store = `${postgres.url}?lease=4s`;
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
    const bash = (command: string) => call("bash", { command });
    const look = bash("ls; cat kept");
    const model = await startModelServer(({ step, prompt }) => {
      if (prompt.includes("Only look.")) return step ? say("Seen.") : look;
      const moves = [bash("echo one > kept; touch built; seq 5000"), bash("echo two >> kept; rm template")];
      if (step === 2 && !prompt.includes("rebuilt from its last snapshot")) return new Promise(() => {});
      return [...moves, look][step] ?? say("Done.");
    });
    const flags = ["--no-run", "--port", "0", "--json", "-m", "compatible/mock", "--base-url", model.url];
    const server = world.perdure("serve", "--store", store, ...flags);
    const hire = (machine: string) => {
      mkdirSync(world.path(`../${machine}`));
      world.env.PERDURE_HOME = world.path(`../${machine}`);
      return startWorker(world, store, temporal.address, "--move-workspaces");
    };
    const first = await hire("first");
    const client = connect(JSON.parse(await until(() => server.output.stdout)));
    await client.session("mover").send("Work.");
    await until(() => model.requests.some(({ step }) => step === 2));
    await first.running.kill();

    const second = await hire("second");
    const seen = (step: number) => until(() => model.requests.findLast((request) => request.step === step));
    const files = (await seen(3)).results.at(-1);
    expect(files).toMatch(/^kept\none\ntwo/);
    expect(await listing()).toMatch(/workspace-\w+/);
    expect(await listing(), "the long result").toMatch(/\/[0-9a-f]{64}-/);

    await client.session("mover").result();
    const copies = () => readdirSync(world.path("../second/copies"));
    for (const [at, name] of ["other", "third"].entries()) {
      const spares = copies();
      await client.session(name).run("Only look.");
      const { results, prompt } = model.requests.at(-1) ?? {};
      expect(results?.at(-1)).toMatch(/^template\ncat: kept: No such file/);
      expect(
        spares.some((spare) => prompt?.includes(spare)),
        "made ahead of time",
      ).toBe(at > 0);
    }
    expect(existsSync(world.path("kept"))).toBe(false);
    expect(readFileSync(world.path("template"), "utf8")).toBe("from the template\n");
    await second.running.kill("SIGTERM");
    expect(copies()).toEqual([]);
  });
});
