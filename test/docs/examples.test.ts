import { join } from "node:path";
import { expect, vi } from "vitest";
import { PROJECT, test, type World } from "../support/world.ts";
import { pages, read } from "./pages.ts";

/** Gives a reader's folder: zod is installed, and each program that the page says to save has been saved. */
function follow(world: World, page: string) {
  world.shell(`ln -s '${join(PROJECT, "node_modules/zod")}' ../app/node_modules/zod`);
  const saved = read(page).matchAll(/Save this as `([\w.]+)`[\s\S]*?^```js\n([\s\S]*?)^```/gm);
  return Object.fromEntries([...saved].map(([, name, source]) => [name, world.module(source, name)]));
}

// A block is a whole program if it is marked as JavaScript and imports from Perdure. A fragment is marked `ts`.
for (const page of pages) {
  const programs = [...read(page).matchAll(/^```js\n(import [\s\S]*?)^```/gm)].map((match) => match[1]);
  for (const [n, program] of programs.entries()) {
    test(`example ${n + 1} of ${page} runs`, async ({ world }) => {
      expect(program, "an example that is run may name no outside host").not.toMatch(/:\/\/(?!localhost|127\.0\.0\.1)/);
      follow(world, page);
      await world.start(process.execPath, world.module(program)).exits(0);
    });
  }
}

test("the first agent waits for its approval, and then answers as the page says", async ({ world }) => {
  const agent = follow(world, "docs/getting-started.md")["support.mjs"];
  await world.perdure("run", "Refund order A-17.", "--agent", agent, "--session", "ticket-1").exits(3);
  expect((await world.perdure("approve", "ticket-1").exits(0)).stdout).toBe("Refunded A-17.\n");
});

test("the guide's workflow pays once, though it is killed in the middle of paying", async ({ world }) => {
  const payout = follow(world, "docs/guides/workflow.md")["payout.mjs"];
  await world.perdure("run", '{"dollars":240}', "--agent", payout, "--session", "pay-1").exits(3);
  const paying = world.perdure("approve", "pay-1");
  await vi.waitFor(() => expect(world.read("ledger.txt")).toContain("$240\n"), { timeout: 60_000 });
  await paying.kill("SIGKILL");
  await world.perdure("resume", "pay-1").exits(3);
  const { stdout } = await world.perdure("signal", "pay-1", "receipt", '{"number":7}').exits(0);
  expect(stdout).toContain("Paid $240, receipt 7.");
  expect(world.read("ledger.txt").trim().split("\n")).toHaveLength(1);
});
