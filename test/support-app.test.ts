import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { freePort } from "../src/cluster/local-postgres.ts";
import { press, say, sees, visit } from "./console/browser.ts";
import { lacks } from "./support/programs.ts";
import { test as inWorld, PROJECT, until } from "./support/world.ts";

const test = inWorld.skipIf(lacks("chromium"));

test("the support app shows each word once and pays once, through a reload and two kills", async ({ world }) => {
  async function start(port: string, pace: string) {
    const app = join(PROJECT, "examples/support/server.mjs");
    // The bank answers long after the test has ended, so the kill always comes between the payment and its answer.
    const flags = ["--port", port, "--pace", pace, "--latency", "3600000", "--data", world.path("data")];
    const server = world.start(process.execPath, app, ...flags);
    return { server, url: await until(() => /http:\S+/.exec(server.output.stdout)?.[0]) };
  }
  let { server, url } = await start(String(await freePort()), "500");
  async function crash() {
    await server.kill();
    await sees(page, "Reconnecting");
    ({ server } = await start(new URL(url).port, "0"));
  }
  const [page, staff] = await Promise.all([visit(`${url}?as=customer-a`), visit(`${url}?as=staff`)]);
  const isIdle = () => page.getByRole("button", { name: "Regenerate" }).waitFor();
  const shown = () => page.locator("article p").allTextContents();

  await say(page, "Can I return things?");
  await sees(page, "You");
  await page.reload();
  await sees(page, "You can");
  await crash();
  await isIdle();
  expect(await shown()).toEqual(["Can I return things?", expect.stringMatching(/^You can(?!.*You can).*a PDF\.$/)]);

  await say(page, "A refund, please.");
  await sees(page, "refund A-17 $240: waiting for our staff");
  await staff.getByLabel("Dollars").fill("200");
  await press(staff, "Approve");
  await world.written("data/refunds.jsonl");
  await crash();
  await sees(page, "We have refunded $200.");
  await isIdle();
  const refund = ["Let me find your order.", "orders: done", "refund A-17 $200: done", "We have refunded $200."];
  expect((await shown()).slice(2)).toEqual(["A refund, please.", ...refund]);
  expect(world.read("data/refunds.jsonl")).toMatch(/^[^\n]*"order":"A-17","dollars":200\}\n$/);

  await page.goto(`${url}?as=customer-b`);
  await say(page, "My invoice, please.");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download the PDF").click()]);
  const buffer = readFileSync(await download.path());
  expect(String(buffer)).toMatch(/^%PDF.*Invoice B-42/s);
  await isIdle();
  await page.getByLabel("Attach a PDF").setInputFiles({ name: "mine.pdf", mimeType: "application/pdf", buffer });
  await press(page, "Send");
  await sees(page, "I have your PDF");
  const prying = await fetch(`${url}v1/chat/customer-a`, { headers: { "x-demo-user": "customer-b" } });
  expect([await prying.text(), ...(await shown())].join()).not.toContain("A-17");
});
