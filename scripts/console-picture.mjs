// Makes docs/images/console.png from the built command's demo.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { launchChromium } from "./chromium.mjs";

const demo = spawn(process.execPath, ["dist/cli/main.js", "demo", "--console", "--no-open"], { stdio: [0, "pipe", 2] });
const browser = await launchChromium();
try {
  const [link] = /http\S+/.exec(await once(demo.stdout, "data"));
  const page = await browser.newPage({ viewport: { width: 1440, height: 1210 }, deviceScaleFactor: 1.25 });
  await page.goto(link);
  await page.getByRole("link", { name: "Cart totals" }).click();
  await page.getByRole("button", { name: "Inspect step 5" }).waitFor();
  await page.screenshot({ path: "docs/images/console.png" });
} finally {
  demo.kill();
  await browser.close();
}
