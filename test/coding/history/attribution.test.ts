import { renameSync, truncateSync } from "node:fs";
import { expect, test } from "vitest";
import { isReadOnlyCommand } from "../../../src/coding/history/read-only-commands.ts";
import { diff, previewUndo, restore, savedVersions, turns, type UndoOptions } from "../../../src/coding/index.ts";
import { until } from "../../support/world.ts";
import { bash, call } from "../project.ts";
import { sharedWorkspace } from "./shared-workspace.ts";

const LINES = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";
const edit = (path: string, old_string: string, new_string: string) => call("edit", { path, old_string, new_string });
const write = (path: string, content: string) => call("write", { path, content });

test("a command is taken to change nothing only if every part of it is known to read", () => {
  const reading = ["sleep 2", "ls -l | grep a 2>/dev/null", "cd src && git status", "sed -n 1,5p a", "find . -name x"];
  const writing = ["cat a > b", "ls $(rm a)", "./ls", "find . -delete", "sed -n 1p -i a", "git diff --output=a"];
  const unsure = ["PATH=. ls", "find $X", "git stash", "echo a | tee b", "bash", "ls | xargs rm", "sh run.sh"];
  expect([...reading, ...writing, ...unsure].filter(isReadOnlyCommand)).toEqual(reading);
});

test("the user's lines stay, whether they came before, between or after the agent's", async () => {
  const { world, home, agent, files } = sharedWorkspace();
  world.write("list", LINES);
  world.shell("ln list twin");
  const one = await agent("one");
  const user = (from: string) => () => world.write("list", world.read("list").replace(from, "mine"));
  await one.run(user("1"), edit("list", "3", "three"), user("5"), edit("list", "7", "seven"), write("new", "a\n"));
  user("9")();
  const shown = await diff(one.session, { home, only: ["list"] });
  expect(shown.files).toMatchObject([{ path: "list", linesAdded: 2, linesRemoved: 2, presumed: undefined }]);
  await one.undo({ only: ["list"] });
  const mine = LINES.replace(/[159]/g, "mine");
  expect(files()).toEqual({ list: mine, twin: mine, new: "a\n" });
  expect([(await one.undo()).kept, files()]).toEqual([{}, { list: mine, twin: mine }]);
});

test("after an undo, the last answer and the context's size are those of the turn that stands", async () => {
  const one = await sharedWorkspace().agent("one");
  const standing = async () => {
    const { text, output } = await one.session.resume();
    return [text, output, (await one.session.status()).contextTokens];
  };
  await one.run();
  const first = await standing();
  await one.run(write("a", "a"));
  const second = await standing();
  expect(first).toEqual(["Done.", undefined, expect.toSatisfy((tokens) => tokens > 0 && tokens !== second[2])]);
  for (const [request, expected] of [
    [{ only: ["a"] }, second],
    [{}, first],
    [{ action: "redo" }, second],
  ] as const) {
    await one.undo(request as UndoOptions);
    expect(await standing()).toEqual(expected);
  }
});

test("a preview marks what is only presumed, and each version that undo replaces can be restored", async () => {
  const { world, home, agent, files } = sharedWorkspace();
  const one = await agent("one");
  const command = await one.begin("echo agent > built");
  for (const name of ["notes", "draft"]) world.write(name, "mine");
  await command.finish();
  await one.run(write("exact", "x"));
  const before = (await turns(one.session))[0]?.seq;
  const plan = await previewUndo(one.session, { home, before });
  expect(plan.files.filter(({ presumed }) => presumed).map(({ path }) => path)).toEqual(["built", "draft", "notes"]);
  expect([(await one.undo({ before, keep: ["./notes"] })).kept, files()]).toEqual([
    { notes: "chosen" },
    { notes: "mine" },
  ]);

  world.write("draft", "newer");
  const [{ replaced: version } = {}] = await restore(one.session, "draft", { home });
  expect(world.read("draft")).toBe("mine");
  await restore(one.session, "draft", { home, version });
  expect(world.read("draft")).toBe("newer");
  await expect(restore(one.session, "notes", { home })).rejects.toMatchObject({ code: "nothing-saved" });
});

test("renames go back with the user's later edits, and ignored files within the budget come back", async () => {
  const { world, home, agent, files } = sharedWorkspace();
  world.write(".gitignore", ".env\nsecrets/\nnode_modules/\nhuge\n");
  for (const path of [".env", "secrets/key", "node_modules/a/index.js", "src/a", "huge"])
    world.write(path, path + LINES);
  world.shell("git init -q --template= vendored; git init -q --template= src/inner; echo v > src/inner/v");
  world.write("vendored/v", "v");
  const before = files();
  truncateSync(world.path("huge"), 11 * 2 ** 20);
  const one = await agent("one");
  await one.run(bash("echo x > .env; mv node_modules old; mv src lib; rm -rf secrets vendored huge"));
  expect(String((await diff(one.session, { home })).patch)).not.toMatch(/\.env|secrets/);
  world.write("lib/a", "mine");
  expect((await one.undo({ force: true })).kept).toEqual({ huge: "unsaved", "vendored/.git": "unsaved" });
  expect(files()).toEqual({ ...before, huge: undefined, "src/a": "mine" });
  expect(["lib", "old", "src/inner/.git"].map((path) => world.exists(path))).toEqual([false, false, true]);
  await one.undo({ action: "redo" });
  expect(world.shell("ls -d * lib/inner/.git; cat lib/a")).toBe("lib\nlib/inner/.git\nold\nmine");
});

test("what another session does during a command is that session's, even in the same file", async () => {
  const { world, agent, files } = sharedWorkspace();
  world.write("list", LINES);
  const [one, two] = [await agent("one"), await agent("two")];
  const command = await one.begin("sed -i s/1/one/ list; touch a");
  await two.run(edit("list", "9", "two"), bash("echo b > b"));
  await command.finish();
  expect((await one.undo()).kept).toEqual({ b: "other-session" });
  expect(files()).toEqual({ list: LINES.replace("9", "two"), b: "b\n" });
  await two.undo();
  expect(files()).toEqual({ list: LINES });
});

test("what a hook changes after a call is undone with it, and what a background job changes is named", async () => {
  const { world, agent, files } = sharedWorkspace();
  const one = await agent("one", {
    settings: { hooks: { afterCall: [{ tool: "write", command: "echo tidy >> new" }] } },
  });
  await one.run(write("new", "a\n"));
  expect(files()).toEqual({ new: "a\ntidy\n" });
  expect([(await one.undo()).kept, files()]).toEqual([{}, {}]);

  const two = await agent("two");
  const job = bash("until [ -e ../go ]; do sleep 0.01; done; touch late", { background: true });
  await two.run(
    job,
    () => world.write("../go", ""),
    () => until(() => world.exists("late")),
  );
  expect((await two.undo()).kept).toEqual({ late: "foreign" });
});

test("a turn is undone in the folder's new place, though another has taken its name", async () => {
  const { world, agent } = sharedWorkspace();
  world.write("a", "old");
  const one = await agent("one");
  await one.run(bash("echo new > a"));
  const workspace = world.path("../moved");
  renameSync(world.workspace, workspace);
  world.write("a", "new\n");
  await (await agent("one", { workspace })).undo();
  expect([world.read("../moved/a"), world.read("a")]).toEqual(["old", "new\n"]);
});

test("deleting a session frees what only it had, and a fork and its neighbours can still undo", async () => {
  const { world, home, agent, files } = sharedWorkspace();
  const [one, two] = [await agent("one"), await agent("two")];
  await two.run(bash("echo two > two"));
  await one.run(bash("echo shared > shared"));
  await one.session.fork("fork");
  await one.run(write("private", "only in one"), bash("rm private"));
  const { version } = (await savedVersions(one.session, { home }))[0] ?? {};
  const stored = () =>
    world.shell(`git --git-dir $(ls -d ${home}/snapshots/*/objects)/.. cat-file --batch-all-objects --batch-check`);
  expect(stored()).toContain(version);
  await one.session.delete({ home });
  expect(stored()).not.toContain(version);
  const fork = await agent("fork");
  await fork.undo();
  await two.undo();
  expect(files()).toEqual({});
  for (const { session } of [two, fork]) await session.delete({ home });
  expect(world.shell(`find ${home}/snapshots -type f ! -name expired`)).toBe("");
});

test("a file that a command stops ignoring is not taken for a new one", async () => {
  const { world, home, agent, files } = sharedWorkspace();
  world.shell("git init -q; printf '.env\\n*.key\\n' > .gitignore; echo mine | tee .env .env.key other.key");
  const before = files();
  const one = await agent("one");
  await one.run(bash("git add -f .env.key other.key; echo more >> other.key; sed -i 1d .gitignore"));
  expect(String((await diff(one.session, { home })).patch)).not.toContain("+mine");
  await one.undo();
  expect(files()).toEqual(before);
});
