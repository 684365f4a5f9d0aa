import { expect, onTestFinished, vi } from "vitest";
import { ChangeRecorder } from "../../../src/coding/history/recorder.ts";
import { codingAgent, undo } from "../../../src/coding/index.ts";
import { agent, open, subagent, tool } from "../../../src/index.ts";
import { scriptedModel, virtualClock } from "../../../src/testing/index.ts";
import { test, until, type World } from "../../support/world.ts";
import { bash, type Call, call } from "../project.ts";

type Script = (step: number, prompt: string) => Call | undefined | Promise<Call | undefined>;

/** A session whose first message is "Lead". Its subagents follow `child`. */
async function team(world: World, lead: Script, child: Script) {
  const home = world.env.PERDURE_HOME as string;
  const model = scriptedModel(async (request) => {
    const prompt = JSON.stringify(request);
    const next = await (prompt.includes('"Lead"') ? lead : child)(request.step, prompt);
    return next ? { calls: [next] } : { text: "Done." };
  });
  const coder = codingAgent({ model, workspace: world.workspace, home });
  const runtime = await open({ store: ":memory:", agents: [coder] });
  onTestFinished(() => runtime.close());
  const session = runtime.session(coder, "s");
  return { session, undo: async () => (await undo(session, { home })).output };
}

test("what a background subagent's command writes after its parent's next step is undone", async ({ world }) => {
  const lead: Script = async (step) => {
    if (step === 0) return call("task", { prompt: "Write", background: true });
    if (step === 1) return until(() => world.exists("began")).then(() => call("read", { path: "began" }));
    world.write("began", "go");
    return undefined;
  };
  const work = bash("touch began; until [ -s began ]; do sleep 0.01; done; echo late > late");
  const { session, undo } = await team(world, lead, (step) => [work][step]);
  await session.run("Lead");
  expect(world.read("late")).toBe("late\n");
  await undo();
  expect(world.exists("late")).toBe(false);
});

test.for([
  ["before", "write"],
  ["after", "write"],
  ["after", "merge"],
])("a change that lands just %s another call's command ends is undone: %s", async ([when, kind], { world }) => {
  world.write("shared", "old\n");
  const edit = call("edit", { path: "shared", old_string: "first", new_string: "second" });
  const write = call("write", { path: "made", content: "new" });
  const calls =
    kind === "write" ? [call("read", { path: "shared" }), edit] : [call("task", { prompt: "Copy", isolated: true })];
  let hasEnded = false;
  const endCommand = async () => {
    world.write("began", "go");
    await until(() => hasEnded);
  };
  const lead: Script = async (step) => {
    if (step === 0) return call("task", { prompt: "Wait", background: true });
    if (step === 1) await until(() => world.exists("began"));
    if (step > calls.length) await endCommand();
    return calls[step - 1];
  };
  const child: Script = (step, prompt) => {
    if (prompt.includes('"Copy"')) return [write][step];
    hasEnded = step > 0;
    return [bash("echo first > shared; touch began; until [ -s began ]; do sleep 0.01; done")][step];
  };
  const { beforeChange } = ChangeRecorder.prototype;
  vi.spyOn(ChangeRecorder.prototype, "beforeChange").mockImplementation(async function (
    this: ChangeRecorder,
    ...given
  ) {
    await beforeChange.apply(this, given);
    if (when === "after") await endCommand();
  });
  onTestFinished(() => void vi.restoreAllMocks());
  const { session, undo } = await team(world, lead, child);
  await session.run("Lead");
  expect(world.shell("cat made shared 2>/dev/null; true")).toBe(kind === "write" ? "second\n" : "newfirst\n");
  expect(await undo()).toMatchObject({ kept: [] });
  expect(world.shell("ls; cat shared")).toBe("shared\nold\n");
});

test("what a subagent did in its copy is no outside effect, though nothing was merged", async ({ world }) => {
  const task = call("task", { prompt: "Write", isolated: true, check: "false" });
  const child: Script = (step, prompt) => {
    const path = `${/Workspace: ([^\\]+)/.exec(prompt)?.[1]}/one`;
    return [call("write", { path, content: "1" }), bash("cp one two")][step];
  };
  const { session, undo } = await team(world, (step) => [task][step], child);
  await session.run("Lead");
  expect(await undo()).toMatchObject({ files: [], effects: [] });
});

test("undoing attempts takes back the files, and leaves nothing to compensate", async ({ world }) => {
  const child: Script = (step) => [bash("echo 1 > one")][step];
  const { session, undo } = await team(world, child, child);
  await session.call("attempts", { prompt: "Write", attempts: 1, check: "test -e one" });
  expect(await undo()).toMatchObject({ files: [{ path: "one", change: "deleted" }], effects: [] });
});

test("the user's edit stays theirs after a subagent of the user's own is cut off in a call", async ({ world }) => {
  const home = world.env.PERDURE_HOME as string;
  const clock = virtualClock(new Date());
  const hang = tool({
    name: "hang",
    description: "",
    recovery: "retry",
    run: (_, { signal }) =>
      new Promise((_, reject) => {
        signal.addEventListener("abort", reject);
        void clock.advance("61s");
      }),
  });
  const helper = agent({ name: "helper", tools: [hang], model: scriptedModel(() => ({ calls: [call("hang", {})] })) });
  const model = scriptedModel(({ step }) => {
    if (!step) return { calls: [call("helper", { prompt: "Work." })] };
    world.write("mine", "typed while the model thinks");
    return { text: "Done." };
  });
  const coder = codingAgent({ model, workspace: world.workspace, home, tools: [subagent(helper, { timeout: "1m" })] });
  const runtime = await open({ store: ":memory:", agents: [coder], clock });
  onTestFinished(() => runtime.close());
  const session = runtime.session(coder, "s");
  expect((await session.run("Lead")).text).toBe("Done.");
  expect([(await undo(session, { home })).output?.files, world.exists("mine")]).toEqual([[], true]);
});
