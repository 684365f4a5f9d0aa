import { readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { test } from "../cli/fixtures.ts";
import { call, say, steps } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { until } from "../support/world.ts";

/** The system's own, since one in the developer's home is out of a test's sandbox. */
const PYTHON = "/usr/bin/python3";
const LINES = Array.from({ length: 20 }, (_, line) => `line ${line}.\n`).join("");
const bash = (command) => call("bash", { command });
const together = (...calls) => ({ calls: calls.flatMap(({ calls }) => calls) });
const task = (prompt, more = {}) => call("task", { prompt, isolated: true, ...more });
/** Each session follows the script whose name its first message holds. */
const byName = (scripts) => (request) =>
  scripts[Object.keys(scripts).findLast((name) => request.raw.includes(`"${name}`))](request);
const leadResults = (server) => server.requests.findLast(({ raw }) => raw.includes('"Lead')).results;
const copiesIn = (world) =>
  readdirSync(join(world.env.PERDURE_HOME, "sandboxes")).filter((name) => name.endsWith("copies"));

describe("an isolated task", () => {
  test("has the dependencies and the history, cannot write in the workspace, and is merged with the user's newer edit", async ({
    world,
    server,
    run,
  }) => {
    world.write("list.txt", LINES);
    world.write(".gitignore", "node_modules/\n");
    world.write("node_modules/dep/index.js", 'module.exports = "dep";');
    world.write("packages/own/index.js", 'module.exports = "old";');
    symlinkSync("../packages/own", world.path("node_modules/own"));
    world.shell("git init -q && git add . && git commit -qm First");
    const work = `sed -i 's/old/new/' packages/own/index.js; sed -i 's/line 2[.]/two./' list.txt
      node -p 'require("dep") + require("own")'; git log --format=%s; git status --short
      echo x > '${world.path("node_modules/dep/index.js")}'; echo x > '${world.path("list.txt")}'`;
    server.script = ({ raw, step, results }) => {
      if (raw.includes('"Lead')) return step ? say("Done.") : task("Write");
      if (!step) return bash(work);
      world.write("list.txt", LINES.replace("line 15.", "mine."));
      return say(results[0]);
    };
    await run("Lead").exits(0);
    expect(leadResults(server)[0]).toMatch(
      /depnew\nFirst\n M list.txt\n M packages\/own\/index.js\n[\s\S]*Merged.*list.txt, packages/,
    );
    expect(world.read("list.txt")).toBe(LINES.replace("line 15.", "mine.").replace("line 2.", "two."));
    expect(world.read("node_modules/dep/index.js")).toContain("dep");
    expect(copiesIn(world)).toEqual([]);
    expect((await world.perdure("diff", "s").exits(0)).stdout).not.toContain("+mine");
    expect((await world.perdure("undo", "s").exits(0)).stderr).not.toContain("compensat");
    expect(world.read("list.txt")).toBe(LINES.replace("line 15.", "mine."));
  });

  test.skipIf(lacks(PYTHON))(
    "runs its own code from a Python environment, and keeps the files of a repository that it makes",
    async ({ world, server, run }) => {
      world.write("src/app.py", 'V = "old"');
      world.shell(`git init -q && ${PYTHON} -m venv --without-pip env && echo '*' > env/.gitignore
      cd env/lib/*/site-packages && echo '${world.path("src")}' > app.pth && echo 'V = "dep"' > dep.py`);
      world.write("env/bin/tool", `#!${world.path("env/bin/python")} -B\nimport app, dep; print(app.V + dep.V)`);
      world.shell("chmod +x env/bin/tool");
      const work = "sed -i s/old/new/ src/app.py; env/bin/tool; git init -q made; echo x > made/file";
      server.script = ({ raw, step, results }) =>
        step ? say(results[0]) : raw.includes('"Lead') ? task("Write") : bash(work);
      const { stdout } = await run("Lead").exits(0);
      expect(stdout).toMatch(/^newdep\s+Merged into the workspace: made\/file, src\/app.py$/m);
    },
  );

  test("keeps its work when it is interrupted, and the model is told how to take it up", async ({
    world,
    server,
    run,
  }) => {
    server.script = async ({ raw, step }) => {
      const redo = /redo: \\"(c\d+)/.exec(raw)?.[1];
      if (raw.includes('"Lead')) return [task("Write"), redo && task("Go on.", { redo })][step] ?? say("Done.");
      if (raw.includes("did not land")) return say("Seen.");
      if (!step) return bash("echo half > work.txt");
      await world.perdure("interrupt", "s").exits(0);
      return bash("sleep 60");
    };
    await run("Lead");
    expect([world.exists("work.txt"), copiesIn(world)]).toEqual([false, []]);
    await run("Carry on.").exits(0);
    expect(server.requests.find(({ raw }) => raw.includes("did not land. Make")).raw).toContain("+half");
  });

  test("lands only if the merged result passes its check, and can be redone", async ({ world, server, run }) => {
    const check = "test $(ls *.part | wc -l) = 1";
    const lead = ({ step, results }) =>
      [
        together(task("One", { check }), task("Two", { check })),
        call("task", { prompt: "Merge them.", redo: /redo: "(c\d+)"/.exec(results.join())?.[1] }),
      ][step] ?? say("Done.");
    const two = async ({ step, raw }) => {
      if (!step) return bash(raw.includes("did not land") ? "echo two >> one.part" : "echo two > two.part");
      await until(() => world.exists("one.part"));
      return say("Written.");
    };
    const scripts = byName({ One: steps(bash("echo one > one.part")), Two: two });
    server.script = (request) => (request.raw.includes('"Lead') ? lead : scripts)(request);
    await run("Lead").exits(0);
    expect(leadResults(server).join()).toMatch(
      /check passed: one.part[\s\S]*check failed on the merged result[\s\S]*check passed: one.part/,
    );
    expect(server.requests.find(({ raw }) => raw.includes("did not land. Make")).raw).toContain("+two");
    expect(world.shell("cat *.part; ls")).toBe("one\ntwo\none.part\n");
  });

  test("lands whole or not at all, whichever commit or write of its merge the process is killed at", async ({
    world,
  }) => {
    const program = world.module(`
      import fs from "node:fs";
      import { syncBuiltinESMExports } from "node:module";
      const [session, deaths] = [process.argv[2], { left: Number(process.argv[3]), armed: false }];
      const point = () => deaths.armed && --deaths.left === 0 && process.kill(process.pid, "SIGKILL");
      const { renameSync } = fs;
      fs.renameSync = (from, to) => (renameSync(from, to), /restoring|merging/.test(from) && point());
      syncBuiltinESMExports();
      const { open } = await import("perdure");
      const { codingAgent } = await import("perdure/coding");
      const { scriptedModel } = await import("perdure/testing");
      const write = (path) => ({ name: "write", input: { path: session + path, content: "new" } });
      const model = scriptedModel(({ step, messages }) =>
        step ? { text: "Done." }
        : JSON.stringify(messages).includes("Lead") ? { calls: [{ name: "task", input: { prompt: "Write", isolated: true } }] }
        : { calls: [write("a"), write("b")] });
      const runtime = await open({ store: "../store.db" });
      const onEvent = ({ type, data }) => {
        deaths.armed ||= data?.name === "copy.land";
        if (type === "call.started" || type === "record") point();
      };
      await runtime.session(codingAgent({ model }), session).run("Lead", { id: "once", onEvent });
      await runtime.close();`);
    const trial = async (point, { meddle = false } = {}) => {
      const name = `${meddle ? "m" : "k"}${point}`;
      const { signal } = await world.start(process.execPath, program, name, `${point}`);
      const half = world.exists(`${name}a`) && !world.exists(`${name}b`);
      if (meddle) world.write(`${name}b`, "mine");
      if (signal) await world.start(process.execPath, program, name, "0").exits(0);
      expect(world.shell(`cat ${name}?`)).toBe(meddle ? "mine" : "newnew");
      return { signal, half };
    };
    const outcomes = [];
    while (outcomes.length < 7) outcomes.push(await trial(outcomes.length + 1));
    expect(outcomes.filter(({ signal }) => signal)).toHaveLength(7);
    expect((await trial(outcomes.findIndex(({ half }) => half) + 1, { meddle: true })).half).toBe(true);
    expect(copiesIn(world)).toEqual([]);
  });

  test("that is cancelled during its merge is reported as merged, and no copy outlasts a kill at the turn's end", async ({
    world,
  }) => {
    const program = world.module(`
      import fs from "node:fs";
      import { syncBuiltinESMExports } from "node:module";
      const phase = process.argv[2];
      const die = () => process.kill(process.pid, "SIGKILL");
      const { renameSync } = fs;
      fs.renameSync = (from, to) => (renameSync(from, to), phase === "merge" && /merging$/.test(to) && die());
      syncBuiltinESMExports();
      const { open } = await import("perdure");
      const { codingAgent } = await import("perdure/coding");
      const { scriptedModel } = await import("perdure/testing");
      const model = scriptedModel(({ step, messages }) =>
        step ? { text: /The task c\\d+ was [^.]*/.exec(JSON.stringify(messages))?.[0] ?? "Done." }
        : JSON.stringify(messages).includes("Lead") ? { calls: [{ name: "task", input: { prompt: "Write", isolated: true } }] }
        : { calls: [{ name: "write", input: { path: "a", content: "new" } }] });
      const dying = { rest: (ctx) => ctx.remember("ended", true).then(die) };
      const runtime = await open({ store: "../store.db", extensions: phase === "cancel" ? [dying] : [] });
      const session = runtime.session(codingAgent({ model }), "s");
      if (phase === "merge") await session.run("Lead");
      if (phase === "cancel") await session.interrupt();
      await session.resume();
      console.log(fs.readdirSync(process.env.PERDURE_HOME + "/sandboxes").filter((name) => name.endsWith("copies")));
      console.log((await session.run("Well?")).text);
      await runtime.close();`);
    for (const phase of ["merge", "cancel"]) {
      expect((await world.start(process.execPath, program, phase)).signal).toBe("SIGKILL");
      expect([world.exists("a"), copiesIn(world).length]).toEqual([false, 1]);
    }
    const { stdout } = await world.start(process.execPath, program, "resume").exits(0);
    expect(stdout).toMatch(/^\[\]\nThe task c\d+ was cancelled, but its change was merged\n/);
    expect(world.read("a")).toBe("new");
  });
});

test("of several attempts the smallest that passes lands, and with none the run fails", async ({
  world,
  server,
  run,
}) => {
  const tries = ["echo no > answer", "echo yes > answer; seq 9 > extra", "echo yes > answer"];
  server.script = ({ step }) => (step ? say("Tried.") : bash(tries.shift() ?? "echo no > answer"));
  const { stdout } = await run("Answer.", "--attempts", "3", "--check", "grep -q yes answer").exits(0);
  expect(stdout).toMatch(/Took attempt \d, which changed answer\.\n/);
  expect(world.shell("cat answer; ls")).toBe("yes\nanswer\n");
  const other = ["--attempt-model", "compatible/other"];
  expect((await run("Again.", "--attempts", "1", "--check", "grep -q yes answer", ...other).exits(1)).stderr).toMatch(
    /grep -q yes answer\s+exit code 1[\s\S]*no attempt passed/,
  );
  expect(world.read("answer")).toBe("yes\n");
  expect(server.requests.at(-1).raw).toContain('"model":"other"');
});

test("failed attempts do not advise a retry, which would repeat their verdict", async ({ run }) => {
  const { stderr } = await run("Answer.", "--attempts", "1").exits(1);
  expect(stderr).toContain("no attempt passed");
  expect(stderr).not.toContain("To try again");
});

test("a run with attempts says that it attaches no file", async ({ world, run }) => {
  world.write("notes.md", "Notes.");
  expect((await run("Follow @notes.md", "--attempts", "1").exits(1)).stderr).toContain("@ attaches no file");
});

test("a message to a subagent that waits names the session to resume, and one that has ended is refused", async ({
  world,
  server,
  run,
}) => {
  const asking = call("bash", { command: "true", outside: "To ask." });
  server.script = ({ raw, step }) => (step ? say("Done.") : raw.includes('"Lead') ? task("Write") : asking);
  const [{ child }] = (await run("Lead", "--json").exits(3)).json.waiting;
  expect((await world.perdure("steer", child, "Use tabs.").exits(0)).stderr).toContain("Run: perdure resume s\n");
  await world.perdure("approve", "s").exits(0);
  expect(server.requests.some(({ raw }) => raw.includes("Use tabs."))).toBe(true);
  expect((await world.perdure("steer", child, "Too late.").exits(2)).stderr).toContain("has ended");
});
