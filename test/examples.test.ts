import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { say, startModelServer } from "./support/model-server.ts";
import { PROJECT, test, until } from "./support/world.ts";

const example = (name: string) => ["--agent", join(PROJECT, "examples", `${name}.mjs`)];
const modelAt = ({ url }: { url: string }) => ["--model", "compatible/mock", "--base-url", url];

test("a large refund waits for approval, and is paid once", async ({ world }) => {
  const waiting = await world
    .perdure("run", '{"order":"A-17","dollars":240}', "-s", "s", ...example("refund"))
    .exits(3);
  expect([waiting.stderr.includes("Refund $240 on order A-17."), world.exists("refunds.log")]).toEqual([true, false]);
  expect((await world.perdure("approve", "s").exits(0)).stdout).toBe("Refunded $240.\n");
  expect(world.read("refunds.log")).toMatch(/^\S+ A-17 240\n$/);
});

test("a refund reports the amount that the approver changed it to", async ({ world }) => {
  await world.perdure("run", '{"order":"A-17","dollars":240}', "-s", "s", ...example("refund")).exits(3);
  const { stdout } = await world.perdure("approve", "s", "--input", '{"order":"A-17","dollars":120}').exits(0);
  expect(stdout).toBe("Refunded $120.\n");
  expect(world.read("refunds.log")).toMatch(/^\S+ A-17 120\n$/);
});

test("a trip is booked whole or not at all", async ({ world }) => {
  const { stderr } = await world.perdure("run", "Venice", ...example("trip")).exits(1);
  expect(stderr).toContain("Taken back: hotel, flight");
  expect(stderr).not.toContain("perdure retry");
  expect(readdirSync(world.path("bookings"))).toEqual([]);
  await world.perdure("run", "Lisbon", ...example("trip")).exits(0);
  expect(readdirSync(world.path("bookings"))).toHaveLength(3);
});

test("researchers work at once, and the editor gets their findings", async ({ world }) => {
  const server = await startModelServer(async ({ index }) => {
    await until(() => server.requests.length >= 3);
    return say(`Point ${index}.`);
  });
  const { stdout } = await world.perdure("run", "Why?", ...example("research"), ...modelAt(server)).exits(0);
  expect([stdout, server.requests[3]?.prompt.match(/Point \d/g)?.length]).toEqual(["Point 3.\n", 3]);
});

test("the digest is written when its schedule fires", async ({ world }) => {
  const server = await startModelServer(({ prompt }) => say(prompt.includes("Mend the roof") ? "A roof." : "Nothing."));
  world.shell("git init -q && git commit -q --allow-empty -m 'Mend the roof'");
  await world
    .perdure("schedule", "set", "digest", "24 hours ago", "--after", "0", ...example("digest"), ...modelAt(server))
    .exits(0);
  await world.perdure("schedule", "run", "--once").exits(0);
  expect(world.read("digest.md")).toBe("A roof.\n");
});
