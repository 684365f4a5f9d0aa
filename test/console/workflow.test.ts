import { expect } from "vitest";
import { workflow } from "../../src/index.ts";
import { served, TOKEN } from "../server/served.ts";
import { lacks } from "../support/programs.ts";
import { test } from "../support/world.ts";
import { expectAccessible, press, sees, visit } from "./browser.ts";

test.skipIf(lacks("chromium"))("a workflow shows its steps, retries and maps, and is retried", async ({ world }) => {
  let isBroken = true;
  const mailing = workflow({
    name: "mailing",
    async run(_, ctx) {
      const connect = ({ attempt }: { attempt: number }) => {
        if (attempt < 3) throw new Error(`Refused, time ${attempt}.`);
      };
      await ctx.step("connect", connect, { retry: { attempts: 3, delay: 1 } });
      const send = (to: number) => {
        if (to === 59 && isBroken) throw new Error("No such mailbox.");
      };
      const all = Array.from({ length: 60 }, (_, to) => to);
      await ctx.map(all, (to, item) => item.step("send", () => send(to), { input: { to } }), { concurrency: 1 });
    },
  });
  const { url, operator } = await served(world, { store: ":memory:", agents: [mailing] });
  await operator.session("s").run("{}");
  const page = await visit(`${url}/#token=${TOKEN}`);
  await page.getByRole("table").getByRole("link").click();
  await press(page, "Workflow");
  await page.getByText("2 retries").click();
  await sees(page, "Refused, time 2.");
  await sees(page, "60 items of send");
  await expectAccessible(page);

  await page.getByRole("link", { name: "1 failed item" }).click();
  await page.getByRole("link", { name: /^Item 59/ }).waitFor();
  await sees(page, "No such mailbox.");
  await press(page, "All 60");
  await sees(page, "Page 1 of 2");
  await press(page, "Next");
  await page.getByRole("link", { name: /^Item 50 / }).click();
  await page.getByRole("heading", { name: /Item 50$/ }).waitFor();
  await page.goBack();
  await sees(page, "Page 2 of 2");

  isBroken = false;
  await press(page, "Retry");
  await page.getByRole("link", { name: /^Map 1.*Done$/ }).waitFor();
  await page.locator("summary", { hasText: "connect" }).getByText("kept from the run before").waitFor();
  expect(await page.getByLabel("Run").locator("option").allInnerTexts()).toEqual([
    expect.stringMatching(/Failed$/),
    expect.stringMatching(/^mailing/),
  ]);
});
