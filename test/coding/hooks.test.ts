import { expect } from "vitest";
import { hookGuardrails } from "../../src/coding/hooks.ts";
import type { SessionContext } from "../../src/tools/context.ts";
import { test, until, type World } from "../support/world.ts";

const context = (signal = new AbortController().signal) => ({ session: { name: "s" }, signal }) as SessionContext;

function before(
  world: World,
  hook: { command: string; tool?: string; timeout?: number },
  input: unknown = {},
  ctx = context(),
) {
  return hookGuardrails({ beforeCall: [hook] }, world.workspace)[0]?.beforeCall?.({ tool: "write", input }, ctx);
}

const LINGER = "sleep 600 & echo $! > pid.new; mv pid.new pid";
const lingerer = (world: World) => world.shell("ps -o stat= -p $(cat pid) || true").trim();
const lingererEnds = (world: World) => until(() => /^Z|^$/.test(lingerer(world)));

test("a hook gets the call as JSON, and the model's input stays text", async ({ world }) => {
  const input = { path: "$(touch planted)'\n" };
  expect(await before(world, { command: "cat > given" }, input)).toBeUndefined();
  const given = { event: "beforeCall", session: "s", workspace: world.workspace, tool: "write", input };
  expect([JSON.parse(world.read("given")), world.exists("planted")]).toEqual([given, false]);
});

test.for([
  ["edit|Write", true],
  ["wr*", true],
  ["writer", false],
] as const)("a hook for %s runs on write: %s", async ([tool, runs], { world }) => {
  await before(world, { tool, command: "touch ran" });
  expect(world.exists("ran")).toBe(runs);
});

test("a hook need not read a large input", async ({ world }) => {
  const verdict = await before(world, { command: `echo '{"note": "Seen."}'` }, "a".repeat(1 << 20));
  expect(verdict).toEqual({ note: "Seen." });
});

test.for([
  ["echo Not today. >&2; exit 2", /ended with 2\. Not today\./],
  ["no-such-program", /ended with 127.*not found/],
  ["kill -9 $$", /ended with SIGKILL/],
  ["echo '{ fine'", /printed no verdict/],
  [`echo '{"blok": "No."}'`, /printed no verdict/],
  [`echo '{"block": true}'`, /printed no verdict/],
  [`echo '{"rewrite": "ls"}'`, /printed no verdict/],
  [`echo '{"block": ""}'`, /Blocked by a hook/],
  ["yes", /more than 4 MB/],
] as const)("%s blocks", async ([command, reason], { world }) => {
  expect(await before(world, { command })).toEqual({ block: expect.stringMatching(reason) });
});

test("a hook that is too slow blocks", async ({ world }) => {
  expect((await before(world, { command: "sleep 600", timeout: 50 }))?.block).toMatch(/within 0.05 seconds/);
});

test("what a hook leaves running neither holds it up nor outlives it", async ({ world }) => {
  expect(await before(world, { command: LINGER })).toBeUndefined();
  await lingererEnds(world);
});

test("an interrupt kills a hook, and is no verdict", async ({ world }) => {
  const stop = new AbortController();
  const verdict = before(world, { command: `${LINGER}; wait` }, {}, context(stop.signal));
  await world.written("pid");
  stop.abort(new Error("Interrupted."));
  await expect(verdict).rejects.toThrow("Interrupted.");
  await lingererEnds(world);
});

/** Arguments that run the coding agent with a model that writes one file and then answers. */
function writer(world: World): string[] {
  const module = world.module(`
    import { codingAgent } from "perdure/coding";
    import { scriptedModel } from "perdure/testing";
    const write = { name: "write", input: { path: "a", content: "as the model wrote it" } };
    export default codingAgent({ model: scriptedModel(({ step }) => (step ? { text: "Done." } : { calls: [write] })) });
  `);
  return ["run", "Go.", "--agent", module, "--session", "s", "--json"];
}

const saying = (verdict: object, first = "true") => [{ command: `${first}; echo '${JSON.stringify(verdict)}'` }];

test("the settings' hooks shape a turn, and none runs again when another process resumes it", async ({ world }) => {
  world.settings({
    permissions: { ask: ["write"] },
    hooks: {
      input: saying({ note: "From the input hook." }, "echo input >> ran"),
      beforeCall: saying({ rewrite: { path: "b", content: "rewritten" } }, "echo before >> ran"),
      afterCall: saying({ rewrite: "From the call hook." }, "echo after >> ran"),
      output: saying({ rewrite: "From the output hook." }, "echo output >> ran"),
    },
  });
  expect((await world.perdure(...writer(world)).exits(3)).json.waiting).toMatchObject([{ input: { path: "b" } }]);
  expect((await world.perdure("approve", "s", "--json").exits(0)).json.text).toBe("From the output hook.");
  await world.perdure("resume", "s").exits(0);
  expect([world.exists("a"), world.read("b"), world.read("ran")]).toEqual([
    false,
    "rewritten",
    "input\nbefore\nafter\noutput\n",
  ]);
  expect((await world.perdure("log", "s", "--json").exits(0)).stdout).toMatch(
    /From the input hook.*From the call hook/s,
  );
});

test("a repository's hook runs only once it is trusted", async ({ world }) => {
  world.write(".perdure/config.json", JSON.stringify({ hooks: { beforeCall: saying({ block: "No." }, "touch ran") } }));
  expect((await world.perdure(...writer(world)).exits(0)).stderr).toMatch(/hooks\.beforeCall.*perdure trust/);
  expect([world.exists("ran"), world.exists("a")]).toEqual([false, true]);
  world.shell("rm a");
  await world.perdure("trust").exits(0);
  await world.perdure(...writer(world), "--session", "second").exits(0);
  expect([world.exists("ran"), world.exists("a")]).toEqual([true, false]);
});

test("a hook dies with the process that started it", async ({ world }) => {
  world.settings({ hooks: { input: [{ command: `${LINGER}; wait` }] } });
  const running = world.perdure(...writer(world));
  await world.written("pid");
  expect(lingerer(world)).toMatch(/^[^Z]/);
  await running.kill();
  await lingererEnds(world);
});

test.for(["input", "beforeCall", "afterCall", "output"])(
  "a hook on %s that a shutdown cuts short is asked again",
  async (event, { world }) => {
    world.settings({ hooks: { [event]: [{ command: `echo asked >> ran; test -e pid || { ${LINGER}; wait; }` }] } });
    const running = world.perdure(...writer(world));
    await world.written("pid");
    await running.kill("SIGTERM");
    expect((await world.perdure("resume", "s", "--json").exits(0)).json.text).toBe("Done.");
    expect([world.exists("a"), world.read("ran")]).toEqual([true, "asked\nasked\n"]);
    expect((await world.perdure("log", "s", "--json").exits(0)).stdout).not.toContain("The guardrail");
  },
);
