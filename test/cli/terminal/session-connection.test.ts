import { expect, onTestFinished, test } from "vitest";
import type { Screen } from "../../../src/cli/terminal/screen.ts";
import { SessionConnection } from "../../../src/cli/terminal/session-connection.ts";
import type { Block } from "../../../src/cli/terminal/view/layout.ts";
import { LocalHost } from "../../../src/host/local-host.ts";
import { agent } from "../../../src/index.ts";
import { scriptedModel } from "../../../src/testing/index.ts";

test("a terminal whose session was renamed elsewhere says so once, and sends nothing to the old name", async () => {
  const host = await LocalHost.open({ store: ":memory:" });
  const model = scriptedModel(() => ({ text: "Done." }));
  await host.runtime.session(agent({ name: "a", model }), "old").run("Go.");
  const lines: string[] = [];
  const screen = { print: (block: Block) => lines.push(...block({ width: 200, unfolded: false })), draw() {} };
  const nothing = async () => {};
  const connection = new SessionConnection(host.session("old"), screen as unknown as Screen, nothing, nothing);
  onTestFinished(() => {
    connection.close();
    return host.runtime.close();
  });
  await connection.open();

  await host.session("old").rename("new");
  await connection.refresh();
  await expect(connection.send("More.")).rejects.toThrow(/old was renamed or deleted.*\/resume/);
  expect(lines.filter((line) => line.includes("old"))).toEqual([expect.stringContaining("was renamed or deleted")]);
  expect(await host.session("old").exists()).toBe(false);
});
