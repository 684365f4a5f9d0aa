import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { linkSync, readFileSync, writeFileSync } from "node:fs";
import { globSync } from "tinyglobby";
import { expect, test } from "vitest";
import type { CodingOptions } from "../../src/coding/index.ts";
import { until } from "../support/world.ts";
import { bash, type Call, call, project, service } from "./project.ts";

/** A session whose process was killed after a call had its effect, and before the outcome was logged. */
async function lostAfter(lost: Call) {
  const p = await project();
  p.write("file", "a\n");
  const ending = await p.runElsewhere(lost, `[{ shape: () => process.kill(process.pid, "SIGKILL") }]`);
  expect(ending.signal, ending.stderr).toBe("SIGKILL");
  return p;
}

/** A session whose process was killed in the middle of a command. */
async function lostDuring(command: string, options?: CodingOptions) {
  const p = await project(options);
  const running = p.runElsewhere(bash(`${command}; echo once >> ran; echo ready; sleep 600`));
  // Output reaches the receipt through the supervisor, which the kill takes along.
  const logs = () => globSync("*/*/*.log", { cwd: p.path("../home/.perdure/sandboxes"), absolute: true });
  await until(() => logs().some((log) => readFileSync(log, "utf8").endsWith("ready\n")));
  await running.kill();
  return p;
}

// Done twice, this edit would match again.
const doubling = call("edit", { path: "file", old_string: "a", new_string: "a b" });

test.each([
  ["took effect is not repeated", undefined, "a b\n", /Edited file/],
  ["left the file as it was is made", "a\n", "a b\n", /Edited file/],
  ["was written over since is reported", "a mine\n", "a mine\n", /something else has changed/],
])("a lost edit that %s", async (_, meanwhile, content, told) => {
  const p = await lostAfter(doubling);
  if (meanwhile) p.write("file", meanwhile);
  expect((await p.session.resume()).status).toBe("completed");
  expect([p.read("file"), (await p.results())[0]?.text]).toEqual([content, expect.stringMatching(told)]);
});

test.each([
  ["half written is finished", "new old old\n", "new new new new\n", /Replaced file/],
  ["edited since is left, with its copy named", "mine\n", "mine\n", /held before is in \S+/],
])("a hard-linked file that a kill left %s", async (_, left, content, told) => {
  const p = await project();
  p.write("file", "old old old\n");
  linkSync(p.path("file"), p.path("twin"));
  const lost = call("write", { path: "file", content: "new new new new\n" });
  const dying = `[{ shape(_, __, ctx) { console.log(ctx.idempotencyKey); process.kill(process.pid, "SIGKILL"); } }]`;
  const key = (await p.runElsewhere(lost, dying)).stdout.trim();
  // No kill can be aimed between two system calls, so the disk is set back to that moment.
  const [sandbox] = globSync("**/sandboxes/*/receipts", {
    cwd: p.root,
    absolute: true,
    dot: true,
    onlyDirectories: true,
  });
  writeFileSync(`${sandbox}/${hash("sha256", key).slice(0, 20)}.before`, "old old old\n");
  p.write("file", left);
  await p.session.resume();
  expect([p.read("twin"), (await p.results())[0]?.text]).toEqual([content, expect.stringMatching(told)]);
});

test("a lost command that had ended gives its real result", async () => {
  const p = await lostAfter(bash("echo b >> file; echo out; exit 4"));
  await p.session.resume();
  expect([p.read("file"), await p.results()]).toMatchObject(["a\nb\n", [{ status: "ok", text: "out\n[Exit code 4]" }]]);
});

test("a command cut off in the sandbox is reported, with how far it got", async () => {
  const p = await lostDuring("echo halfway");
  expect((await p.session.resume()).status).toBe("completed");
  expect(await p.results()).toMatchObject([{ status: "unknown", text: expect.stringContaining("halfway") }]);
  expect(p.read("ran")).toBe("once\n");
});

test("a command cut off after a connection waits for the user", async () => {
  const site = await service();
  const p = await lostDuring(site.curl, { settings: { sandbox: { network: { allow: [site.host] } } } });
  const { waiting } = await p.session.resume();
  expect(waiting).toMatchObject([{ kind: "unknown-outcome", preview: expect.stringContaining(site.host) }]);
  expect(site.hits).toHaveLength(1);
});

test("a command cut off with no sandbox waits for the user", async () => {
  const p = await lostDuring("true", { sandbox: "off" });
  expect((await p.session.resume()).waiting).toMatchObject([{ kind: "unknown-outcome", tool: "bash" }]);
});

test("a command cut off by a shutdown is reported too", async () => {
  const p = await project();
  const running = p.run(bash("echo halfway; touch ran; sleep 600")).catch(() => {});
  await until(() => p.exists("ran"));
  await Promise.all([p.restart(), running]);
  await p.session.resume();
  expect(await p.results()).toMatchObject([{ status: "unknown", text: expect.stringContaining("halfway") }]);
});

test("a killed owner's stand-ins leave the workspace with no further run", async () => {
  const p = await project({ permissions: { deny: ["write(vendor/**)"] } });
  execFileSync("git", ["init", "-q", p.path(".")]);
  const running = p.runElsewhere(bash("touch ran; sleep 600"));
  const standIns = () => [".perdure", "vendor"].filter(p.exists);
  await until(() => p.exists("ran"));
  expect(standIns()).toHaveLength(2);
  await running.kill();
  await until(() => standIns().length === 0);
});
