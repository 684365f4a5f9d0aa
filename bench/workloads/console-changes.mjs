// Whether the console's Changes view slows as a session changes more files. It is timed in Chromium, from a blank page
// until the list and every diff on the screen are drawn.

import { randomUUID } from "node:crypto";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { codingAgent } from "../../dist/coding/index.js";
import { createServer } from "../../dist/server/index.js";
import { scriptedModel } from "../../dist/testing/index.js";
import { launchChromium } from "../../scripts/chromium.mjs";
import { median, target } from "../arena.mjs";

const SIZES = [5, 500];
const ROUNDS = 11;

const root = mkdtempSync(join(tmpdir(), "perdure-changes-"));
process.env.PERDURE_HOME = join(root, "home");
const token = randomUUID();

/** One command changes 2 of the 200 lines in each file. No two files are alike. */
async function changed(count) {
  const workspace = join(root, `${count}`);
  mkdirSync(workspace);
  for (let file = 0; file < count; file++) {
    const lines = Array.from({ length: 200 }, (_, line) => `export const value${line} = "old ${file}";\n`);
    writeFileSync(join(workspace, `file-${file}.ts`), lines.join(""));
  }
  const calls = [{ name: "bash", input: { command: "sed -i '50s/old/new/; 150s/old/new/' *.ts" } }];
  const coder = codingAgent({ workspace, model: scriptedModel(({ step }) => (step ? { text: "Done." } : { calls })) });
  const server = await createServer({ store: join(root, `${count}.db`), agents: [coder], token });
  await server.runtime.session(coder, "s").run("Change them.");
  return { count, server, url: await server.listen(), times: [] };
}

function isDrawn(count) {
  const waiting = [...document.querySelectorAll(".file [aria-busy=true]")];
  const isOnScreen = (box) => box.getBoundingClientRect().top < innerHeight;
  return document.querySelectorAll(".file-list li").length === count && !waiting.some(isOnScreen);
}

const sides = [];
for (const count of SIZES) sides.push(await changed(count));
const browser = await launchChromium();
const page = await browser.newPage();
for (const { url } of sides) {
  await page.goto(`${url}/#token=${token}`);
  await page.getByRole("table").waitFor();
}
// The two take turns, so that both meet the same noise.
for (let round = 0; round < ROUNDS; round++) {
  for (const { count, url, times } of sides) {
    await page.goto("about:blank");
    const start = performance.now();
    await page.goto(`${url}/#/sessions/default/s?view=changes`);
    await page.waitForFunction(isDrawn, count);
    times.push(performance.now() - start);
  }
}
const [few, many] = sides.map(({ times }) => median(times));
for (const { count, times } of sides) console.log(`a diff of ${count} files opens in ${median(times).toFixed(0)} ms`);
target("500 files against 5", many / few, 2);
await browser.close();
for (const { server } of sides) await server.close();
rmSync(root, { recursive: true, force: true });
