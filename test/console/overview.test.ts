import { readFile } from "node:fs/promises";
import { expect } from "vitest";
import { agent, type Model } from "../../src/index.ts";
import { usage } from "../../src/observe/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { systemClock } from "../../src/tools/clock.ts";
import { served, TOKEN } from "../server/served.ts";
import { lacks } from "../support/programs.ts";
import { test as inWorld, until } from "../support/world.ts";
import { expectAccessible, press, sees, visit } from "./browser.ts";

const test = inWorld.skipIf(lacks("chromium"));

const costing = (name: string, cost: number) =>
  agent({
    name,
    model: scriptedModel(() => ({ text: "Done.", usage: { inputTokens: 10, cost } }), { id: `scripted/${name}` }),
  });

test("one day's cost opens down to its sessions by keyboard, exports as text, and is never stale", async ({
  world,
}) => {
  let now = Date.parse("2020-03-01T12:00Z");
  const [cheap, dear] = [costing("cheap", 1), costing("dear", 5)];
  const clock = { ...systemClock, now: () => now };
  const { url, server } = await served(world, { store: ":memory:", agents: [cheap, dear], clock });
  await server.runtime.session(cheap, "early").run("Early.");
  now += 86_400_000;
  await server.runtime.session(cheap, "early").run("Again.");
  await server.runtime.session(dear, "late", { owner: "ada" }).run('=SUM(A1), "quoted";@x');

  const page = await visit(`${url}/#token=${TOKEN}`);
  const rows = () => expect.poll(() => page.locator("tbody a, tbody .number:not(.wide)").allInnerTexts());
  await page.getByRole("link", { name: "Usage" }).click();
  await page.getByLabel("From").fill("2020-03-01");
  await page.getByLabel("To", { exact: true }).fill("2020-03-03");
  await page.getByRole("link", { name: "Mar 3, 2020: $0.00" }).press("ArrowLeft");
  await expectAccessible(page);
  await page.keyboard.press("Enter");
  await rows().toEqual(['=SUM(A1), "quoted";@x', "$5.00", "Early.", "$1.00"]);
  expect((await usage(server.runtime, { since: "2020-03-02", until: "2020-03-02" })).total.cost).toBe(6);
  await page.getByRole("button", { name: "Cost $6.00" }).waitFor();

  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Export CSV")]);
  expect((await readFile(await download.path(), "utf8")).split("\r\n").slice(1)).toEqual([
    `"default","late","'=SUM(A1), ""quoted"";'@x",5,10,0,0,1,0,0,0`,
    `"default","early","Early.",1,10,0,0,1,0,0,0`,
    "",
  ]);

  await page.setViewportSize({ width: 320, height: 640 });
  await press(page, "User");
  await page.getByRole("link", { name: "(no user)" }).click();
  await rows().toEqual(["Early.", "$1.00"]);
  expect(await page.evaluate("document.querySelector('main').scrollWidth")).toBe(320);
  expect((await page.getByLabel("Agent").boundingBox())?.height).toBeLessThan(50);
  await page.goBack();
  await rows().toEqual(["ada", "$5.00", "(no user)", "$1.00"]);

  let isSlow = true;
  await page.route(/model=/, (route) => until(() => !isSlow).then(() => route.continue()));
  await page.getByLabel("Model").selectOption("scripted/dear");
  await sees(page, "Loading…");
  expect(await page.getByRole("main").innerText()).not.toContain("$");
  isSlow = false;
  await rows().toEqual(["ada", "$5.00"]);
  await expect.poll(() => page.getByLabel("Model").locator("option").count()).toBe(3);
  await page.route(/agent=/, (route) =>
    route.fulfill({ status: 500, json: { error: { code: "x", message: "Disk full." } } }),
  );
  await page.getByLabel("Agent").selectOption("dear");
  await sees(page, "Disk full.");
  expect(await page.getByRole("main").innerText()).not.toContain("$");
});

test("usage opens on tokens when no model has a price", async ({ world }) => {
  const { url, operator } = await served(world, { store: ":memory:" });
  await operator.session("s").run("Hello.");
  const page = await visit(`${url}/#token=${TOKEN}`);
  await page.getByRole("link", { name: "Usage" }).click();
  await page.getByRole("button", { name: "Tokens 100", pressed: true }).waitFor();
  await press(page, "Cost No price");
  await sees(page, "Cost by day");
});

test("an open step follows its reply and says why it failed, and the session is found and read on a phone", async ({
  world,
}) => {
  let end: ((error?: Error) => void) | undefined;
  const steady = costing("steady", 2);
  const scripted = scriptedModel(() => ({ text: " and the rest.", usage: { outputTokens: 77, cost: 3 } }));
  const model: Model = {
    ...scripted,
    async reply(prompt, options) {
      options.onDelta({ type: "delta", kind: "text", text: "The first half" });
      await new Promise<void>((resolve, reject) => (end = (error) => (error ? reject(error) : resolve())));
      return scripted.reply(prompt, options);
    },
  };
  const finish = async (error?: Error) => {
    const ending = await until(() => end);
    end = undefined;
    ending(error);
  };
  const { url, operator } = await served(world, {
    store: ":memory:",
    agents: [agent({ name: "slow", model }), steady],
  });
  await operator.session("fine").run("Fine.", { agent: "steady" });
  await operator.session("fine").run("Mind the gap.");
  await operator.session("report").send("Write the quarterly report for the board.");

  const page = await visit(`${url}/#token=${TOKEN}`);
  const step = page.getByRole("dialog");
  await page.getByRole("link", { name: "Write the quarterly" }).click();
  await press(page, "Step 1");
  await step.getByText("The first half").waitFor();
  await finish();
  await step.getByText("77", { exact: true }).waitFor();
  await press(page, "Close");
  await until(() => !page.url().includes("request="));
  await operator.session("report").send("More.");
  await press(page, "Step 2");
  await step.getByText("The model is replying").waitFor();
  await finish(new Error("No power."));
  await step.getByRole("alert").getByText("No power.").waitFor();
  await press(page, "Close");
  await until(() => !page.url().includes("request="));

  await page.setViewportSize({ width: 320, height: 640 });
  await page.getByRole("button", { name: "Try again" }).waitFor();
  expect((await page.getByRole("heading", { level: 1 }).boundingBox())?.width).toBeGreaterThan(250);
  const listed = () => expect.poll(() => page.locator("tbody tr").allInnerTexts());
  await page.getByRole("link", { name: "Sessions" }).click();
  await page.getByLabel("State").selectOption("failed");
  await listed().toEqual([expect.stringMatching(/quarterly.*Failed.*\$3\.00/s)]);
  await page.getByLabel("State").selectOption("");
  await page.getByRole("searchbox").fill("THE GAP");
  await listed().toEqual([expect.stringMatching(/^Fine\..*Mind the gap\./s)]);
  await page.getByLabel("Updated to").fill("2020-01-01");
  await sees(page, "No session matches");
});
