import { describe, expect } from "vitest";
import { open } from "../../../src/index.ts";
import { lacks } from "../../support/programs.ts";
import { test, until, type World } from "../../support/world.ts";

type Reply = { text: string } | { calls: { name: string; input: unknown }[] };

const call = (name: string, input: unknown): Reply => ({ calls: [{ name, input }] });
const bash = (command: string) => call("bash", { command });
const DONE = { text: "done" };

const TOOLS = `[
  tool({ name: "confirm", description: "", approval: true, run: () => "ok" }),
  workflow({ name: "trip", async run(_, ctx) {
    await ctx.step("pay", () => "paid", { compensate: () => appendFileSync("../cancelled", "refund") });
    await ctx.step("tell", () => "told");
  } }),
  workflow({ name: "shout", run: (_, ctx) => ctx.step("post", () => "posted") }),
  workflow({ name: "delegate", readOnly: true, run: (_, ctx) => ctx.spawn(child, "Write.") }),
  tool({ name: "fatal", description: "", run: () => "ok", compensate: () => process.kill(process.pid, "SIGKILL") }),
  tool({ name: "mail", description: "", run: () => "sent" }),
  tool({ name: "book", description: "", run: ({ what }) => what + "-1",
    compensate: (_, booking) => appendFileSync("../cancelled", booking + "\\n") }),
]`;

/** A session whose model gives these replies in turn. A reply's `meanwhile` is a command that the user runs first. */
function sessionOf(world: World, replies: (Reply & { meanwhile?: string })[], make = "codingAgent") {
  const module = world.module(`
    import { execSync } from "node:child_process";
    import { appendFileSync } from "node:fs";
    import { setTimeout } from "node:timers/promises";
    import { agent, tool, workflow } from "perdure";
    import { codingAgent } from "perdure/coding";
    import { scriptedModel } from "perdure/testing";
    const model = scriptedModel(async ({ step }) => {
      const { meanwhile, ...reply } = ${JSON.stringify(replies)}[step];
      if (meanwhile) await setTimeout(100).then(() => execSync(meanwhile));
      return reply;
    });
    const writing = ${JSON.stringify([bash("echo child > child"), DONE])};
    const child = codingAgent({ name: "child", model: scriptedModel(({ step }) => writing[step]) });
    export default ${make}({ name: "a", model, tools: ${TOOLS} });`);
  return {
    run: (prompt: string, ...flags: string[]) =>
      world.perdure("run", "--session", "s", "--agent", module, prompt, ...flags),
    on: (command: string, ...flags: string[]) => world.perdure(command, "s", ...flags),
    async prompt(step: number) {
      const runtime = await open({ store: world.path("../home/.perdure/store.db") });
      return JSON.stringify(
        await runtime
          .attach("s")
          .prompt(step)
          .finally(() => runtime.close()),
      );
    },
  };
}

describe.skipIf(lacks("bwrap"))("with the coding agent", () => {
  test("each undo goes a turn further back, and each redo comes one forward", async ({ world }) => {
    world.write("mine", "mine\r\n");
    const session = sessionOf(world, [bash("echo 1 > a"), DONE, bash("echo 2 > a; mkdir d; mv mine d"), DONE, DONE]);
    await session.run("First.").exits(0);
    await session.run("Second.").exits(0);
    expect((await session.on("undo").exits(0)).stdout).toMatch(/Undid: Second[\s\S]*restored mine/);
    expect([world.shell("ls"), world.read("a"), world.read("mine")]).toEqual(["a\nmine\n", "1\n", "mine\r\n"]);
    await session.on("undo").exits(0);
    expect(world.shell("ls -A")).toBe("mine\n");
    expect((await session.on("undo").exits(2)).stderr).toMatch(/no turn left/);
    await session.on("undo", "--redo").exits(0);
    world.write("other", "the user's");
    expect((await session.on("diff", "--json").exits(0)).json).toMatchObject({
      files: [{ path: "a", change: "added" }],
      patch: expect.stringContaining("+1\n"),
    });
    await session.run("Third.").exits(0);
    const prompt = await session.prompt(5);
    expect([prompt.includes("First."), prompt.includes("Second.")]).toEqual([true, false]);
  });

  test("edits made during a turn, while it waits and after it are the user's", async ({ world }) => {
    const during = { ...call("confirm", {}), meanwhile: "echo user > during" };
    const session = sessionOf(world, [bash("echo agent | tee a b"), during, bash("echo agent > c"), DONE]);
    await session.run("Go.").exits(3);
    world.shell("echo user | tee waiting >> a");
    await session.on("approve").exits(0);
    world.shell("echo user > c");
    expect((await session.on("undo").exits(0)).stdout).toMatch(/a \(edited since\)/);
    expect(world.shell("grep . *")).toBe("a:agent\na:user\nc:user\nduring:user\nwaiting:user\n");
    await session.on("undo", "--redo").exits(0);
    await session.on("undo", "--force").exits(0);
    expect(world.shell("ls")).toBe("during\nwaiting\n");
  });

  test("after a crash, the lost command's changes go and the user's stay", async ({ world }) => {
    world.write("old", "old");
    const session = sessionOf(world, [bash("rm old; echo agent > a; sleep 0.1; touch ready; sleep 600")]);
    const running = session.run("Go.");
    await until(() => world.exists("ready"));
    expect((await session.on("undo").exits(5)).stderr).toMatch(/is running/);
    await running.kill();
    // File times are coarse, and a change in the same tick as the death counts as the command's.
    const death = await until(() => world.shell("find ../home/.perdure/snapshots/deaths -type f -size +0").trim());
    await until(() => world.shell(`touch ../now; find ../now -newer '${death}'`));
    world.write("mine", "user");
    await session.on("undo").exits(0);
    expect(world.shell("ls")).toBe("mine\nold\n");
    expect((await session.on("status", "--json").exits(0)).json.state).toBe("idle");
  });

  test("after a crash, the sandbox's placeholders do not pass for the user's changes", async ({ world }) => {
    world.settings({ permissions: { deny: ["write(deep/absent)"] } });
    world.shell("mkdir deep; touch old deep/old");
    const session = sessionOf(world, [bash("rm old deep/old; touch deep/ready; sleep 600")]);
    const running = session.run("Go.");
    await until(() => world.exists("deep/ready"));
    expect(world.shell("ls -A . deep")).toBe(".:\n.perdure\ndeep\n\ndeep:\nabsent\nready\n");
    await running.kill();
    await until(() => !world.exists(".perdure") && !world.exists("deep/absent"));
    await session.on("undo").exits(0);
    expect(world.shell("find . -type f | sort")).toBe("./deep/old\n./old\n");
  });

  test("a waiting session is undone, and a commit is pointed out", async ({ world }) => {
    world.shell("git init -q .");
    const session = sessionOf(world, [bash("echo a > a; git add a; git commit -qm A"), call("confirm", {})]);
    await session.run("Go.").exits(3);
    expect((await session.on("undo").exits(0)).stdout).toMatch(/removed +a[\s\S]*git reflog/);
    expect(world.exists("a")).toBe(false);
  });

  test("a session with a worktree commits there, and leaves the user's folder alone", async ({ world }) => {
    world.shell("git init -q .; git commit -q --allow-empty -m Start");
    const session = sessionOf(world, [bash("echo a > a; git add a; git commit -qm A"), DONE, bash("echo b > b"), DONE]);
    await session.run("One.", "--worktree").exits(0);
    await session.run("Two.", "--worktree").exits(0);
    expect(world.shell("ls; git log --format=%s perdure/s")).toBe("A\nStart\n");
    expect((await session.on("diff", "--names").exits(0)).stdout).toBe("added   a\nadded   b\n");
  });

  test("a subagent's writes belong to its parent's turn", async ({ world }) => {
    const session = sessionOf(world, [call("delegate", {}), DONE]);
    await session.run("Go.").exits(0);
    expect(world.read("child")).toBe("child\n");
    await session.on("undo").exits(0);
    expect(world.exists("child")).toBe(false);
  });

  test("with its snapshots deleted, a turn's conversation is still undone", async ({ world }) => {
    const session = sessionOf(world, [bash("echo a > a"), DONE]);
    await session.run("Go.").exits(0);
    world.shell("rm -r ../home/.perdure/snapshots");
    expect((await session.on("undo").exits(0)).stdout).toMatch(/Undid: Go[\s\S]*No file was restored/);
  });
});

test("a turn with no call starts no sandbox, and records no snapshot", async ({ world }) => {
  const session = sessionOf(world, [DONE]);
  await session.run("Hello.").exits(0);
  expect(world.exists("../home/.perdure/sandboxes")).toBe(false);
  expect((await session.on("log", "--json").exits(0)).stdout).not.toContain('"history"');
});

test("any agent's outside effects are listed, and compensated once, in reverse, when asked", async ({ world }) => {
  const [flight, hotel, car] = ["flight", "hotel", "car"].map((what) => call("book", { what })) as [
    Reply,
    Reply,
    Reply,
  ];
  const session = sessionOf(world, [car, DONE, flight, call("mail", {}), hotel, DONE], "agent");
  await session.run("A car.").exits(0);
  await session.run("A trip.").exits(0);
  const { stdout, stderr } = await session.on("undo").exits(0);
  expect(stdout).toMatch(/cannot be undone:\n +mail\n.*can be compensated:\n.*flight/);
  expect([stderr.includes("--only-compensate"), world.exists("../cancelled")]).toEqual([true, false]);
  await session.on("undo", "--only-compensate").exits(0);
  await session.on("undo", "--compensate").exits(0);
  await session.on("undo", "--only-compensate").exits(0);
  expect(world.read("../cancelled")).toBe("hotel-1\nflight-1\ncar-1\n");
});

test("a workflow is said to be compensated only as far as it was, and undo needs no approval", async ({ world }) => {
  const session = sessionOf(world, [call("trip", {}), call("shout", {}), DONE], "agent");
  await session.run("Go.").exits(0);
  const { stdout } = await session.on("undo", "--compensate", "--ask", "changes").exits(0);
  expect(stdout).toMatch(/Compensated:\n +trip \(but for tell\)\n.*cannot be undone:\n +shout/);
  expect(world.read("../cancelled")).toBe("refund");
});

test("an undo that is killed part way is finished later, and repeats nothing", async ({ world }) => {
  const session = sessionOf(world, [call("fatal", {}), call("book", { what: "car" }), DONE], "agent");
  await session.run("Go.").exits(0);
  expect((await session.on("undo", "--compensate")).signal).toBe("SIGKILL");
  await session.on("resume").exits(3);
  await session.on("resolve", "--done").exits(0);
  expect(world.read("../cancelled")).toBe("car-1\n");
  expect((await session.on("undo").exits(2)).stderr).toMatch(/no turn left/);
});

test("without git, a turn goes on with a warning, and undo says why it restores no file", async ({ world }) => {
  const session = sessionOf(world, [call("mail", {}), DONE]);
  world.env.PATH = world.home;
  expect((await session.run("Go.").exits(0)).stderr).toMatch(/git program was not found/);
  expect((await session.on("undo").exits(0)).stdout).toMatch(/Undid: Go[\s\S]*git program was not found/);
});
