import { execFileSync } from "node:child_process";
import { existsSync, linkSync, lstatSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { tool, workflow } from "../../src/index.ts";
import { bash, call, project } from "./project.ts";

const read = (path: string, more = {}) => call("read", { path, ...more });
const edit = (path: string, old_string: string, new_string: string) => call("edit", { path, old_string, new_string });
const write = (path: string, content: string) => call("write", { path, content });

function png(width: number, height: number, padding = 0): Buffer {
  const size = Buffer.alloc(8);
  size.writeUInt32BE(width);
  size.writeUInt32BE(height, 4);
  return Buffer.concat([Buffer.from("\x89PNG\r\n\x1A\n\0\0\0\rIHDR", "latin1"), size, Buffer.alloc(20 + padding)]);
}

test("read pages through a file, however it was saved", async () => {
  const p = await project();
  p.write("windows", "\uFEFFone\r\ntwo\r\nthree");
  p.write("long", Array.from({ length: 200_000 }, (_, n) => `é ${n + 1}\n`).join(""));
  expect(
    await p.texts(read("windows"), read("windows", { offset: 9 }), read("long", { offset: 150_000, limit: 1 })),
  ).toEqual([
    "1\tone\n2\ttwo\n3\tthree",
    `${p.path("windows")} has only 3 lines.`,
    `150000\té 150000\n[More is in ${p.path("long")} from offset 150001.]`,
  ]);
});

test("read gives a short, useful result for what is not ordinary text", async () => {
  const p = await project();
  execFileSync("mkfifo", [p.path("pipe")]);
  p.write("binary", Buffer.alloc(100));
  p.write("wide", Buffer.from("\uFEFFhello", "utf16le"));
  p.write("minified", `${"x".repeat(3_000_000)}\nend\n`);
  p.write("latin", Buffer.from("café", "latin1"));
  const names = ["pipe", "binary", "wide", "minified", "latin"];
  const [pipe, binary, wide, minified, latin] = await p.texts(...names.map((name) => read(name)));
  expect(latin).toMatch(/^1\tcaf.\n.*not UTF-8/);
  expect(pipe).toMatch(/pipe/);
  expect(binary).toMatch(/binary file of 100 bytes/);
  expect(wide).toMatch(/UTF-16/);
  expect(minified).toMatch(/^1\tx{2000} \[line cut.*\n2\tend\n.*minified ]$/);
});

test("read gives an image as an image, unless a provider would refuse it", async () => {
  const p = await project();
  p.write("small.png", png(3, 2));
  p.write("tall.png", png(10, 9000));
  p.write("heavy.png", png(10, 10, 4_000_000));
  await p.run(read("small.png"), read("tall.png"), read("heavy.png"));
  const [small, ...refused] = await p.results();
  expect(small?.parts[1]).toEqual({ type: "image", mediaType: "image/png", data: png(3, 2).toString("base64") });
  for (const { status, text } of refused) expect([status, text]).toEqual(["error", expect.stringMatching(/smaller/)]);
});

test("an edit shows its diff for approval, and again with its result", async () => {
  const p = await project({ ask: "changes" });
  p.write("a.txt", "one\ntwo\n");
  const { waiting } = await p.run(edit("a.txt", "two", "three"));
  expect(waiting[0]?.preview).toContain("-two\n+three");
  await p.session.approve();
  await p.session.resume();
  expect((await p.results())[0]?.parts[1]).toEqual({ type: "detail", kind: "diff", value: waiting[0]?.preview });
  expect(p.read("a.txt")).toBe("one\nthree\n");
});

test("edits of one file that run at once all land, under any of its names", async () => {
  const letters = [..."abcdef"];
  const all = workflow({
    name: "all",
    run: (_, ctx) => Promise.all(letters.map((a, n) => ctx.call("edit", edit(n % 2 ? "link" : "file", a, "+").input))),
  });
  const p = await project({ tools: [all] });
  p.write("file", letters.join(""));
  symlinkSync("file", p.path("link"));
  await p.run(call("all", {}));
  expect(p.read("file")).toBe("++++++");
});

test("search sees hidden files, and never ignored ones", async () => {
  const p = await project();
  p.write(".gitignore", "*.gen.ts\nout\n");
  for (const name of ["a.ts", ".ci/b.ts", "c.gen.ts", "out/d.ts", "app/(shop)/[id]/e.ts", "f.md"])
    p.write(name, "-x\r\n");
  expect(
    await p.texts(
      call("glob", { pattern: "*.ts" }),
      call("glob", { pattern: "app/(shop)/[id]/*" }),
      call("glob", { pattern: p.path(".ci/*") }),
      call("grep", { pattern: "-x$", include: "*.ts" }),
      call("grep", { pattern: "absent" }),
      call("grep", { pattern: "(" }),
    ),
  ).toEqual([
    ".ci/b.ts\na.ts\napp/(shop)/[id]/e.ts",
    "app/(shop)/[id]/e.ts",
    ".ci/b.ts",
    ".ci/b.ts:1:-x\na.ts:1:-x\napp/(shop)/[id]/e.ts:1:-x",
    expect.stringMatching(/^No matches where it looked.\n.*: c.gen.ts, out\./),
    expect.stringMatching(/regex parse error/),
  ]);
});

test("a result that was cut names a file with the whole, whichever tool made it", async () => {
  const lines = Array.from({ length: 30_000 }, (_, n) => `row ${n}`).join("\n");
  const p = await project({ tools: [tool({ name: "dump", description: "", readOnly: true, run: () => lines })] });
  p.write("rows", lines);
  const cut = await p.texts(call("dump", {}), call("grep", { pattern: "row" }), bash("cat rows"));
  const paths = cut.map((text) => / in (\/\S+) \]/.exec(text)?.[1]);
  expect(await p.texts(...paths.map((path) => bash(`grep -c 'row 15000$' ${path}`)))).toEqual(["1", "1", "1"]);
});

test("file tools stay inside the workspace and the added directories, and rules see through links", async () => {
  const added = await project();
  const p = await project({ addDirs: [added.path(".")], permissions: { deny: ["read(*.pem)"], ask: ["edit(lock)"] } });
  mkdirSync(join(p.root, "beside"));
  p.write("key.pem", "private");
  p.write("lock", "a");
  for (const [target, name] of [
    ["../beside", "door"],
    ["key.pem", "alias"],
    ["lock", "latch"],
  ] as const) {
    symlinkSync(target, p.path(name));
  }
  const { waiting } = await p.run(
    write(added.path("new"), "x"),
    write("door/new", "x"),
    read("alias"),
    edit("latch", "a", "b"),
  );
  expect((await p.results()).map(({ status }) => status)).toEqual(["ok", "error", "denied"]);
  expect([added.read("new"), existsSync(join(p.root, "beside/new")), waiting[0]?.tool]).toEqual(["x", false, "edit"]);
});

test("write refuses a file that has changed since it was read, until all of it is read again", async () => {
  const p = await project();
  p.write("plan", "one\ntwo\n");
  symlinkSync("plan", p.path("link"));
  await p.run(read("link"), edit("plan", "one", "1"), write("plan", "1\n2\n"));
  p.write("plan", "1\n2\nmine\n");
  await p.restart();
  const stale = write("plan", "wiped");
  await p.run(stale, edit("plan", "1", "one"), stale, read("plan", { limit: 1 }), stale);
  expect(p.read("plan")).toBe("one\n2\nmine\n");
  await p.run(read("plan", { offset: 2 }), write("plan", "mine\n"));
  const refused = (await p.results()).filter(({ status }) => status !== "ok");
  expect(refused.map(({ text }) => text)).toEqual(Array(3).fill(expect.stringContaining("changed since you read it")));
  expect(p.read("plan")).toBe("mine\n");
});

test("write keeps a file's line ends, mark and encoding", async () => {
  const p = await project();
  const wide = (text: string) => Buffer.from(text, "utf16le");
  const files = {
    windows: ["\uFEFFa\r\nb\r\n", "\uFEFFa\r\nb\r\né\r\n"],
    mixed: ["a\r\nb\nc\nd\n", "a\r\nb\né\n"],
    little: [wide("\uFEFFa\r\n"), wide("\uFEFFa\r\nb\r\né\r\n")],
    big: [wide("\uFEFFa\n").swap16(), wide("\uFEFFa\nb\né\n").swap16()],
  } as const;
  for (const [name, [before]] of Object.entries(files)) p.write(name, before);
  await p.run(...Object.keys(files).map((name) => write(name, "a\nb\né\n")));
  for (const [name, [, after]] of Object.entries(files)) expect(readFileSync(p.path(name))).toEqual(Buffer.from(after));
});

test("nothing that read shows in place of the real text is written over it", async () => {
  vi.stubEnv("SHOP_API_KEY", "made-up-4f9a27c1d05e");
  onTestFinished(() => void vi.unstubAllEnvs());
  const p = await project();
  const files = {
    ".env": "KEY=made-up-4f9a27c1d05e\nPORT=1\n",
    long: `${"x".repeat(3000)}\n`,
    latin: Buffer.from("café\n", "latin1"),
  };
  for (const [name, content] of Object.entries(files)) p.write(name, content);
  const shown = await p.texts(...Object.keys(files).map((name) => read(name)));
  const asShown = Object.keys(files).map((name, at) => write(name, shown[at]?.split("\n")[0]?.slice(2) ?? ""));
  const others = [
    edit(".env", "KEY=", "KEY=[redacted] #"),
    bash("echo 'KEY=[redacted]' > .env"),
    edit("latin", "caf", "thé"),
  ];
  await p.run(...asShown, ...others);
  expect((await p.results()).slice(3).map(({ status }) => status)).toEqual(Array(6).fill("error"));
  for (const [name, content] of Object.entries(files)) expect(readFileSync(p.path(name))).toEqual(Buffer.from(content));
  await p.run(edit(".env", "PORT=1", "PORT=2"), write("notes", "Keys show as [redacted]."));
  expect([p.read(".env"), p.exists("notes")]).toEqual(["KEY=made-up-4f9a27c1d05e\nPORT=2\n", true]);
});

test("links of both kinds survive a write and an edit", async () => {
  const p = await project();
  p.write("first", "a long line\n");
  linkSync(p.path("first"), p.path("second"));
  symlinkSync("second", p.path("link"));
  await p.run(write("link", "short\n"), edit("first", "short", "much longer than before"));
  expect(["first", "second"].map(p.read)).toEqual(Array(2).fill("much longer than before\n"));
  expect([lstatSync(p.path("first")).nlink, lstatSync(p.path("link")).isSymbolicLink()]).toEqual([2, true]);
});

test("an argument that a tool does not know stops the call", async () => {
  const p = await project();
  const [told] = await p.texts(bash("touch made", { cwd: "scratch" }));
  expect([told, p.exists("made")]).toEqual([expect.stringContaining('no argument "cwd"'), false]);
});

test("grep keeps to its include", async () => {
  const p = await project();
  for (const name of ["web/ui/a.ts", "web/a.test.ts", "api/web/b.ts", "c.js"]) p.write(name, "x\nneedle\n");
  const grep = (include: string, more = {}) => call("grep", { pattern: "needle", include, ...more });
  const found = await p.texts(
    grep("web/**/*.ts"),
    grep("ui/*.ts", { path: "web", context: 1 }),
    grep("web/*.ts", { path: "." }),
    grep("!*.ts"),
    grep("!web/**"),
    grep("{api/*/*.ts,*.js}"),
    grep("*.py", { path: "c.js" }),
  );
  expect(found.map((text) => text.replaceAll(":2:needle", "").split("\n"))).toEqual([
    ["web/a.test.ts", "web/ui/a.ts"],
    ["web/ui/a.ts-1-x", "web/ui/a.ts"],
    ["web/a.test.ts"],
    ["c.js"],
    ["api/web/b.ts", "c.js"],
    ["api/web/b.ts", "c.js"],
    ["No file matches the include *.py."],
  ]);
});

test("a search finds an accent however it was composed", async () => {
  const p = await project();
  p.write("Zu\u0308rich.md", "cafe\u0301\n");
  const found = await p.texts(call("grep", { pattern: "café$" }), call("glob", { pattern: "Zürich.*" }));
  expect(found.map((text) => text.normalize())).toEqual(["Zürich.md:1:café", "Zürich.md"]);
});

test("a search that finds nothing says where it did not look", async () => {
  const p = await project();
  p.write(".gitignore", "dist\n*.log\n");
  for (const name of ["dist/deep/a.js", "src/b.log"]) p.write(name, "needle\n");
  p.write("src/data.bin", "\0haystack");
  symlinkSync("dist", p.path("linked"));
  const grep = (pattern: string, more = {}) => call("grep", { pattern, ...more });
  expect(
    await p.texts(
      grep("needle"),
      call("glob", { pattern: "*.log" }),
      grep("needle", { path: "dist" }),
      grep("haystack"),
    ),
  ).toEqual([
    expect.stringMatching(/^No matches where it looked.\n.* skipped in: dist, linked, src\/b.log\. /),
    expect.stringMatching(/^No files match where it looked.\n.* skipped in: src\/b.log\. /),
    "dist/deep/a.js:1:needle",
    expect.stringMatching(/^src\/data.bin: binary file matches/),
  ]);
});
