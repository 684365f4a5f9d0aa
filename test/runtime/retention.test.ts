import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { open } from "../../src/index.ts";
import { systemClock } from "../../src/tools/clock.ts";
import { helper } from "../server/served.ts";
import { test, until } from "../support/world.ts";

test("retention deletes what has been idle that long, and spares what waits or is scheduled", async ({ world }) => {
  vi.stubEnv("PERDURE_HOME", world.env.PERDURE_HOME);
  const store = join(world.root, "store.db");
  await expect(open({ store, retention: 90 })).rejects.toThrow("Give it a unit");
  const now = await open({ store, retention: "1d" });
  onTestFinished(() => now.close());
  for (const name of ["idle", "scheduled"]) await now.session(helper, name).run("Hi");
  await now.session(helper, "waiting").run("use pay");
  await now.session(helper, "scheduled").schedule("yearly", "Hi", { after: "300d" });
  await now.start();
  const names = async () => (await now.list()).map(({ session }) => session).sort();
  expect(await names()).toHaveLength(3);

  const clock = { ...systemClock, now: () => Date.now() + 2 * 86_400_000 };
  const later = await open({ store, agents: [helper], retention: "1d", clock });
  await later.start();
  await until(async () => (await names()).length < 3);
  await later.close();
  expect(await names()).toEqual(["scheduled", "waiting"]);
});
