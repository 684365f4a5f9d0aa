// Whether the console slows as a store grows. Lists and charts are timed at the server, and a session in Chromium.
// The stores are SQLite in memory, since filling them on disk would take minutes.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { agent, tool } from "../../dist/index.js";
import { createServer } from "../../dist/server/index.js";
import { scriptedModel } from "../../dist/testing/index.js";
import { launchChromium } from "../../scripts/chromium.mjs";
import { median } from "../arena.mjs";

const TOKEN = randomUUID();
const DAY = 86_400_000;
const BATCH = 5000;
const usage = { inputTokens: 900, outputTokens: 50, cost: 0.01 };

const counter = (steps) =>
  agent({
    name: "counter",
    model: scriptedModel(({ step }) =>
      step < steps - 1 ? { calls: [{ name: "count", input: { step } }], usage } : { text: "The end.", usage },
    ),
    tools: [tool({ name: "count", description: "Counts.", run: ({ step }) => `${step}` })],
    limits: { steps },
  });

const serve = () => createServer({ store: ":memory:", agents: [counter(1)], token: TOKEN, concurrency: 0 });

/** One session is run, and its log is copied for the rest, spread over a month and ten tenants. */
async function filled(count) {
  const server = await serve();
  const { store } = server.runtime;
  await server.runtime.session(counter(1), "original").run("Count.");
  const original = await store.find("default", { name: "original" });
  const events = await store.read(original, 0);
  const copy = (n) => {
    const time = Date.now() - (1 + (n % 30)) * DAY;
    const place = { tenant: `tenant-${n % 10}`, id: randomUUID(), name: `s${n}` };
    return { ...place, index: original.index, events: events.map((event) => ({ ...event, time })) };
  };
  for (let done = 0; done < count; done += BATCH) {
    await store.create(Array.from({ length: Math.min(BATCH, count - done) }, (_, n) => copy(done + n)));
  }
  return server;
}

async function ask(server, path) {
  const headers = { authorization: `Bearer ${TOKEN}` };
  const response = await server.fetch(new Request(`http://localhost/v1/console/${path}`, { headers }));
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** The two take turns, so that both meet the same noise. */
async function compare(label, [small, large], rounds, work, target = "target: at most 2x") {
  const times = [[], []];
  for (let round = 0; round < rounds; round++) {
    for (const [side, subject] of [small, large].entries()) times[side].push(await timed(() => work(subject)));
  }
  const [baseline, figure] = times.map(median);
  const shown = [baseline, figure].map((time) => `${time.toFixed(1).padStart(9)} ms`).join("");
  console.log(`${label.padEnd(30)}${shown}  ${(figure / baseline).toFixed(2)}x (${target})`);
}

console.log(`${"sessions in the store".padEnd(30)}${"1,000".padStart(12)}${"100,000".padStart(12)}`);
const servers = [await filled(1000), await filled(100_000)];
const charts = async (server) => {
  for (const by of ["day", "tenant", "agent", "agent,version"]) await ask(server, `usage?by=${by}`);
};
await compare("session list", servers, 41, (server) => ask(server, "sessions"));
await compare("one tenant's list", servers, 41, (server) => ask(server, "sessions?tenant=tenant-3"));
await compare("a search that finds nothing", servers, 5, (server) => ask(server, "sessions?search=none"), "no target");
const day = new Date(Date.now() - 15 * DAY).toISOString().slice(0, 10);
const oneDay = `since=${day}&until=${day}`;
await compare("failed sessions", servers, 41, (server) => ask(server, "sessions?failed=true"));
await compare(
  "one day's list",
  servers,
  41,
  (server) => ask(server, `sessions?${oneDay}&tenant=tenant-4`),
  "no target",
);
await compare("a page of a search in text", servers, 11, (server) => ask(server, "sessions?said=none"));
const counted = async (server) => {
  while ((await ask(server, "usage")).partial) await sleep(1000);
};
await compare("charts, the first time ever", servers, 1, charts, "no target: they show what is counted so far");
await compare("then, until they are whole", servers, 1, counted, "no target: it reads every log");
await compare("charts", servers, 21, charts);
const bySession = (range) => (server) => ask(server, `usage?by=session&largest=cost&limit=50&${range}`);
await compare("by model and user", servers, 21, (server) => ask(server, "usage?by=model,user"));
await compare("one day by session", servers, 11, bySession(oneDay), "no target: it adds up the day's sessions");
await compare("every day by session", servers, 5, bySession(""), "no target: it adds up every session");
await Promise.all(servers.map((server) => server.close()));

console.log(`\n${"steps in the session".padEnd(30)}${"100".padStart(12)}${"10,000".padStart(12)}`);
const server = await serve();
for (const steps of [100, 10_000]) await server.runtime.session(counter(steps), `s${steps}`).run("Count.");
const browser = await launchChromium();
const page = await browser.newPage();
const url = await server.listen();
await page.goto(`${url}/#token=${TOKEN}`);
await page.getByRole("table").waitFor();
await compare("opening it in Chromium", [100, 10_000], 7, async (steps) => {
  await page.goto("about:blank");
  await page.goto(`${url}/#/sessions/default/s${steps}`);
  await page.waitForFunction((last) => document.querySelector(`[aria-label="Inspect step ${last}"]`), steps);
});
await browser.close();
await server.close();
