import { getEventListeners } from "node:events";
import { expect, onTestFinished, vi } from "vitest";
import { openHost } from "../../src/host/open.ts";
import { workflow } from "../../src/index.ts";
import { test } from "../support/world.ts";

const double = workflow({ name: "double", run: (input) => 2 * Number(input) });

async function runningHost() {
  const { host, run } = await openHost({ store: ":memory:", agents: [double] });
  onTestFinished(() => host.runtime.close());
  await run();
  return host;
}

test("a message is a workflow's input, even after one to a session that a program created", async () => {
  const host = await runningHost();
  await host.runtime.session(double, "programs").create();
  for (const name of ["programs", "hosts"]) {
    await host.session(name).send("21", { id: "first" });
    expect(await host.session(name).result({ id: "first" })).toMatchObject({ status: "completed", output: 42 });
  }
});

test("a wait for a result leaves no listener on the signal that lives as long as the runtime", async () => {
  const host = await runningHost();
  const combine = vi.spyOn(AbortSignal, "any");
  onTestFinished(() => combine.mockRestore());
  await host.session("s").send("1");
  await host.session("s").result();
  expect(combine.mock.results.map(({ value }) => getEventListeners(value, "abort"))).toEqual([[]]);
});
