import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, readdirSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect } from "vitest";
import { withShortSocketPath } from "../../src/daemon/address.ts";
import { agentWith, test as base } from "../cli/fixtures.ts";
import { call, say, steps } from "../support/model-server.ts";
import { COMMAND, PROJECT, until } from "../support/world.ts";

const GATED = "touch began; until [ -e go ]; do sleep 0.05; done; echo once >> marks";

const test = base.extend({
  /** Hands a turn to the daemon. */
  start: ({ world, server }, use) =>
    use((name, ...flags) =>
      world
        .perdure("run", name, "-b", "-s", name, "-m", "compatible/mock", "--base-url", server.url, ...flags)
        .exits(0),
    ),
  daemon: ({ world }, use) => use(async () => (await world.perdure("daemon", "status", "--json").exits(0)).json),
});

const isAlive = (pid) =>
  /^\s*[^Z\s]/.test(spawnSync("ps", ["-o", "stat=", "-p", `${pid}`], { encoding: "utf8" }).stdout);

test("clients that race start one daemon, and each session keeps its own folder and environment", async ({
  world,
  server,
  start,
  daemon,
}) => {
  // Too long for a socket's path.
  world.env.PERDURE_HOME = join(world.home, "long".repeat(30));
  server.script = steps(call("bash", { command: 'echo "$WHO" > who' }), say("Done."));
  const names = ["a", "b", "c"];
  await Promise.all(
    names.map((name) => {
      world.write(`../${name}/README`, "");
      Object.assign(world.env, { PERDURE_API_KEY: `secret-of-${name}`, WHO: name });
      return start(name, "--cwd", world.path(`../${name}`), "--sandbox", "off", "--ask", "never");
    }),
  );
  await until(() => server.requests.length === 6);
  for (const { messages, headers } of server.requests) {
    expect(headers.authorization).toBe(`Bearer secret-of-${JSON.stringify(messages).match(/"([abc])(?:"|\\n)/)[1]}`);
  }
  expect(names.map((name) => world.read(`../${name}/who`))).toEqual(["a\n", "b\n", "c\n"]);
  expect(world.shell(`grep -rlas secret-of ${world.home} || true`)).toBe("");
  const { pid } = await daemon();
  const daemons = () =>
    world.shell(`grep -las "PERDURE_STORE=${world.home}" /proc/[0-9]*/environ || true`).match(/\d+/g);
  if (process.platform === "linux") await until(() => `${daemons()}` === `${pid}`);
  expect(statSync(join(world.env.PERDURE_HOME, "daemon")).mode & 0o777).toBe(0o700);
});

test("a session whose key died with its daemon waits and says so, while one with a stored key continues", async ({
  world,
  server,
  start,
  daemon,
}) => {
  server.script = steps(call("bash", { command: "echo once >> marks; sleep 60" }), say("Done."));
  world.env.PERDURE_API_KEY = "only-in-memory";
  await start("s");
  await world.written("marks");
  const { pid } = await daemon();
  process.kill(pid, "SIGKILL");
  // Until it is gone it has the lock, and the next would exit at once.
  await until(() => !isAlive(pid));
  delete world.env.PERDURE_API_KEY;
  const restart = () => world.perdure("daemon", "run");
  const first = restart();
  const status = await until(async () => (await world.perdure("status", "s", "--json")).json.error);
  expect(status.message).toMatch(/PERDURE_API_KEY.*perdure resume s/s);
  expect((await world.perdure("wait", "s").exits(2)).stderr).toContain("PERDURE_API_KEY");
  expect(server.requests).toHaveLength(1);

  await first.kill();
  const login = world.perdure("login", "compatible", "--no-check", "-");
  login.child.stdin.end("stored-key");
  await login.exits(0);
  restart();
  await until(() => server.requests.length === 2);
  expect(server.requests[1].headers.authorization).toBe("Bearer stored-key");
  expect((await world.perdure("wait", "s").exits(0)).stdout).toBe("Done.\n");
  expect(world.read("marks")).toBe("once\n");
});

test("a module that crashes its process costs no other session anything", async ({ world, server, start, daemon }) => {
  server.script = ({ tools, step }) =>
    step ? say("Done.") : tools.includes("act") ? call("act") : call("bash", { command: GATED });
  await start("steady");
  await until(() => world.exists("began"));
  const { pid } = await daemon();
  await start("broken", ...agentWith(world, 'recovery: "retry", run: () => { process.chdir("/"); process.exit(7); }'));
  expect((await world.perdure("wait", "broken")).code).toBeGreaterThan(0);
  world.write("go", "");
  await world.perdure("wait", "steady").exits(0);
  expect(world.read("marks")).toBe("once\n");
  expect((await daemon()).pid).toBe(pid);
});

test("a job outlasts its turn, cannot reach the daemon, and ends with it", async ({ world, server, start, daemon }) => {
  const look = `ls ${world.env.PERDURE_HOME}/daemon > seen 2>&1; while :; do date +%N > beat; sleep 0.05; done`;
  server.script = steps(call("bash", { command: look, background: true }), say("Started."));
  await start("s");
  await world.perdure("wait", "s").exits(0);
  const beat = await world.written("beat");
  await until(() => world.read("beat") !== beat);
  expect(world.read("seen")).not.toContain(".sock");
  const { pid, withJobs } = await daemon();
  expect(withJobs).toEqual(["s"]);
  await world.perdure("daemon", "stop").exits(0);
  await until(() => !isAlive(pid) && !world.shell("ps -eo args").includes(look.slice(0, -50)));
  expect((await daemon()).pid).toBeNull();
});

test("a schedule fires with no command running, and a question reaches the desktop", async ({ world, server }) => {
  writeFileSync(world.write("../bin/notify-send", ""), '#!/bin/sh\nprintf "%s\\n" "$@" > "$TOLD"\n');
  world.shell("chmod +x ../bin/notify-send; ln -s notify-send ../bin/osascript");
  Object.assign(world.env, { PATH: `${world.path("../bin")}:${world.env.PATH}`, TOLD: world.path("told") });
  server.script = steps(call("bash", { command: "touch made" }), say("Done."));
  const model = ["-m", "compatible/mock", "--base-url", server.url, "--ask", "always"];
  await world.perdure("schedule", "set", "s", "Go.", "--after", "500ms", ...model).exits(0);
  expect(await world.written("told")).toMatch(/Perdure: s\n.*bash/);
  expect((await world.perdure("approve", "s").exits(0)).stdout).toBe("Done.\n");
  expect(world.exists("made")).toBe(true);
});

test("a newer client has the daemon hand over, after the call under way and with its keys", async ({
  world,
  server,
  start,
  daemon,
}) => {
  server.script = steps(call("bash", { command: GATED }), say("Done."));
  world.env.PERDURE_API_KEY = "only-in-memory";
  await start("s");
  await until(() => world.exists("began"));
  const old = await daemon();
  delete world.env.PERDURE_API_KEY;

  const copy = world.path("../newer");
  mkdirSync(copy);
  cpSync(join(PROJECT, "dist"), join(copy, "dist"), { recursive: true });
  cpSync(join(PROJECT, "package.json"), join(copy, "package.json"));
  symlinkSync(join(PROJECT, "node_modules"), join(copy, "node_modules"));
  world.shell(
    `grep -rl 'version: "${old.version}"' ${copy}/dist | xargs sed -i.old 's/version: "${old.version}"/version: "99.0.0"/'`,
  );
  const waiting = world.start(process.execPath, join(copy, "dist/cli/perdure.cjs"), "wait", "s");
  await until(async () => (await daemon()).version === "99.0.0");
  expect(isAlive(old.pid)).toBe(true);
  world.write("go", "");
  expect((await waiting.exits(0)).stdout).toBe("Done.\n");
  expect(server.requests[1].headers.authorization).toBe("Bearer only-in-memory");
  expect(world.read("marks")).toBe("once\n");
  await until(() => !isAlive(old.pid));
});

test("a daemon that ends before it gives its status is not an error", async ({ daemon }) => {
  const { log } = await daemon();
  mkdirSync(join(log, ".."), { recursive: true });
  const ending = createServer((socket) => {
    ending.close();
    socket.destroy();
  });
  await withShortSocketPath(log.replace(/log$/, "sock"), (path) => once(ending.listen(path), "listening"));
  expect([(await daemon()).pid, ending.listening]).toEqual([null, false]);
});

test("install writes a service that starts the daemon, and holds no key", async ({ world }) => {
  for (const name of ["systemctl", "launchctl"]) world.write(`../bin/${name}`, '#!/bin/sh\necho "$@" >> asked\n');
  world.shell("chmod +x ../bin/*");
  Object.assign(world.env, { PATH: `${world.path("../bin")}:${world.env.PATH}`, OPENAI_API_KEY: "a-secret" });
  const { file } = (await world.perdure("daemon", "install", "--json").exits(0)).json;
  expect(world.read(file)).toMatch(/main\.js.*daemon.*run/);
  expect(world.read(file)).not.toContain("a-secret");
  expect(world.read("asked")).toContain(readdirSync(join(file, ".."))[0]);
});

test("a session whose module has a model of its own can be answered", async ({ world }) => {
  const module = world.module(`
    import { agent, tool } from "perdure";
    import { scriptedModel } from "perdure/testing";
    const pay = tool({ name: "pay", description: "Pays.", approval: true, run: () => "paid" });
    const model = scriptedModel(({ step }) => (step ? { text: "Paid." } : { calls: [{ name: "pay", input: {} }] }));
    export default agent({ name: "own", model, tools: [pay] });`);
  await world.perdure("run", "Pay", "-b", "-s", "own", "--agent", module).exits(0);
  await world.perdure("wait", "own").exits(3);
  expect((await world.perdure("approve", "own").exits(0)).stdout).toBe("Paid.\n");
});

test("deleting a session ends its job, forgets it, and leaves the user's repository whole", async ({
  world,
  server,
  start,
  daemon,
}) => {
  world.shell("git init -q; touch a; git add a");
  const command = "while :; do touch beat; sleep 0.1; done";
  server.script = steps(call("bash", { command, background: true }), say("Started."));
  await start("one");
  await until(async () => {
    const { running, withJobs } = await daemon();
    return withJobs.length && !running.length;
  });
  await world.perdure("delete", "one").exits(0);
  await until(() => world.shell("rm -f beat; sleep 0.5; ls") === "a\n");
  expect(world.shell("git ls-files")).toBe("a\n");
  expect(world.shell(`grep -rla 'daemon/[0-9a-f]' "$PERDURE_HOME"/*.db*; ls "$PERDURE_HOME/sandboxes"`)).toBe("");
});

test("undo through the daemon takes paths from where it is typed, and says what it did", async ({
  world,
  server,
  start,
}) => {
  const write = (path) => call("write", { path, content: "new" });
  server.script = steps(write("sub/kept"), write("sub/gone"), say("Done."));
  await start("one");
  await world.perdure("wait", "one").exits(0);
  const undo = `cd sub && exec "${process.execPath}" "${COMMAND}" undo one --keep kept --ask always`;
  expect((await world.start("sh", "-c", undo).exits(0)).stdout).toMatch(/removed +sub\/gone/);
  expect(world.shell("ls sub")).toBe("kept\n");
});

test("a workflow that was run in the foreground takes its next input in the background", async ({ world }) => {
  const module = world.module(`
    import { workflow } from "perdure";
    export default workflow({ name: "double", run: (input) => 2 * input });`);
  await world.perdure("run", "1", "--session", "s", "--agent", module).exits(0);
  await world.perdure("run", "21", "--session", "s", "--background").exits(0);
  expect((await world.perdure("wait", "s").exits(0)).stdout).toBe("42\n");
});

test("a renamed session keeps its background jobs", async ({ world, server, start, daemon }) => {
  server.script = steps(call("bash", { command: GATED, background: true }), say("Started."));
  await start("old");
  await world.perdure("wait", "old").exits(0);
  await world.perdure("rename", "old", "new").exits(0);
  expect((await daemon()).withJobs).toEqual(["new"]);
});
