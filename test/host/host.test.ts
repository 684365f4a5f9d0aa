import { getEventListeners } from "node:events";
import { expect, onTestFinished, vi } from "vitest";
import { LocalHost } from "../../src/host/local-host.ts";
import { openHost } from "../../src/host/open.ts";
import { workflow } from "../../src/index.ts";
import { inOrder, startModelServer } from "../support/model-server.ts";
import { test, until } from "../support/world.ts";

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

test("a change of model waits for the release of a session whose turn has failed", async ({ world }) => {
  const { url } = await startModelServer(inOrder({ status: 401 }));
  const host = await LocalHost.open({ store: ":memory:" });
  onTestFinished(() => host.runtime.close());
  const flags = { agent: world.module('export default { name: "own" };'), baseUrl: url, cwd: world.workspace };
  const { session } = await host.launch("s", { ...flags, model: "compatible/mock" });
  expect((await session.run("Go.")).status).toBe("failed");

  // It is held as it is between the failure's commit and the release.
  const { store } = host.runtime;
  const row = await host.session("s").row();
  const { epoch } = Object(await store.claim(row));
  const find = vi.spyOn(store, "find");
  const opening = host.open("s", { ...flags, model: "compatible/other" });
  const isPolling = until(() => find.mock.calls.length > 20);
  await Promise.all([opening, isPolling.then(() => store.abandon(row, epoch))]);
  expect((await host.session("s").setup()).model).toBe("compatible/other");
});
