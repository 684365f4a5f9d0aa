import { expect, test } from "vitest";
import type { CodingOptions } from "../../src/coding/index.ts";
import type { Extension } from "../../src/tools/extension.ts";
import { until } from "../support/world.ts";
import { bash, type Call, call, project, service } from "./project.ts";

/** A session whose runtime stopped after a call had its effect, and before the outcome was logged. */
async function lostAfter(lost: Call) {
  let reached = false;
  const stall: Extension = {
    shape(parts) {
      if (reached) return parts;
      reached = true;
      return new Promise(() => {});
    },
  };
  const p = await project({ extensions: [stall] });
  p.write("file", "a\n");
  p.run(lost).catch(() => {});
  await until(() => reached);
  await p.restart();
  return p;
}

/** A session whose runtime stopped in the middle of a command. */
async function lostDuring(command: string, options?: CodingOptions) {
  const p = await project(options);
  p.run(bash(`${command}; echo once >> ran; sleep 600`)).catch(() => {});
  await until(() => p.exists("ran"));
  await p.restart();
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

test("a command cut off after a connection waits for a person", async () => {
  const site = await service();
  const p = await lostDuring(site.curl, { settings: { sandbox: { network: { allow: [site.host] } } } });
  const { waiting } = await p.session.resume();
  expect(waiting).toMatchObject([{ kind: "unknown-outcome", preview: expect.stringContaining(site.host) }]);
  expect(site.hits).toHaveLength(1);
});

test("a command cut off with no sandbox waits for a person", async () => {
  const p = await lostDuring("true", { sandbox: "off" });
  expect((await p.session.resume()).waiting).toMatchObject([{ kind: "unknown-outcome", tool: "bash" }]);
});
