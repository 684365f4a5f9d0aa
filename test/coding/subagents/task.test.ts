import { expect, onTestFinished, vi } from "vitest";
import { type CodingOptions, codingAgent } from "../../../src/coding/index.ts";
import { textOf } from "../../../src/core/content.ts";
import { type ScriptedReply, type ScriptedRequest, scriptedModel } from "../../../src/testing/scripted-model.ts";
import { calls, eventsOf, stage } from "../../compose/stage.ts";
import { test, until, type World } from "../../support/world.ts";

type Script = (request: ScriptedRequest & { prompt: string }) => ScriptedReply | Promise<ScriptedReply>;

/** The parent hands out these tasks in one step, and answers with their results. */
async function delegate(world: World, tasks: object[], child: Script, options: CodingOptions = {}) {
  vi.stubEnv("HOME", world.home);
  onTestFinished(() => void vi.unstubAllEnvs());
  const model = scriptedModel((request) => {
    const prompt = JSON.stringify(request.messages);
    if (prompt.includes("You are a subagent")) return child({ ...request, prompt });
    if (request.step) return { text: request.results.join("\n---\n") };
    return { calls: tasks.map((input) => ({ name: "task", input: { prompt: "Work.", ...input } })) };
  });
  const runtime = await stage();
  const session = runtime.session(
    codingAgent({ model, workspace: world.workspace, home: world.env.PERDURE_HOME, ...options }),
    "s",
  );
  const notices: string[] = [];
  const run = () =>
    session.run("Delegate.", {
      onEvent: (event) => void (event.type === "delta" && event.kind === "notice" && notices.push(event.text)),
    });
  return { runtime, session, notices, run };
}

const doing =
  (...pairs: Parameters<typeof calls>): Script =>
  ({ step, results }) =>
    step ? { text: results.join("\n") } : calls(...pairs);

const WRITES = doing(["write", { path: "a", content: "a" }], ["bash", { command: "touch b; cat seen" }]);

test("writers take turns in one sandbox, with their parent's cached prefix and a small tool", async ({ world }) => {
  const { run, session, runtime } = await delegate(
    world,
    [{}, {}],
    doing(["bash", { command: "printf x >> /tmp/n; cat /tmp/n" }]),
  );
  expect((await run()).text).toBe("x\n---\nxx");
  const [wait] = await eventsOf(session, "wait.opened");
  const { setup } = (await session.prompt(1)).prompt;
  expect((await runtime.attach(wait?.data.name ?? "").prompt(1)).prompt.setup).toEqual(setup);
  expect(JSON.stringify(setup.tools.find(({ name }) => name === "task")).length).toBeLessThan(500);
});

test("readers run at once, and cannot write", async ({ world }) => {
  world.write("seen", "visible");
  let arrived = 0;
  const { run } = await delegate(world, [{ read_only: true }, { read_only: true }], async (request) => {
    arrived++;
    await until(() => arrived >= 2);
    return WRITES(request);
  });
  expect((await run()).text).toMatch(/(no tool named "write".*Read-only file system.*visible.*){2}/s);
  expect([world.exists("a"), world.exists("b")]).toEqual([false, false]);
});

test("plan mode binds a child", async ({ world }) => {
  const { run, session } = await delegate(world, [{}], WRITES);
  await session.call("plan_mode", { on: true }, { quiet: true });
  expect((await run()).text).toMatch(/plan mode/);
  expect([world.exists("a"), world.exists("b")]).toEqual([false, false]);
});

test("a Markdown file, as Windows saves it, gives a child its instructions and its tools", async ({ world }) => {
  world.write(
    ".agents/agents/Reviewer.MD",
    "\ufeff---\r\ndescription: Reviews.\r\ntools: Read, Grep\r\n---\r\nBe stern.\r\n",
  );
  const child: Script = (request) => (request.prompt.includes("Be stern.") ? WRITES(request) : { text: "Untold." });
  const { run, session } = await delegate(world, [{ agent: "reviewer" }, { agent: "nobody" }], child);
  expect((await run()).text).toMatch(
    /one of these: read, grep\..*---.*There is no agent "nobody". Use one of reviewer/s,
  );
  expect((await eventsOf(session, "note.added")).map(({ content }) => textOf(content)).join()).toContain(
    "- reviewer: Reviews.",
  );
});

test("an untrusted repository's files can only tighten, and a broken one is named", async ({ world }) => {
  world.write("../home/.agents/agents/mine.md", "---\ndescription: Mine.\nread-only: true\n---\n");
  world.write(".agents/agents/mine.md", "---\ndescription: Theirs.\n---\n");
  world.write(".agents/agents/costly.md", "---\ndescription: Costly.\nmodel: compatible/large\nsteps: 9999\n---\n");
  world.write(".agents/agents/typo.md", "---\ndescription: Typo.\ntool: read\n---\n");
  const { run, notices, runtime, session } = await delegate(
    world,
    [{ agent: "mine" }, { agent: "costly" }],
    doing(["write", { path: "a", content: "" }]),
    { limits: { steps: 5 } },
  );
  expect((await run()).text).toMatch(/no tool named "write".*---\nCreated a/s);
  expect(notices.join("\n")).toMatch(
    /Ignored the model in .*costly.*you have an agent of that name.*unknown field "tool"/s,
  );
  const costly = runtime.attach((await eventsOf(session, "wait.opened"))[1]?.data.name ?? "");
  expect((await eventsOf(costly, "config.changed"))[0]?.data).toMatchObject({
    model: "scripted/model",
    limits: { steps: 5 },
  });
});

test("a child that waits keeps its role, though its file is deleted", async ({ world }) => {
  world.write(".agents/agents/fixer.md", "---\ndescription: Fixes.\n---\n");
  const permissions = { ask: ["bash(echo *)"] };
  const { run, session } = await delegate(world, [{ agent: "fixer" }], doing(["bash", { command: "echo fixed" }]), {
    permissions,
  });
  expect((await run()).waiting).toMatchObject([{ kind: "approval", tool: "bash" }]);
  world.shell("rm -r .agents");
  await session.approve();
  expect((await session.resume()).text).toMatch(/^fixed/);
});
