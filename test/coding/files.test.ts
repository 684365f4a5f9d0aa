import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tool, workflow } from "../../src/index.ts";
import { bash, call, project } from "./project.ts";

const read = (path: string, more = {}) => call("read", { path, ...more });
const edit = (path: string, old_string: string, new_string: string) => call("edit", { path, old_string, new_string });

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
    "No matches.",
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
  const write = (path: string) => call("write", { path, content: "x" });
  const { waiting } = await p.run(write(added.path("new")), write("door/new"), read("alias"), edit("latch", "a", "b"));
  expect((await p.results()).map(({ status }) => status)).toEqual(["ok", "error", "error"]);
  expect([added.read("new"), existsSync(join(p.root, "beside/new")), waiting[0]?.tool]).toEqual(["x", false, "edit"]);
});
