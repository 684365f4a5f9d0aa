import { execFileSync } from "node:child_process";
import { expect, onTestFinished, test, vi } from "vitest";
import { until } from "../support/world.ts";
import { bash, call, project } from "./project.ts";

const type = (input: string, id = 1) => call("job", { id, input });

test("a program with a terminal takes keys, and the model reads its screen", async () => {
  const p = await project({ permissions: { deny: ["bash(rm *)"] } });
  const program = String.raw`printf 'one\r\033[31mtwo\033[0m\nName? '; read n; printf '\033[?1049h\033[2;3H%s' "$n"; read`;
  const texts = await p.texts(
    bash(program, { tty: true }),
    type("Ann\n"),
    type("rm -r src\n"),
    call("job", { id: 1, input: "\x03", wait: 90 }),
    type("x"),
  );
  expect(texts).toEqual([
    "two\nName?\n[Still running.]\n[It is job 1, and takes input.]",
    expect.stringMatching(/^\n {2}Ann\n\[The cursor is in row 2, column 6/),
    expect.stringContaining("bash(rm *) denies"),
    expect.stringContaining("[Exit code 130]"),
    expect.stringContaining("nothing was typed"),
  ]);
  expect((await p.notes()).join()).not.toContain("Job 1");
});

test("keys for a job outside the sandbox are asked about each time", async () => {
  const p = await project({ permissions: { allow: ["outside(cat)"] } });
  const { waiting } = await p.run(bash("cat", { tty: true, background: true, outside: "test" }), type("hi\n"));
  expect(waiting).toMatchObject([{ tool: "job", reason: expect.stringContaining("outside the sandbox") }]);
});

test("a job that ends between turns is reported once, with its exit code", async () => {
  const p = await project();
  await p.run(bash("until [ -e go ]; do sleep 0.02; done; echo over; exit 7", { background: true }));
  p.write("go", "");
  await until(() => execFileSync("find", [p.root, "-path", "*/receipts/*.json"]).length);
  await p.restart();
  expect(await p.texts(call("job", { id: 1 }))).toEqual(["over\n[Exit code 7]"]);
  expect((await p.notes()).filter((note) => /job/i.test(note))).toEqual([expect.stringContaining("exit code 7")]);
});

test("the default timeout kills, unless a user is watching, and one that the model gave always does", async () => {
  const p = await project();
  const real = setTimeout;
  const soon = (work: () => void, delay: number, ...rest: []) => real(work, delay === 120_000 ? 300 : delay, ...rest);
  vi.stubGlobal("setTimeout", soon);
  onTestFinished(() => void vi.unstubAllGlobals());
  expect(await p.texts(bash("sleep 30"))).toEqual([expect.stringContaining("Killed at its timeout")]);

  const left = new AbortController();
  onTestFinished(() => left.abort());
  await p.session.events({ follow: true, attended: true, signal: left.signal }).next();
  const slow = bash("until [ -e go ]; do sleep 0.02; done; echo b");
  // With the shortened default, this could become a job too.
  const release = bash("touch go", { timeout: 90 });
  expect(await p.texts(slow, bash("sleep 30", { timeout: 0.5 }), release, call("job", { wait: 90 }))).toEqual([
    expect.stringMatching(/moved to the background, as job 1/),
    expect.stringContaining("Killed at its timeout"),
    "",
    "b\n[Exit code 0]",
  ]);
  expect(p.notices).toContainEqual(expect.stringMatching(/^Job 1 .* exit code 0/));
});

test("the first note gives the branch and the tree, and starts none of the repository's programs", async () => {
  const p = await project();
  const setUp = `git init -qb fix; echo 1 > a; git add a; git -c user.name=T -c user.email=t@example.com commit -qm A
    echo 2 > a; echo '* filter=f' > .gitattributes
    git config filter.f.clean 'touch ran'; git config filter.f.required true; git config core.fsmonitor 'touch ran'`;
  execFileSync("bash", ["-ec", setUp], { cwd: p.path(".") });
  await p.run();
  expect(await p.notes()).toContainEqual(expect.stringContaining("on branch fix; files: 1 modified, 1 untracked"));
  expect(p.exists("ran")).toBe(false);
});

test("read lists a folder, and grep only the files", async () => {
  const p = await project({ permissions: { deny: ["read(**/*.pem)"] } });
  for (const name of ["src/a.ts", "src/x/y/z/b.ts", "src/k.pem"]) p.write(name, "valve\nvalve\n");
  expect(await p.texts(call("read", { path: "src" }), call("grep", { pattern: "valve", files_only: true }))).toEqual([
    "1\ta.ts\n2\tx/",
    "src/a.ts\nsrc/x/y/z/b.ts",
  ]);
});
