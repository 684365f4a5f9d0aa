import type { Locator } from "playwright-core";
import { expect } from "vitest";
import { agent, tool, workflow } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { helper, served, TOKEN } from "../server/served.ts";
import { lacks } from "../support/programs.ts";
import { test } from "../support/world.ts";
import { press, sees, visit } from "./browser.ts";

/** Scrolls a box, and waits until the page has heard of it. */
const scroll = (box: Locator, top: number) =>
  box.evaluate(
    (element, top) =>
      new Promise((resolve) => {
        element.addEventListener("scroll", () => element.scrollTop === top && resolve(top));
        element.scrollTop = top;
      }),
    top,
  );
const isAt = (box: Locator, top: number) => expect.poll(() => box.evaluate((element) => element.scrollTop)).toBe(top);

test.skipIf(lacks("chromium"))(
  "Back returns to the same place, from a step, a child or a session",
  async ({ world }) => {
    const model = scriptedModel(({ step }) =>
      step < 80 ? { calls: [{ name: step ? "count" : "ask", input: { step } }] } : { text: "The end." },
    );
    const tools = [
      tool({ name: "count", description: "Counts.", run: () => "ok" }),
      workflow({ name: "ask", run: async (_, ctx) => (await ctx.spawn(helper, "Hi.")).text }),
    ];
    const agents = [helper, agent({ name: "counter", model, tools })];
    const { url, operator } = await served(world, { store: ":memory:", agents });
    await operator.session("long").run("Count.", { agent: "counter" });
    await Promise.all(Array.from({ length: 55 }, (_, n) => operator.session(`s${n}`).run("Hello.")));

    const page = await visit(`${url}/#token=${TOKEN}`);
    const list = page.getByRole("main");
    const talk = page.getByRole("region", { name: "Conversation" });
    await press(page, "Show older sessions");
    await sees(page, "Count.");
    await scroll(list, 700);
    await page.getByRole("link", { name: "Count." }).dispatchEvent("click");
    await talk.getByRole("button", { name: "Show earlier" }).click();
    await talk.locator(".message").waitFor();
    await talk.locator("summary").first().click();
    await scroll(talk, 60);

    await press(page, "Inspect step 2");
    await press(page, "Exact body");
    await page.goBack();
    await page.getByRole("dialog").waitFor({ state: "detached" });
    await isAt(talk, 60);
    await expect.poll(() => page.locator(":focus").getAttribute("aria-label")).toBe("Inspect step 2");
    await page.goForward();
    await page.reload();
    await page.getByRole("button", { name: "Exact body", pressed: true }).waitFor();
    await press(page, "Close");
    await expect.poll(() => page.url()).not.toContain("request=");
    await isAt(talk, 60);

    await talk.locator(".child a").click();
    await sees(page, "child of");
    await page.goBack();
    await talk.getByText("Count.").waitFor();
    await isAt(talk, 60);
    expect(await talk.locator("details[open]").count()).toBe(1);

    await page.goBack();
    await page.getByRole("link", { name: "Count." }).waitFor();
    await isAt(list, 700);
    await page.locator("a:focus").getByText("Count.").waitFor();
  },
);
