import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, renameSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { Memory, type MemoryEdit, type MemoryOptions } from "../../../src/coding/knowledge/memory.ts";
import { test, type World } from "../../support/world.ts";

const memoryIn = (world: World, options: MemoryOptions = {}) =>
  new Memory({ workspace: world.workspace, home: world.env.PERDURE_HOME, ...options });

async function add(memory: Memory, line: string, more: Partial<MemoryEdit> = {}) {
  const change = await memory.change({
    scope: "project",
    name: "notes",
    session: "s",
    edit: (text) => text + line,
    ...more,
  });
  return change?.id ?? "";
}

test("a rollback keeps later changes, and can be rolled back", async ({ world }) => {
  const memory = memoryIn(world);
  const [, second] = [await add(memory, "one"), await add(memory, "two"), await add(memory, "three")];
  const rollback = await memory.rollback(second);
  expect(memory.read("project", "NOTES.md")).toBe("one\nthree\n");
  await memory.rollback(rollback.id);
  expect(memory.read("project", "notes")).toBe("one\ntwo\nthree\n");
});

test("a user's edit is kept as they saved it, versioned, and never overwritten by a rollback", async ({ world }) => {
  const memory = memoryIn(world);
  const first = await add(memory, "Use npm.");
  const file = world.write(join(memory.folder("project"), "notes.md"), "\uFEFFUse pnpm.\r\n");
  await add(memory, "Test first.");
  await expect(memory.rollback(first)).rejects.toMatchObject({ code: "memory-conflict" });
  expect(readFileSync(file, "utf8")).toBe("Use pnpm.\r\nTest first.\r\n");
  expect((await memory.history()).map(({ session }) => session)).toEqual(["s", undefined, "s"]);
});

test("held changes take effect only when accepted, in any order, and once", async ({ world }) => {
  const memory = memoryIn(world);
  const hold = { hold: "a web page" };
  const [a, b, c] = [await add(memory, "a", hold), await add(memory, "b", hold), await add(memory, "c", hold)];
  expect(memory.names("project")).toEqual([]);
  await Promise.all([memory.accept(c).then(() => memory.accept(a)), memory.reject(b)]);
  for (const id of [a, b]) await expect(memory.accept(id)).rejects.toMatchObject({ code: "invalid-change" });
  expect([memory.read("project", "notes"), await memory.held()]).toEqual(["c\na\n", []]);
});

test.for(["before", "after"])("a change that died %s its file was written lands once", async (when, { world }) => {
  const memory = memoryIn(world);
  await add(memory, "one");
  const id = await add(memory, "two", { key: "call" });
  const folder = memory.folder("project");
  const record = join(folder, ".history", `${id}.json`);
  world.write(record, world.read(record).replace('"applied"', '"applying"'));
  utimesSync(world.write(join(folder, ".history", "lock"), ""), 1, 1);
  if (when === "before") world.write(join(folder, "notes.md"), "one\n");

  await add(memory, "two", { key: "call" });
  expect(memory.read("project", "notes")).toBe("one\ntwo\n");
  expect((await memory.history()).map(({ session, state }) => `${session} ${state}`)).toEqual([
    "s applied",
    "s applied",
  ]);
});

test("a repository's folders share a memory, and projects, tenants and their users do not", async ({ world }) => {
  world.shell("git init -q && mkdir sub ../other");
  const folder = (scope: "user" | "project", options: MemoryOptions) => memoryIn(world, options).folder(scope);
  expect(folder("project", { workspace: world.path("sub") })).toBe(folder("project", {}));
  const apart = [
    ...[{}, { workspace: world.path("../other") }, { tenant: "a" }, { tenant: "A" }].map((one) =>
      folder("project", one),
    ),
    ...[{}, { tenant: "../.." }, { tenant: "a", user: "x" }, { tenant: "a", user: "y" }].map((one) =>
      folder("user", one),
    ),
  ];
  expect(new Set(apart.map((path) => path.toLowerCase())).size).toBe(8);
  for (const path of apart) expect(path.startsWith(join(world.home, ".perdure/memory/"))).toBe(true);
});

test("a name that is a path, and a text past the limit, are refused", async ({ world }) => {
  const memory = memoryIn(world);
  for (const name of ["../../AGENTS", "/etc/x", ".history", ""]) {
    await expect(add(memory, "x", { name })).rejects.toMatchObject({ code: "invalid-memory" });
  }
  await expect(add(memory, "x".repeat(40_000))).rejects.toMatchObject({ code: "memory-full" });
  expect(existsSync(join(memory.folder("project"), "notes.md"))).toBe(false);
});

test("perdure memory reviews, accepts, lists and rolls back", async ({ world }) => {
  const memory = memoryIn(world);
  const id = await add(memory, "Use tabs.\u001b[2K\u{e0041}", { hold: "It read a web page.", sources: ["session a"] });
  const printed = async (...words: string[]) => (await world.perdure("memory", ...words).exits(0)).stdout;

  expect(await printed("review")).toMatch(/web page.*Source: session a.*\+Use tabs\.\\x1b\[2K\\u\{e0041\}/s);
  expect((await world.perdure("memory", "accept", id, "mistyped").exits(2)).stderr).toContain('no change "mistyped"');
  await printed("accept", id);
  expect(JSON.parse(await printed("--json"))).toMatchObject({ files: [{ name: "notes.md" }], held: [] });
  await printed("rollback", id);
  expect(await printed("history", "notes")).toMatch(new RegExp(`${id}.*session s.*\n.*rollback of ${id}`));
  expect(memory.names("project")).toEqual([]);
});

test("a file that is not UTF-8 is named, and never saved back garbled", async ({ world }) => {
  const memory = memoryIn(world);
  const file = world.write(join(memory.folder("project"), "notes.md"), Buffer.from("café\n", "latin1"));
  await expect(add(memory, "More.")).rejects.toThrow(/notes.md: it is not UTF-8/);
  expect(readFileSync(file, "latin1")).toBe("café\n");
});

test("a name finds its file however the accents are composed", ({ world }) => {
  const memory = memoryIn(world);
  world.write(join(memory.folder("user"), "Cafe\u0301.md"), "Black.");
  expect(memory.read("user", "café")).toBe("Black.\n");
});

test("project memory follows a repository into a worktree and through a move, and no further", async ({ world }) => {
  const at = (name: string) => join(world.root, name);
  const git = (...args: string[]) =>
    execFileSync("git", ["-c", "user.name=T", "-c", "user.email=t@example.com", ...args]);
  const notesIn = (name: string) => memoryIn(world, { workspace: at(name) }).read("project", "notes");
  git("init", "-q", at("shop"));
  git("-C", at("shop"), "commit", "-q", "--allow-empty", "-m", "Begin");
  git("-C", at("shop"), "worktree", "add", "-q", at("branch"));
  await add(memoryIn(world, { workspace: at("branch") }), "one");
  git("clone", "-q", at("shop"), at("clone"));
  mkdirSync(at("stranger"));
  writeFileSync(at("stranger/.git"), readFileSync(at("branch/.git")));
  expect(["shop", "clone", "stranger"].map(notesIn)).toEqual(["one\n", "", ""]);
  renameSync(at("shop"), at("store"));
  expect(notesIn("store")).toBe("one\n");
});
