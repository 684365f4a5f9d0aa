import { spawn } from "node:child_process";
import {
  chmodSync,
  lstatSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buildSync } from "esbuild";
import fc from "fast-check";
import { afterEach, expect, onTestFinished, vi } from "vitest";
import { readablePath } from "../../src/workspace/paths.ts";
import { type SnapshotOptions, Snapshots } from "../../src/workspace/snapshots.ts";
import { asOrdinaryUser } from "../support/ordinary-user.ts";
import { test, until, type World } from "../support/world.ts";

afterEach(() => void vi.unstubAllEnvs());

const snapshotsOf = (world: World, options: Partial<SnapshotOptions> = {}) =>
  new Snapshots({ workspace: world.workspace, home: world.path("../home/.perdure"), ...options });

/** Every file under a folder, with its mode and bytes. */
function treeOf(folder: string, skip = ".git", into: Record<string, string> = {}, prefix = ""): object {
  const at = (path: string) => Buffer.from(`${folder}/${path}`, "latin1");
  for (const name of readdirSync(at(prefix), "latin1").filter((name) => name !== skip)) {
    const path = prefix + name;
    const stat = lstatSync(at(path));
    if (stat.isDirectory()) treeOf(folder, skip, into, `${path}/`);
    else if (stat.isSymbolicLink()) into[path] = `-> ${readlinkSync(at(path))}`;
    else if (stat.isFile()) into[path] = `${stat.mode.toString(8)} ${readFileSync(at(path), "latin1")}`;
  }
  return into;
}

async function spanOf(snapshots: Snapshots, change: () => unknown) {
  const from = await snapshots.take();
  change();
  return { from, to: await snapshots.take() };
}

async function takeBack(snapshots: Snapshots, ...spans: { from: string; to: string }[]) {
  const plan = await snapshots.planReversal(spans);
  const kept = [...plan.kept, ...(await snapshots.apply(plan))];
  return Object.fromEntries(kept.map(({ path, reason }) => [readablePath(path), reason]));
}

test("bytes, modes, links and odd names come back exactly, in a folder that is no repository", async ({ world }) => {
  world.write(".gitattributes", "* text=auto eol=lf ident working-tree-encoding=UTF-16\n");
  for (const name of ["crlf", "new\nline", ":(top)x", "-rf", "文件", 'q"\\', "git~1", "a/b/c", "swap"]) {
    world.write(name, "\ufeff$Id$\r\nline\n");
  }
  writeFileSync(Buffer.from(`${world.workspace}/latin\xe9`, "latin1"), Buffer.of(0, 255));
  world.shell("echo k > key; chmod 600 key; echo r > run; chmod 750 run; ln -s /nowhere link; mkfifo pipe");
  const before = treeOf(world.workspace);
  const snapshots = snapshotsOf(world);
  const span = await spanOf(snapshots, () =>
    world.shell(
      "find . -mindepth 1 ! -name run -delete; chmod 700 run; echo x > a; mkdir swap; echo y > swap/z; : > ./:new",
    ),
  );
  expect(await takeBack(snapshots, span)).toEqual({});
  expect(treeOf(world.workspace)).toEqual(before);
  expect(await snapshots.take()).toBe(span.from);
});

test("a change within the same second is seen, even of the mode alone or with the old time put back", async ({
  world,
}) => {
  world.shell("echo one > a; echo b > b; touch -d 2020-01-01 a b");
  const snapshots = snapshotsOf(world);
  const { from, to } = await spanOf(snapshots, () => world.shell("echo two > a; touch -d 2020-01-01 a; chmod 600 b"));
  expect((await snapshots.changes(from, to)).map(({ path }) => path)).toEqual(["a", "b"]);
});

test("a repository is neither changed nor obeyed", async ({ world }) => {
  world.write("a", "one\r\n");
  world.shell("git init -q . && git add . && git commit -qm Start");
  const trap = world.write("../trap", `#!/bin/sh\ntouch '${world.root}/sprung'\ncat\n`);
  chmodSync(trap, 0o755);
  const settings = ["core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.x.textconv", "diff.external"];
  world.shell(settings.map((key) => `git config ${key} ${trap}; git config --global ${key} ${trap}`).join(";"));
  world.shell(`cp ${trap} .git/hooks/post-index-change; cp ${trap} git; echo '* filter=x diff=x' > .gitattributes`);
  vi.stubEnv("HOME", world.home);
  vi.stubEnv("PATH", `.:${process.env.PATH}`);
  vi.stubEnv("GIT_INDEX_FILE", world.path(".git/index"));
  vi.stubEnv("GIT_EXTERNAL_DIFF", trap);
  const repository = treeOf(world.path(".git"));
  const snapshots = snapshotsOf(world);
  const span = await spanOf(snapshots, () => world.write("a", "two\r\n"));
  expect(String(await snapshots.patch(span.from, span.to))).toContain("-one\r\n+two\r\n");
  await takeBack(snapshots, span);
  expect([world.read("a"), world.exists("../sprung")]).toEqual(["one\r\n", false]);
  expect(treeOf(world.path(".git"))).toEqual(repository);
});

test("ignored files are left out unless tracked, and a changed rule deletes nothing", async ({ world }) => {
  world.write(".gitignore", "\ufeff*.log\r\n.env\r\n");
  world.shell("for f in kept.log other.log .env mine src; do echo old > $f; done; git init -q .; git add -f kept.log");
  world.shell("echo mine >> .git/info/exclude; git update-index --split-index");
  const snapshots = snapshotsOf(world);
  const span = await spanOf(snapshots, () =>
    world.shell("for f in *.log src; do echo new > $f; done; echo src > .gitignore; : > .git/info/exclude"),
  );
  expect(await takeBack(snapshots, span)).toEqual({ ".env": "ignored", mine: "ignored", "other.log": "ignored" });
  expect(world.shell("cat kept.log other.log .env mine src")).toBe("old\nnew\nold\nold\nold\n");
  const pruned = await snapshots.take({ prune: true });
  expect((await snapshots.changes(span.from, pruned)).map(({ path }) => path)).toEqual(["mine"]);
});

test("a folder inside a repository obeys the rules above it", async ({ world }) => {
  world.shell("git init -q .; printf 'modules/\\n/app/out\\n/src\\n' > .gitignore; mkdir -p app/modules app/src");
  const snapshots = snapshotsOf(world, { workspace: world.path("app") });
  const { from, to } = await spanOf(snapshots, () =>
    world.shell("cd app; touch modules/a modules/b out src/c; git add -f modules/b"),
  );
  expect((await snapshots.changes(from, to)).map(({ path }) => path)).toEqual(["modules/b", "src/c"]);
});

test("the files of nested repositories count, and their .git does not", async ({ world }) => {
  world.shell("git init -q inner; git init -q inner/deeper; echo a > inner/deeper/a; git init -q bare");
  const snapshots = snapshotsOf(world);
  await takeBack(snapshots, await spanOf(snapshots, () => world.shell("rm -rf inner; echo b > bare/b")));
  expect(treeOf(world.workspace)).toEqual({ "inner/deeper/a": "100644 a\n" });
  expect([world.exists("inner/.git"), world.exists("bare/.git")]).toEqual([false, true]);
});

test("later edits are merged, or the file is kept whole", async ({ world }) => {
  const lines = (first: string, last: string) => `${first}\n2\n3\n4\n${last}\n`;
  for (const name of ["apart", "same"]) world.write(name, lines("1", "5"));
  world.write("gone", "x");
  const snapshots = snapshotsOf(world);
  const span = await spanOf(snapshots, () => {
    for (const name of ["apart", "same", "made"]) world.write(name, lines("agent", "5"));
    world.shell("rm gone");
  });
  world.write("apart", lines("agent", "user"));
  for (const name of ["same", "made", "gone/mine"]) world.write(name, lines("user", "5"));
  expect(await takeBack(snapshots, span)).toEqual({ same: "edited", made: "edited", gone: "obstructed" });
  expect(["apart", "same"].map((name) => world.read(name))).toEqual([lines("1", "user"), lines("user", "5")]);
});

test("a file that changes after the plan is left alone, and no link is written through", async ({ world }) => {
  world.shell("mkdir d ../outside; echo old > d/a; echo old > b; echo theirs > ../outside/new");
  const snapshots = snapshotsOf(world);
  const plan = await snapshots.planReversal([
    await spanOf(snapshots, () => world.shell("rm d/a; echo theirs > d/new; echo new > b")),
  ]);
  world.shell("rm -r d; ln -s ../outside d; echo mine > b");
  expect(await snapshots.apply(plan)).toEqual([
    { path: "b", reason: "edited" },
    { path: "d/a", reason: "obstructed" },
  ]);
  expect([readdirSync(world.path("../outside")), world.read("b")]).toEqual([["new"], "mine\n"]);
});

test("a huge file is named and never deleted, and a huge workspace is refused", async ({ world }) => {
  world.write("big", "x".repeat(101));
  const snapshots = snapshotsOf(world, { limits: { fileBytes: 100, newFiles: 3 } });
  expect(await takeBack(snapshots, await spanOf(snapshots, () => world.write("big", "cut")))).toEqual({
    big: "too-large",
  });
  expect(world.read("big")).toBe("cut");
  world.shell("touch 1 2 3 4");
  await expect(snapshots.take()).rejects.toMatchObject({ code: "workspace-too-large" });
});

test("hidden files and the home folder are never stored, shown or packed", async ({ world }) => {
  const home = world.path("[home]");
  const guarded = snapshotsOf(world, { home, hidden: (path) => path.endsWith(".pem") });
  const own = await spanOf(guarded, () => world.write("key.pem", "secret"));
  expect(own.to).toBe(own.from);
  const { from, to } = await spanOf(snapshotsOf(world, { home }), () => world.shell("echo s2 > key.pem; echo a > a"));
  expect(String(await guarded.patch(from, to))).not.toContain("pem");
  world.shell("mkdir ../there");
  const there = snapshotsOf(world, { workspace: world.path("../there") });
  await there.restore(await there.unpack(await guarded.pack(to)));
  expect(readdirSync(there.root)).toEqual(["a"]);
});

test("a snapshot moves as bytes, whole or as what its base lacks", async ({ world }) => {
  for (let file = 0; file < 250; file++) world.write(`many/${file}`, `${file}\r\n`.repeat(file === 7 ? 99_999 : 1));
  world.shell("mkdir ../there; chmod 600 many/1; ln -s many link");
  const [here, there] = [snapshotsOf(world), snapshotsOf(world, { workspace: world.path("../there") })];
  const { from, to } = await spanOf(here, () => world.shell("rm many/2; echo more > more"));
  const [whole, rest] = [await here.pack(from), await here.pack(to, { base: from })];
  for (const bad of [rest, whole.subarray(0, 500), Buffer.from("hello")]) {
    await expect(there.unpack(bad)).rejects.toMatchObject({ code: "invalid-snapshot" });
  }
  await there.restore(await there.unpack(whole));
  await there.restore(await there.unpack(rest));
  expect(treeOf(there.root)).toEqual(treeOf(here.root));
});

test("snapshots taken at once agree", async ({ world }) => {
  for (let round = 0; round < 2; round++) {
    world.write(`file${round}`, "x");
    const ids = await Promise.all(Array.from({ length: 4 }, () => snapshotsOf(world).take()));
    expect(new Set(ids).size).toBe(1);
  }
});

test("a snapshot that was killed while git held its lock stops no other", async ({ world }) => {
  world.write("a", "a");
  // Git, with the lock taken, waits here for ever.
  world.shell("mkfifo .gitattributes");
  const outfile = world.path("../app/snapshots.mjs");
  buildSync({ entryPoints: ["src/workspace/snapshots.ts"], outfile, bundle: true, format: "esm", platform: "node" });
  const home = world.path("../home/.perdure");
  const program = world.module(`import { Snapshots } from "./snapshots.mjs";
    await new Snapshots({ workspace: ".", home: ${JSON.stringify(home)} }).take();`);
  const child = spawn(process.execPath, [program], { cwd: world.workspace, detached: true, stdio: "ignore" });
  await until(() => world.shell("find ../home -name index.lock 2>/dev/null; sleep 0.1").length > 0);
  process.kill(-(child.pid as number), "SIGKILL");
  world.shell("rm .gitattributes");
  const snapshots = snapshotsOf(world);
  await takeBack(snapshots, await spanOf(snapshots, () => world.shell("rm a")));
  expect(world.read("a")).toBe("a");
});

test("a missing git, and a snapshot from elsewhere, are named", async ({ world }) => {
  const snapshots = snapshotsOf(world);
  for (const id of ["1".repeat(40), "--output=x"]) {
    await expect(snapshots.changes(id, id)).rejects.toMatchObject({ code: "no-snapshot" });
  }
  vi.stubEnv("PATH", world.home);
  await expect(snapshots.take()).rejects.toMatchObject({ code: "no-git" });
});

test("any mix of files, folders and links is taken back, and brought forward again", async ({ world }) => {
  const path = fc.constantFrom("a", "b", "a/a", "a/b", "b/a", "a/a/a");
  const making = fc.constantFrom(
    "echo 1 >",
    "echo 2 >",
    "ln -s /nowhere",
    "install -m 640 /dev/null",
    "git init -q",
    ":",
  );
  const edits = fc.array(fc.tuple(making, path), { minLength: 1, maxLength: 5 });
  const edit = (list: [string, string][]) => {
    const folders = (name: string) => [1, 3].filter((end) => end < name.length).map((end) => name.slice(0, end));
    const clear = (name: string) => folders(name).map((at) => `[ -d ${at} ] || { rm -f ${at}; mkdir ${at}; }`);
    world.shell(list.flatMap(([make, name]) => [...clear(name), `rm -rf ${name}`, `${make} ${name}`]).join("\n"));
  };
  const snapshots = snapshotsOf(world);
  const roundTrips = fc.asyncProperty(edits, edits, async (first, second) => {
    world.shell("rm -rf a b");
    edit(first.filter(([make]) => !make.startsWith("git")).concat([[":", "c"]]));
    const before = treeOf(world.workspace);
    const span = await spanOf(snapshots, () => edit(second));
    const after = treeOf(world.workspace);
    // A repository's own data is never removed, so it would stand in a file's way.
    world.shell("find . -name .git -prune -exec rm -rf {} +; find . -mindepth 1 -type d -empty -delete");
    expect([await takeBack(snapshots, span), treeOf(world.workspace)]).toEqual([{}, before]);
    expect([await snapshots.restore(span.to), treeOf(world.workspace)]).toEqual([[], after]);
  });
  await fc.assert(roundTrips, { seed: 9, numRuns: 10 });
});

test("an unreadable file is named, and stops nothing", () => {
  // Root can read any file, and nobody else can enter root's home, where a world would be.
  const root = mkdtempSync(join(tmpdir(), "perdure-unreadable-"));
  onTestFinished(() => rmSync(root, { recursive: true, force: true }));
  const program = `import { execSync } from "node:child_process";
    import { Snapshots } from "./src/workspace/snapshots.ts";
    execSync("mkdir -p work/shut; cd work; echo a > shut/a; echo s > secret; chmod 0 secret shut");
    const snapshots = new Snapshots({ workspace: process.cwd() + "/work", home: process.cwd() + "/home" });
    const from = await snapshots.take();
    execSync("cd work; chmod 700 secret shut; echo b > b");
    const plan = await snapshots.planReversal([{ from, to: await snapshots.take() }]);
    for (const { path, reason } of [...plan.kept, ...(await snapshots.apply(plan))]) console.log(path, reason);
    execSync("cd work; cat secret shut/a; ls", { stdio: "inherit" });`;
  expect(asOrdinaryUser(program, root)).toBe("secret unreadable\nshut/ unreadable\ns\na\nsecret\nshut\n");
});
