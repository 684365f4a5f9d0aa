import { join } from "node:path";
import { expect } from "vitest";
import { connect } from "../../src/client/index.ts";
import { agentWith, never, test } from "../cli/fixtures.ts";
import { call, type ModelServer, say, steps } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { until, type World } from "../support/world.ts";

async function serve(world: World, model: ModelServer, ...flags: string[]) {
  const process = world.perdure(
    "serve",
    "--port",
    "0",
    "--json",
    "-m",
    "compatible/mock",
    "--base-url",
    model.url,
    ...flags,
  );
  const { url, token } = JSON.parse(await until(() => process.output.stdout));
  return { process, url, operator: connect({ url, token, retries: 0 }) };
}

const tokenFor = async (world: World, ...flags: string[]) =>
  (await world.perdure("token", "create", "--json", "--scopes", "read,write,approve,sandbox", ...flags).exits(0)).json;

test("SIGTERM lets a running call end, and each restart continues with no effect repeated", async ({
  world,
  server,
}) => {
  const waits = `run: async () => { mark("began"); await new Promise((go) => process.once("SIGTERM", go)); mark("ended"); }`;
  const flags = agentWith(world, waits);
  server.script = ({ index, step }) => (index === 1 ? never() : step ? say("Done.") : call("act"));
  const first = await serve(world, server, ...flags);
  await first.operator.session("s").send("Go.");
  await world.written("effects");
  first.process.child.kill("SIGTERM");
  await first.process.exits(0);

  const second = await serve(world, server, ...flags);
  await until(() => server.requests.length === 2);
  await second.process.kill();
  const { operator } = await serve(world, server, ...flags);
  expect((await operator.session("s").result()).text).toBe("Done.");
  expect(world.read("effects")).toBe("began\nended\n");
});

test.skipIf(lacks("bwrap"))("a tenant's commands and files stay in its own workspace", async ({ world, server }) => {
  world.settings({ permissions: { deny: ["read(*.pem)", "bash(rm *)"] } });
  const operators = world.write("secret", "the operator's");
  const [{ url, operator }, acmes, rivals] = [
    await serve(world, server),
    await tokenFor(world, "--tenant", "acme"),
    await tokenFor(world, "--tenant", "rival"),
  ];
  const [acme, rival] = [connect({ url, token: acmes.token }), connect({ url, token: rivals.token })];
  const session = acme.session("s");
  await session.create();
  expect((await session.exec("printf 'a\\0b' > made; echo key > made.pem; echo ok")).text).toContain("ok");
  expect([...(await session.file("made"))]).toEqual([97, 0, 98]);
  expect(Buffer.from(await session.file(".")).toString()).toBe("made\n");
  await expect(session.file("made.pem")).rejects.toMatchObject({ status: 403 });
  await expect(session.file("missing")).rejects.toMatchObject({ status: 404 });
  expect(await session.exec("rm made")).toMatchObject({ status: "failed", error: { code: "call-denied" } });

  const { workspace = "" } = await session.status();
  const made = join(workspace, "made");
  for (const wish of [workspace, world.workspace, "../acme/s", "/"]) {
    await expect(rival.session("s").create({ workspace: wish })).rejects.toMatchObject({ status: 403 });
  }
  await expect(operator.session("s").create({ workspace: world.root })).rejects.toMatchObject({ status: 403 });
  const spy = rival.session("s");
  await spy.create();
  const { text } = await spy.exec(`ln -s "${made}" link; cat "${made}" "${operators}" 2>&1 | grep -c 'No such file'`);
  expect(text).toMatch(/^2$/m);
  for (const path of ["link", made, "/etc/hostname"])
    await expect(spy.file(path)).rejects.toMatchObject({ status: 403 });

  server.script = steps(call("bash", { command: "touch escaped", outside: "Please." }));
  expect((await rival.session("out").run("Leave.")).status).toBe("completed");
  expect(server.requests.at(-1)?.results[0]).toContain("Only the operator's");
  expect((await operator.session("out").run("Leave.")).status).toBe("waiting");

  await world.perdure("token", "revoke", rivals.id).exits(0);
  await expect(rival.me()).rejects.toMatchObject({ status: 401 });
  expect((await world.perdure("token", "list").exits(0)).stdout).toMatch(/^ID.*\n\w+ +acme .*\n$/);
});

test("a port in use and a mistyped option are each refused with the remedy", async ({ world, server }) => {
  const start = (...flags: string[]) =>
    world.perdure("serve", "-m", "compatible/mock", "--base-url", server.url, ...flags).exits(2);
  expect((await start("--port", new URL(server.url).port)).stderr).toContain("another program has that port");
  expect((await start("--config", world.module("export default { webhook: {} }"))).stderr).toContain(
    'unknown option "webhook"',
  );
});
