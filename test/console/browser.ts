import axe from "axe-core";
import type { Browser, Page } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { launchChromium } from "../../scripts/chromium.mjs";
import { afterFile } from "../support/test-file.ts";
import { until, type World } from "../support/world.ts";

let launching: Promise<Browser> | undefined;

/** One Chromium for each test file. */
function launch(): Promise<Browser> {
  // The shell is the same engine without a browser's toolbars, which take most of a second for each window.
  const browser = launchChromium(["chromium-headless-shell", "chromium"]);
  afterFile(async () => {
    launching = undefined;
    await (await browser).close();
  });
  return browser;
}

/** A tab of its own on a link. The test fails if the page throws, or asks anything of an origin but these. */
export async function visit(link: string, ...others: string[]): Promise<Page> {
  launching ??= launch();
  const page = await (await (await launching).newContext({ reducedMotion: "reduce" })).newPage();
  page.context().setDefaultTimeout(90_000);
  const origins = [link, ...others].map((url) => new URL(url).origin);
  const faults: string[] = [];
  page.on("pageerror", ({ message }) => faults.push(message));
  page.on(
    "requestfinished",
    (request) => origins.includes(new URL(request.url()).origin) || faults.push(request.url()),
  );
  onTestFinished(async () => {
    await page.context().close();
    expect(faults).toEqual([]);
  });
  await page.goto(link);
  return page;
}

/** Starts a command that serves the console, and gives the link that it prints. */
export async function serving(world: World, ...args: string[]) {
  const process = world.perdure(...args);
  const link = await until(() => /Console: (\S+)/.exec(process.output.stdout)?.[1]);
  return { process, link };
}

export const press = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).click();
export const sees = (page: Page, text: string | RegExp) =>
  page.getByText(text).filter({ visible: true }).first().waitFor();

export async function say(page: Page, words: string): Promise<void> {
  await page.getByRole("textbox", { name: "Message" }).fill(words);
  await page.keyboard.press("Enter");
}

/** Keeps the next such request from the server, until the function that it gives is called. */
export async function holdBack(page: Page, url: string): Promise<() => void> {
  let release = () => {};
  const released = new Promise<void>((resolve) => {
    release = resolve;
  });
  await page.route(url, (route) => released.then(() => route.continue()), { times: 1 });
  return release;
}

/** Checks the page as it stands, with the light colours and the dark. An app's frame is its maker's. */
export async function expectAccessible(page: Page): Promise<void> {
  if (await page.evaluate("typeof axe === 'undefined'")) await page.evaluate(axe.source);
  for (const [colorScheme, only] of [["light"], ["dark", ["color-contrast", "link-in-text-block"]]] as const) {
    await page.emulateMedia({ colorScheme });
    const options = JSON.stringify({ iframes: false, runOnly: only, resultTypes: ["violations"] });
    const { violations } = await page.evaluate<axe.AxeResults>(`axe.run(${options})`);
    const found = violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
    expect(found, `${page.url()}, ${colorScheme}`).toEqual([]);
  }
}
