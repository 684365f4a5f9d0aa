import { expect } from "vitest";
import { never, test as scene } from "../cli/fixtures.ts";
import { modelFlags } from "../server/rpc/client.ts";
import { inOrder, say as reply } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { until } from "../support/world.ts";
import { press, say, sees, serving, visit } from "./browser.ts";

const test = scene.skipIf(lacks("chromium"));

test("a person tries a failed turn again, interrupts another, and replays on another model", async ({
  world,
  server,
}) => {
  server.script = (request) => (request.index === 2 ? never() : inOrder({ status: 401 }, reply("Back."))(request));
  const page = await visit((await serving(world, "console", "--no-open", ...modelFlags(server))).link);
  await press(page, "New session");
  await say(page, "Hello.");
  await press(page, "Try again");
  await sees(page, "Back.");
  await say(page, "Go on.");
  await until(() => server.requests.length === 3);
  await press(page, "Interrupt");
  await sees(page, "The turn was interrupted");
  await page.getByRole("button", { name: "Interrupt" }).waitFor({ state: "detached" });

  await press(page, "Inspect step 1");
  await press(page, "Replay");
  await page.getByLabel("Model", { exact: true }).fill("compatible/other");
  await press(page, "Replay from step 1");
  await sees(page, "The first difference is at step 1");
  expect(server.requests.at(-1)?.body.model).toBe("other");
});

test("with --no-run, a message waits for another process, whose answer then shows", async ({ world, server, run }) => {
  server.script = inOrder(reply("First."), reply("Second."));
  await run("Hello.").exits(0);
  const page = await visit((await serving(world, "console", "--no-open", "--no-run")).link);
  await page.getByRole("link", { name: "Hello." }).click();
  await say(page, "And again.");
  await sees(page, "And again.");
  await sees(page, "No process is running this session");
  expect(server.requests).toHaveLength(1);
  await world.perdure("resume", "s").exits(0);
  await sees(page, "Second.");
  await page.getByText("No process is running").waitFor({ state: "detached" });
  expect(await page.locator(".message").allInnerTexts()).toEqual(["Hello.", "And again."]);
});
