import { expect } from "vitest";
import { lacks } from "../support/programs.ts";
import { test, until } from "../support/world.ts";
import { expectAccessible, press, sees, serving, visit } from "./browser.ts";

test.skipIf(lacks("chromium"))(
  "the demo fills each page, all are accessible, and the inbox works on a phone",
  async ({ world }) => {
    const page = await visit((await serving(world, "demo", "--console", "--no-open")).link);
    const listed = () => expect.poll(() => page.locator("tbody a").allInnerTexts());
    const go = (name: string | RegExp) => page.getByRole("link", { name }).click();

    await page.getByLabel("Kind of failure").selectOption("limit-cost");
    await listed().toEqual(["Audit every week of last year."]);
    await expectAccessible(page);
    await page.getByLabel("Tenant").selectOption("acme");
    await go("Clear the filters");
    await page.getByLabel("State").selectOption("waiting");
    await listed().toHaveLength(3);
    await page.keyboard.press("/");
    await page.keyboard.type("CART");
    await listed().toHaveLength(1);
    await go(/^Cart totals/);
    await sees(page, "return round(sum(");
    await expectAccessible(page);
    await press(page, "Step 4");
    await sees(page, "The cache broke here.");
    await expectAccessible(page);
    await press(page, "Close");
    await until(() => !page.url().includes("request="));

    await go("Usage");
    await page.getByRole("button", { name: "Cached share" }).click();
    await sees(page, "Cached share by day");
    await press(page, "Version");
    await page.getByRole("row", { name: /^coder 1\.4 .* \d+%/ }).waitFor();
    await expectAccessible(page);

    await page.setViewportSize({ width: 360, height: 700 });
    await go("Inbox");
    await sees(page, "Which region");
    await expectAccessible(page);
    expect(await page.evaluate("document.querySelector('main').scrollWidth")).toBe(360);
    for (const answer of ["Asia", "It happened", "Deny"]) {
      await press(page, answer);
      await page.getByRole("button", { name: answer, disabled: true }).waitFor();
    }
    await sees(page, "Nothing waits for you");
    await page.evaluate("location.hash = '/sessions/northwind/weekly-report'");
    await sees(page, "Answered by operator: Asia");
    await page.evaluate("location.hash = '/sessions?search=cart'");
    await go(/^Cart totals/);
    await sees(page, "I did not deploy.");
  },
);
