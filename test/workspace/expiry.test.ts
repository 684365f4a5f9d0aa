import { existsSync } from "node:fs";
import { afterEach, expect, vi } from "vitest";
import { expireSnapshots } from "../../src/workspace/expiry.ts";
import { Snapshots } from "../../src/workspace/snapshots.ts";
import { test } from "../support/world.ts";

afterEach(() => void vi.useRealTimers());

test("old snapshots and unused stores go, and a snapshot that is still taken stays whole", async ({ world }) => {
  const home = world.path("../state");
  const [used, unused] = [world.workspace, world.home].map((workspace) => new Snapshots({ workspace, home }));
  if (!used || !unused) throw new Error("There are two.");
  // So many files go into a pack.
  for (let n = 0; n < 210; n++) world.write(`many/${n}`, `${n}`);
  world.write("draft", "only in the first");
  const longAgo = Date.now() - 100 * 24 * 60 * 60_000;
  vi.useFakeTimers({ now: longAgo, toFake: ["Date"] });
  const first = await used.take();
  const draft = (await used.context.store.files(first)).get("draft")?.blob;
  world.write("draft", "changed");
  const second = await used.take();
  await unused.take();
  vi.useRealTimers();
  world.shell(`find ../state -exec touch -t ${new Date(longAgo).toISOString().replace(/\D/g, "").slice(0, 12)} {} +`);

  expect(await used.take()).toBe(second);
  await expireSnapshots(used.context.store);
  expect(existsSync(unused.context.store.directory)).toBe(false);
  expect([...(await used.context.store.missing([first, second]))]).toEqual([first]);
  expect(await used.context.store.objects()).not.toContain(draft);
  world.shell("rm -r many draft");
  await used.restore(second);
  expect([world.read("many/209"), world.read("draft")]).toEqual(["209", "changed"]);
});
