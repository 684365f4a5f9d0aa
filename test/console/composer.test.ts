import { expect } from "vitest";
import { served, TOKEN } from "../server/served.ts";
import { lacks } from "../support/programs.ts";
import { test } from "../support/world.ts";
import { holdBack, press, say, sees, visit } from "./browser.ts";

test.skipIf(lacks("chromium"))(
  "each message is sent once, whatever is typed meanwhile, and a draft outlives a reload",
  async ({ world }) => {
    const { url, operator } = await served(world);
    await operator.session("s").run("One.");
    const page = await visit(`${url}/#token=${TOKEN}`);
    await page.getByRole("link", { name: "One." }).click();
    const box = page.getByRole("textbox", { name: "Message" });
    const holds = (text: string) => expect.poll(() => box.inputValue()).toBe(text);
    const isLogged = (text: string) => page.locator(".message").getByText(text).waitFor();

    const release = await holdBack(page, "**/messages");
    await say(page, "Two.");
    await page.keyboard.type("Three.\nFou");
    await sees(page, "Sending: Two. · Three.");
    release();
    await isLogged("Three.");
    await page.locator(".unsent").waitFor({ state: "detached" });
    await page.reload();
    await holds("Fou");

    // The server takes this one, but its reply is lost.
    await page.route("**/messages", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await say(page, "Four.");
    await sees(page, "Not confirmed: Four.");
    await page.reload();
    await press(page, "Send again");
    await page.locator(".unsent").waitFor({ state: "detached" });

    const refusal = { status: 429, json: { error: { code: "quota", message: "The quota is used up." } } };
    await page.route("**/messages", (route) => route.fulfill(refusal), { times: 1 });
    await say(page, "Five.");
    await sees(page, "The quota is used up.");
    await holds("Five.");
    await page.keyboard.press("Enter");
    await isLogged("Five.");
    expect(await page.locator(".message").allInnerTexts()).toEqual(["One.", "Two.", "Three.", "Four.", "Five."]);
  },
);
