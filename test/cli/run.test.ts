import { expect } from "vitest";
import { call, inOrder, say, steps } from "../support/model-server.ts";
import { cited, refused } from "../support/replies.ts";
import { COMMAND, until } from "../support/world.ts";
import { agentWith, never, paste, test } from "./fixtures.ts";

test("the answer alone goes to standard output, and progress with its cost to standard error", async ({
  server,
  run,
}) => {
  server.script = steps(call("bash", { command: "printf 'a\\033[2Jb\\n'" }), say("It works."));
  const { stdout, stderr } = await run().exits(0);
  expect(stdout).toBe("It works.\n");
  expect(stderr).toContain("a\\x1b[2Jb");
  expect(stderr).not.toContain("\x1b");
  expect(stderr).toMatch(/tokens in \(\d+% cached\), \d+ out, cost unknown/);
});

test("with --json, a module that logs and leaves a timer spoils no line and holds no process", async ({
  world,
  server,
  run,
}) => {
  const agent = agentWith(world, 'run() { console.log("stray"); setInterval(() => {}, 1000); }');
  server.script = steps(call("act"), say("long ".repeat(100_000)));
  const { stdout, stderr } = await run("Go.", "--json", ...agent).exits(0);
  const lines = stdout
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(lines.at(-1)).toMatchObject({ type: "result", session: "s", status: "completed" });
  expect(lines.at(-1).text).toContain("long ".repeat(99_999));
  expect(stderr).toContain("stray");
});

test("a session remembers its flags, and --continue finds it by its directory", async ({ world, server, run }) => {
  world.write("inner/mark", "here");
  server.script = steps(say("First."), call("read", { path: "mark" }));
  await run("One.", "--cwd", "inner", "--effort", "low").exits(0);
  await world.perdure("run", "Two.", "--continue").exits(2);
  const piped = world.perdure("run", "-", "--continue", "--cwd", "inner");
  piped.child.stdin.end("\uFEFFFrom a pipe.");
  await piped.exits(0);
  expect(server.requests[2]?.results[0]).toContain("here");
  expect(server.requests[2]?.body.reasoning_effort).toBe("low");
  expect(server.requests[2]?.prompt).toContain('"From a pipe.');
});

test.for(["utf16le", "latin1"] as const)(
  "a prompt piped in as %s is refused, not garbled",
  async (encoding, { server, run }) => {
    const running = run("-");
    running.child.stdin.end(Buffer.from(encoding === "latin1" ? "Café" : "Cafe", encoding));
    expect([(await running.exits(2)).stderr, server.requests]).toEqual([expect.stringContaining("not UTF-8"), []]);
  },
);

test("a limit exits 4, with a command that goes on in the same store", async ({ world, server, run }) => {
  server.script = steps(call("glob", { pattern: "*" }), say("Finished."));
  const { stderr } = await run("Go.", "--max-steps", "1", "--store", "../it's here.db").exits(4);
  expect((await paste(world, stderr, "run").exits(0)).stdout).toBe("Finished.\n");
});

test("a cost limit on an unknown price stops the turn, and can be lifted", async ({ world, server, run }) => {
  server.script = steps(call("glob", { pattern: "*" }), call("glob", { pattern: "*.md" }), say("Finished."));
  const { stderr } = await run("Go.", "--max-cost", "$1.50").exits(4);
  expect((await paste(world, stderr, "--max-cost none").exits(0)).stdout).toBe("Finished.\n");
});

test("SIGTERM suspends the turn, a second owner is refused, and SIGINT interrupts", async ({ world, server, run }) => {
  server.script = never;
  const first = run();
  await until(() => server.requests.length === 1);
  expect((await run("Me too.", "--json").exits(5)).json.error.code).toBe("session-busy");
  await world.perdure("delete", "s").exits(5);
  first.kill("SIGTERM");
  expect((await first.exits(143)).stderr).toContain("perdure resume s");
  const second = world.perdure("resume", "s", "--json");
  await until(() => server.requests.length === 2);
  second.kill("SIGINT");
  expect((await second.exits(130)).json.status).toBe("interrupted");
});

test("an interrupted workflow is not offered a message, which would start it anew", async ({ world }) => {
  const module = world.module(`
    import { workflow } from "perdure";
    const stop = ({ signal }) => new Promise((_, reject) => {
      signal.addEventListener("abort", reject);
      process.kill(process.pid, "SIGINT");
    });
    export default workflow({ name: "job", run: (_, ctx) => ctx.step("wait", stop, { recovery: "retry" }) });`);
  const { stderr } = await world.perdure("run", "{}", "--agent", module).exits(130);
  expect(stderr).toContain("interrupted");
  expect(stderr).not.toContain("Go on.");
});

test("a reader that leaves does not stop the run", async ({ world, run }) => {
  const running = run("Go.", "--json");
  running.child.stdout.destroy();
  running.child.stderr.destroy();
  await running.exits(0);
  const full = world.start("sh", "-c", `node "${COMMAND}" export s > /dev/full`);
  if (process.platform === "linux") expect((await full.exits(1)).stderr).toContain("ENOSPC");
});

test("an image goes with the prompt, and a schema shapes the answer", async ({ world, server, run }) => {
  const gif = Buffer.from("R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=", "base64");
  const schema = '\uFEFF{ "type": "object",\r\n"required": ["dots"] }';
  server.script = inOrder(say('{ "dots": 1 }'));
  const flags = ["--image", world.write("dot.gif", gif), "--output-schema", world.write("schema.json", schema)];
  expect((await run("Count.", ...flags).exits(0)).stdout).toBe('{"dots":1}\n');
  expect(server.requests[0]?.raw).toContain(gif.toString("base64"));
});

test("a key in the base URL is never stored, and the URL is not kept for another provider", async ({
  world,
  server,
  run,
}) => {
  await run("Go.", "--base-url", `${server.url}?api_key=hush-hush&version=2`);
  const { stdout } = await world.perdure("export", "s").exits(0);
  expect(stdout).toContain("version=2");
  expect(stdout).not.toContain("hush-hush");
  Object.assign(world.env, { OPENAI_API_KEY: "key", OPENAI_BASE_URL: server.url });
  await world.perdure("run", "Again.", "--session", "s", "--model", "openai/mock").exits(0);
  expect(server.requests.at(-1)?.wire).toBe("responses");
});

test("with no model named, it picks the one that has a key, and says so", async ({ world, server }) => {
  Object.assign(world.env, { OPENAI_API_KEY: "key", OPENAI_BASE_URL: server.url });
  expect((await world.perdure("run", "Go.").exits(0)).stderr).toMatch(/Using openai\/.+, since OPENAI_API_KEY is set/);
});

test("the settings' rules bind a user's own agent", async ({ world, server, run }) => {
  world.settings({ permissions: { deny: ["act"] } });
  server.script = steps(call("act"));
  await run("Go.", ...agentWith(world, 'run: () => mark("ran")')).exits(0);
  expect(server.requests).toHaveLength(2);
  expect(world.exists("effects")).toBe(false);
});

test("bad input names its cause, exits 2 and records nothing", async ({ world, server, run }) => {
  const cases: [string[], RegExp][] = [
    [["--max-cost", "free"], /--max-cost.*dollars/],
    [["--cwd", "nowhere"], /no such directory/],
    [["--session", "a/b"], /a\/b/],
    [["--image", world.write("fake.png", "text")], /fake\.png is not a PNG/],
    [
      ["--agent", world.module('\nthrow new Error("No database");', "a.mjs")],
      /a\.mjs failed to load at line 2: No database/,
    ],
    [["--agent", world.module("export const one = 1;", "b.mjs")], /export default/],
  ];
  for (const [flags, cause] of cases) expect((await run("Go.", ...flags).exits(2)).stderr).toMatch(cause);
  expect((await world.perdure("stauts").exits(2)).stderr).toContain("Did you mean status?");
  expect((await world.perdure("sessions", "--json").exits(0)).json).toEqual([]);
  expect(server.requests).toEqual([]);
});

test("sources follow the answer, and a refusal is explained", async ({ server, run }) => {
  server.script = inOrder(refused, cited);
  expect((await run().exits(1)).stderr).toContain("refused to answer. Not that.");
  expect((await run().exits(0)).stdout).toBe("At noon.\n\nSources:\n- Tides: https://example.com/tides\n");
});
