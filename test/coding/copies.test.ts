import { renameSync } from "node:fs";
import { describe, expect, onTestFinished } from "vitest";
import { codingAgent } from "../../src/coding/index.ts";
import { open } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { test, type World } from "../support/world.ts";
import { bash, type Call } from "./project.ts";

const TASK = { prompt: "Write", isolated: true };

/** Gives a session for each workspace. Its subagents make the calls of `child`, and one that redoes work echoes it. */
function sessions(world: World, child: (step: number) => Call | undefined) {
  const model = scriptedModel(({ step, messages }) => {
    const prompt = JSON.stringify(messages);
    const next = prompt.includes("did not land") ? undefined : child(step);
    return next ? { calls: [next] } : { text: /\+new/.exec(prompt)?.[0] ?? "Done." };
  });
  return async (workspace = world.workspace) => {
    const coder = codingAgent({ model, workspace, home: world.env.PERDURE_HOME });
    const runtime = await open({ store: world.path("../store.db"), agents: [coder] });
    onTestFinished(() => runtime.close());
    return runtime.session(coder, "s");
  };
}

describe("when the workspace is moved", () => {
  const move = (world: World) => {
    renameSync(world.workspace, world.path("../moved"));
    return world.path("../moved");
  };
  const asking = (step: number) => [bash("echo new > a"), bash("true", { outside: "To ask." })][step];
  const redoIn = (text?: string) => ({ prompt: "Again", redo: /redo: "(c\d+)"/.exec(text ?? "")?.[1] });

  test("while an isolated subagent waits, its change is merged in the new place", async ({ world }) => {
    const sessionIn = sessions(world, asking);
    expect((await (await sessionIn()).call("task", TASK)).status).toBe("waiting");
    const session = await sessionIn(move(world));
    await session.approve();
    expect((await session.resume()).text).toContain("Merged into the workspace: a");
    expect(world.read("../moved/a")).toBe("new\n");
  });

  test("work that was not merged can be redone", async ({ world }) => {
    const sessionIn = sessions(world, (step) => [bash("echo new > a")][step]);
    const { error } = await (await sessionIn()).call("task", { ...TASK, check: "false" });
    const session = await sessionIn(move(world));
    expect((await session.call("task", redoIn(error?.message))).text).toContain("+new");
  });

  test("and its new place is not given, the work is kept until it is", async ({ world }) => {
    const sessionIn = sessions(world, (step) => (step ? void move(world) : bash("echo new > a")));
    const { error } = await (await sessionIn()).call("task", TASK);
    expect(error?.message).toMatch(/is missing.*work is kept.*--cwd/);
    const session = await sessionIn(world.path("../moved"));
    await session.call("glob", { pattern: "*" });
    const redo = redoIn(await session.recall<string>("cancelled tasks"));
    expect((await session.call("task", redo)).text).toContain("+new");
  });
});

test("the ignored files that an isolated subagent changed are named, since they are not merged", async ({ world }) => {
  world.shell(`git init -q; printf '*.local\nout/\nnode_modules/\n' > .gitignore; mkdir -p config app/node_modules/dep
    touch edited.local gone.local config/same.local app/node_modules/dep/index.js`);
  let command = "echo x >> edited.local; rm gone.local; mkdir out; touch out/built config/made.local";
  const session = await sessions(world, (step) => [bash(command)][step])();
  const named = "config/made.local, edited.local, out/, gone.local";
  const dropped = `Its changes to ignored files were not merged, and are not kept: ${named}`;
  expect((await session.call("task", TASK)).text).toBe(`Done.\n\n${dropped}`);
  const { error } = await session.call("attempts", { prompt: "Write", attempts: 1 });
  expect(error?.message).toContain(`only ignored files, which are not merged: ${named}\n`);
  command += " a";
  expect((await session.call("task", TASK)).text).toBe(`Done.\n\nMerged into the workspace: a\n${dropped}`);
  command = "true";
  expect((await session.call("task", TASK)).text).toBe("Done.\n\nIt changed no file.");
});
