import { afterEach, describe, expect, test } from "vitest";
import { z } from "zod";
import { agent, open, tool, workflow } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import type { AgentOptions } from "../../src/tools/agent.ts";
import type { Tool } from "../../src/tools/tool.ts";

const closers: (() => Promise<unknown>)[] = [];
afterEach(() => Promise.all(closers.splice(0).map((close) => close())));

/** Tools that record what they were given, and agents whose models call them one a step, as "tool text". */
function bench() {
  const ran: string[] = [];
  const define = (name: string, settings: Partial<Tool> = {}): Tool => ({
    ...tool({
      name,
      description: "",
      input: z.object({ text: z.string() }),
      run: ({ text }) => ran.push(`${name} ${text}`),
    }),
    ...settings,
  });
  const calling = (calls: string[], options: Partial<AgentOptions>) => {
    const model = scriptedModel(({ step }) => {
      const [name, ...words] = calls[step]?.split(" ") ?? [];
      return name ? { calls: [{ name, input: { text: words.join(" ") } }] } : { text: "Done." };
    });
    return agent({ name: "test", model, ...options });
  };
  const start = async (calls: string[], options: Partial<AgentOptions>) => {
    const runtime = await open({ store: ":memory:" });
    closers.push(() => runtime.close());
    const session = runtime.session(calling(calls, options), "s");
    const log = async () => {
      const events = [];
      for await (const event of await session.events()) events.push(event);
      return JSON.stringify(events);
    };
    const approve = async (scope?: "session") => {
      await session.approve(undefined, { scope });
      return session.resume();
    };
    return { result: await session.run("Go."), session, approve, log };
  };
  return { ran, define, calling, start };
}

const shell: Partial<Tool> = { subjects: (input) => [{ kind: "command", text: (input as { text: string }).text }] };

test("a denied call does not run, and the model is told which rule", async () => {
  const { ran, define, start } = bench();
  const permissions = { deny: ["mail(*@example.org)", "wipe*"] };
  const calls = ["mail a@EXAMPLE.org", "wipe_all now", "mail a@example.com"];
  const { result, log } = await start(calls, { tools: [define("mail"), define("wipe_all")], permissions });
  expect([result.status, ran]).toEqual(["completed", ["mail a@example.com"]]);
  expect(await log()).toContain("The rule mail(*@example.org) denies");
});

test("with no rule for it, a tool's subjects are never worked out", async () => {
  const { ran, define, start } = bench();
  const subjects = () => expect.unreachable();
  await start(["bash ls"], { tools: [define("bash", { subjects })], permissions: { deny: ["other(x)"] } });
  expect(ran).toEqual(["bash ls"]);
});

test.each(["subjects", "permit", "approval"])("a call does not run if its %s throws", async (setting) => {
  const { ran, define, start } = bench();
  const broken = define("bash", { [setting]: () => JSON.parse("{") });
  const { result } = await start(["bash ls"], { tools: [broken], permissions: { deny: ["bash(rm *)"] } });
  expect([result.status, ran]).toEqual(["completed", []]);
});

describe("approval", () => {
  test("for once covers one call, and for the session covers its like and no more", async () => {
    const { ran, define, start } = bench();
    const calls = ["bash npm test", "bash npm test a", "bash npm test b", "bash npm test; npm publish"];
    const { result, approve } = await start(calls, { tools: [define("bash", { ...shell, approval: true })] });
    expect(result.waiting).toMatchObject([{ kind: "approval", rules: ["bash(npm test *)"] }]);
    expect((await approve()).waiting).toMatchObject([{ input: { text: "npm test a" } }]);
    expect((await approve("session")).waiting).toMatchObject([{ input: { text: "npm test; npm publish" } }]);
    expect(ran).toEqual(calls.slice(0, 3));
  });

  test("is not needed where a rule allows the call", async () => {
    const { ran, define, start } = bench();
    const options = { tools: [define("mail", { approval: true })], permissions: { allow: ["mail(*@example.com)"] } };
    const { result } = await start(["mail a@example.com", "mail a@example.org"], options);
    expect([result.status, ran]).toEqual(["waiting", ["mail a@example.com"]]);
  });

  test("of an irreversible tool is needed every time", async () => {
    const { ran, define, start } = bench();
    const options = { tools: [define("pay", { irreversible: true })], permissions: { allow: ["*"] } };
    const { result, approve } = await start(["pay 1", "pay 1"], options);
    expect(result.waiting[0]?.rules).toBeUndefined();
    expect([(await approve()).status, ran]).toEqual(["waiting", ["pay 1"]]);
  });

  test("in a tool's own kind of rule can be allowed, granted or denied", async () => {
    const { ran, define, start } = bench();
    const permit = (input: unknown) => ({
      verdict: "ask" as const,
      reason: "Outside.",
      rules: [`outside(${(input as { text: string }).text})`],
    });
    const permissions = { allow: ["bash", "outside(ls *)"], deny: ["outside(rm *)"] };
    const calls = ["bash ls a", "bash rm a", "bash ls a; id", "bash ls a; id"];
    const { approve } = await start(calls, { tools: [define("bash", { permit })], permissions });
    expect(ran).toEqual(["bash ls a"]);
    expect([(await approve("session")).status, ran.slice(1)]).toEqual(["completed", calls.slice(2)]);
  });
});

test.each([
  ["never", "completed", ["look a", "change a"]],
  ["needed", "waiting", ["look a", "change a"]],
  ["changes", "waiting", ["look a"]],
  ["always", "waiting", []],
] as const)("with asking set to %s, the turn is %s after %j", async (when, status, expected) => {
  const { ran, define, start } = bench();
  const tools = [define("look", { readOnly: true }), define("change"), define("pay", { approval: true })];
  const { result } = await start(["look a", "change a", "pay a"], { tools, permissions: { when } });
  expect([result.status, ran]).toEqual([status, expected]);
});

test("an extension can mask a tool or refuse a call", async () => {
  const { ran, define, start } = bench();
  const { log } = await start(["one a", "two b", "two c"], {
    tools: [define("one"), define("two")],
    extensions: [
      { mask: ({ name }) => (name === "one" ? "Not now." : undefined) },
      {
        permit: ({ input }) =>
          JSON.stringify(input).includes("b") ? { verdict: "deny", reason: "Not b." } : undefined,
      },
    ],
  });
  expect(ran).toEqual(["two c"]);
  expect(await log()).toMatch(/Not now\..*Not b\./);
});

test.each([
  ["true", true, []],
  ["a promise", Promise.resolve("Not now."), []],
  ["false", false, ["one a"]],
  ["null", null, ["one a"]],
])("a mask in plain JavaScript that gives %s is taken at its word", async (_, answer, expected) => {
  const { ran, define, start } = bench();
  await start(["one a"], { tools: [define("one")], extensions: [{ mask: () => answer as never }] });
  expect(ran).toEqual(expected);
});

describe("taint", () => {
  const toolsOf = ({ define }: ReturnType<typeof bench>) => [
    define("inbox", { traits: { private: true } }),
    define("fetch", { traits: { untrusted: true } }),
    define("post", { traits: { sends: true }, approval: true }),
  ];

  test("of both kinds has each send asked about, whatever was granted", async () => {
    const setup = bench();
    const calls = ["post 1", "inbox a", "post 2", "fetch a", "post 3", "post 4"];
    const { approve } = await setup.start(calls, { tools: toolsOf(setup) });
    const [waiting] = (await approve("session")).waiting;
    expect(setup.ran).toEqual(calls.slice(0, 4));
    expect(waiting?.reason).toMatch(/private data \(from .*inbox.*untrusted content \(from .*fetch/);
    expect(waiting?.rules).toBeUndefined();
    expect((await approve()).waiting).toMatchObject([{ input: { text: "4" } }]);
  });

  test.each([
    ["from a child to its parent", ["inbox a", "delegate a", "post a"], ["fetch a"]],
    ["from a parent to its child", ["inbox a", "fetch a", "delegate a"], ["post a"]],
  ])("passes %s", async (_, calls, childCalls) => {
    const setup = bench();
    const child = setup.calling(childCalls, { name: "child", tools: toolsOf(setup) });
    const delegate = workflow({ name: "delegate", run: (_, ctx) => ctx.spawn(child, "Go.") });
    const { result } = await setup.start(calls, {
      tools: [...toolsOf(setup), delegate],
      permissions: { allow: ["post"] },
    });
    expect([result.status, setup.ran]).toEqual(["waiting", ["inbox a", "fetch a"]]);
  });
});

test("a child can tighten its parent's rules, and cannot loosen them", async () => {
  const { ran, define, calling, start } = bench();
  const child = calling(["bash rm a", "bash mv a", "bash ls", "pay 1"], {
    name: "child",
    tools: [define("bash", shell), define("pay", { approval: true })],
    permissions: { allow: ["*"], deny: ["bash(mv *)"] },
  });
  const delegate = workflow({ name: "delegate", run: (_, ctx) => ctx.spawn(child, "Go.") });
  const { result } = await start(["delegate a"], { tools: [delegate], permissions: { deny: ["bash(rm *)"] } });
  expect([result.status, ran]).toEqual(["waiting", ["bash ls"]]);
});

test("rules judge a call as a guardrail rewrote it", async () => {
  const { ran, define, start } = bench();
  const guardrails = [{ beforeCall: () => ({ rewrite: { text: "rm a" } }) }];
  await start(["bash ls"], { tools: [define("bash", shell)], guardrails, permissions: { deny: ["bash(rm *)"] } });
  expect(ran).toEqual([]);
});

test("an agent with a rule that is not one is refused", () => {
  expect(() => agent({ name: "a", permissions: { deny: ["bash(rm *"] } })).toThrow(/is not a rule/);
});
