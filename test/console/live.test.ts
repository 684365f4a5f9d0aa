import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished } from "vitest";
import { agent, content, tool, workflow } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { agentWith, never, test as scene } from "../cli/fixtures.ts";
import { served, TOKEN } from "../server/served.ts";
import { call, say as reply, steps } from "../support/model-server.ts";
import { lacks } from "../support/programs.ts";
import { cited } from "../support/replies.ts";
import { until } from "../support/world.ts";
import { expectAccessible, press, say, sees, serving, visit } from "./browser.ts";

const test = scene.skipIf(lacks("chromium"));

test("a person starts a run, approves, steers, inspects a step, and outlasts a killed server", async ({
  world,
  server,
}) => {
  const flags = [
    ...agentWith(world, 'approval: true, run: () => (mark("acted"), "acted")'),
    "-m",
    "compatible/mock",
    "--base-url",
    server.url,
  ];
  const streams = { events: [{ choices: [{ index: 0, delta: { content: "Half a tho" } }] }], end: "stall" } as const;
  server.script = ({ index }) =>
    [call("act", { what: "the deed" }), { ...streams, events: [...streams.events] }][index] ?? reply("All **done**.");
  const first = await serving(world, "serve", "--port", "0", ...flags);
  const page = await visit(first.link);
  await sees(page, "No sessions yet");
  expect(page.url()).not.toContain("token");

  await press(page, "New session");
  await say(page, "Do the deed.");
  await page.getByRole("article").getByText("the deed").waitFor();
  expect(world.exists("effects")).toBe(false);
  await press(page, "Approve");
  await sees(page, "Half a tho");
  await say(page, "And be brief.");
  await page.locator(".message").getByText("And be brief.").waitFor();

  await first.process.kill();
  await sees(page, "Reconnecting");
  const [, port = "", token = ""] = /:(\d+)\/#token=(.+)/.exec(first.link) ?? [];
  world.env.PERDURE_TOKEN = token;
  world.perdure("serve", "--port", port, ...flags);
  await page.locator("strong").getByText("done").first().waitFor();
  await page.getByRole("region", { name: "Timeline" }).getByText("Crash", { exact: true }).waitFor();
  await page.getByText("Reconnecting").waitFor({ state: "detached" });
  expect(await page.locator(".message").allInnerTexts()).toEqual(["Do the deed.", "And be brief."]);
  expect(await page.getByText("Half a tho").count()).toBe(0);
  expect(world.read("effects")).toBe("acted\n");

  await press(page, "Inspect step 2");
  await page.locator(".prompt .cached").getByText("Do the deed.").first().waitFor();
  await press(page, "Exact body");
  expect(await page.locator("dialog pre").innerText()).toBe(server.requests[2]?.raw);
  await page.keyboard.press("Escape");
  await until(() => !page.url().includes("request="));
});

test("perdure console replays a step on other instructions with no effect, and forks from it", async ({
  world,
  server,
  run,
}) => {
  server.script = steps(call("act"), reply("As recorded."));
  await run("Act.", ...agentWith(world, 'run: () => (mark("acted"), "acted")')).exits(0);
  const { link, process } = await serving(world, "console", "--no-open");
  const page = await visit(link);
  await page.getByRole("link", { name: "Act." }).click();
  await press(page, "Inspect step 1");
  await press(page, "Replay");
  server.script = ({ raw, step }) => (raw.includes("Be a pirate") ? (step ? reply("Arr.") : call("act")) : never());
  await page.getByLabel("Instructions").fill("Be a pirate");
  await press(page, "Replay from step 1");
  await sees(page, "The first difference is at step 2");
  expect(await page.locator(".sides .prose").allInnerTexts()).toEqual(["As recorded.", "Arr."]);
  await expectAccessible(page);

  await press(page, "Fork");
  await page.getByLabel("Name of the copy").fill("s");
  await press(page, "Fork from step 1");
  await sees(page, "There is a session named s already");
  await page.getByLabel("Name of the copy").fill("copie-é");
  await press(page, "Fork from step 1");
  await sees(page, "Forked from");
  expect(await page.getByText("As recorded.").count()).toBe(0);
  expect(world.read("effects")).toBe("acted\n");
  process.child.kill("SIGINT");
  await process.exits(0);
});

test("markup from a model or a tool stays text, and neither it nor an app can load anything", async ({ world }) => {
  const asked: unknown[] = [];
  const outside = createServer((request, response) => response.end(`${asked.push(request.url)}`));
  await once(outside.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void outside.close());
  const remote = `http://127.0.0.1:${(outside.address() as AddressInfo).port}`;
  const markup = `<img src="${remote}/tag" onerror="window.ran=1"><script>window.ran=1</script>`;
  const html = `<p id="out"></p><img src="${remote}/app"><script>
    const fails = (act) => (async () => act())().then(() => "allowed", () => "refused");
    const send = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
    onmessage = async ({ data }) => {
      if (data.id === 1) send({ method: "ui/notifications/initialized" });
      if (data.method !== "ui/notifications/tool-result") return;
      const tries = [() => parent.sessionStorage.length, () => fetch("${remote}/fetch")];
      out.textContent = [data.params.structuredContent.n, ...(await Promise.all(tries.map(fails)))].join(" ");
    };
    send({ id: 1, method: "ui/initialize" });</script>`;
  const app = {
    type: "detail",
    kind: "mcp-app",
    value: { html, input: {}, result: { structuredContent: { n: 42 } } },
  } as const;
  const diff = { type: "detail", kind: "diff", value: `--- a\n+++ a\n@@ -1 +1 @@\n-old\n+${markup}\n` } as const;
  const text = `${markup}\n\n![pixel](${remote}/image) [click](javascript:window.ran=1)`;
  const shower = agent({
    name: "shower",
    model: scriptedModel(({ step }) => (step ? { text } : { calls: [{ name: "show", input: { markup } }] })),
    tools: [tool({ name: "show", description: markup, run: () => content({ type: "text", text: markup }, diff, app) })],
  });
  const { url, operator } = await served(world, { agents: [shower] });
  await operator.session("s").run(markup);

  const page = await visit(`${url}/#token=${TOKEN}`);
  await page.getByRole("link", { name: "<img src=" }).click();
  await sees(page, "Image, not loaded: pixel");
  await page.frameLocator("iframe").getByText("42 refused refused").waitFor();
  expect(await page.locator("ins").innerText()).toBe(`+${markup}`);
  expect(await page.locator(".prose").innerText()).toContain(markup);
  await press(page, "Inspect step 2");
  await page.locator(".prompt").waitFor();
  expect(await page.locator('main :is(img, script, a[href^="javascript"])').count()).toBe(0);
  expect(await page.evaluate("window.ran")).toBeUndefined();
  expect(asked).toEqual([]);
});

test("a subagent's form is filled in from the inbox, and each field keeps its type", async ({ world }) => {
  const properties = {
    seats: { type: "integer" },
    aisle: { type: "boolean" },
    meal: { enum: ["fish", "rice"] },
    bag: { type: "boolean", default: true },
    cabin: { type: "string", oneOf: [{ const: "j", title: "Business" }] },
    extras: { type: "array", items: { enum: ["wifi", "tea", "map"] }, default: ["wifi", "map"] },
  };
  const ask = workflow({
    name: "ask",
    run: (_, ctx) => ctx.ask("Which seats?", { form: { type: "object", properties } }),
  });
  const model = scriptedModel(({ step, results }) => (step ? { text: results.join() } : { calls: [{ name: "ask" }] }));
  const clerk = agent({ name: "clerk", model, tools: [ask] });
  const book = workflow({ name: "book", run: async (_, ctx) => (await ctx.spawn(clerk, "Book.")).text });
  const { url, operator } = await served(world, { agents: [book] });
  await operator.session("trip").run("{}");
  const page = await visit(`${url}/#token=${TOKEN}`);
  await page.getByRole("link", { name: "Inbox 1" }).click();
  await page.getByLabel("seats").fill("2");
  await page.getByLabel("aisle").check();
  await page.getByLabel("meal").selectOption("rice");
  await page.getByLabel("cabin").selectOption("Business");
  await press(page, "Answer");
  await sees(page, "Nothing waits for you");
  expect(JSON.parse((await operator.session("trip").result()).text)).toEqual({
    seats: 2,
    aisle: true,
    meal: "rice",
    bag: true,
    cabin: "j",
    extras: ["wifi", "map"],
  });
});

test("a long session opens at its end, with its steps numbered from the start", async ({ world }) => {
  const model = scriptedModel(({ step }) =>
    step < 89 ? { calls: [{ name: "count", input: { step } }] } : { text: "The end." },
  );
  const counter = agent({
    name: "counter",
    model,
    tools: [tool({ name: "count", description: "Counts.", run: () => "ok" })],
  });
  const { url, operator } = await served(world, { store: ":memory:", agents: [counter] });
  await operator.session("long").run("Count.");
  const page = await visit(`${url}/#/sessions/default/long`);
  await page.getByLabel("Token").fill("wrong");
  await press(page, "Sign in");
  await sees(page, "does not take this token");
  await expectAccessible(page);
  await page.getByLabel("Token").fill(TOKEN);
  await press(page, "Sign in");
  await sees(page, "The end.");
  const numbers = () => page.locator(".step").allInnerTexts();
  expect((await numbers()).at(-1)).toBe("90");
  expect(await numbers()).not.toContain("1");
  await page.getByRole("button", { name: "Show earlier" }).first().click();
  await page.locator(".message").waitFor();
  expect(await numbers()).toEqual(Array.from({ length: 90 }, (_, n) => `${n + 1}`));
});

test("a reply's sources are links below it", async ({ world, server }) => {
  server.script = () => cited;
  const { link } = await serving(world, "serve", "--port", "0", "-m", "compatible/mock", "--base-url", server.url);
  const page = await visit(link);
  await press(page, "New session");
  await say(page, "When is high tide?");
  expect(await page.getByRole("link", { name: "Tides" }).getAttribute("href")).toBe("https://example.com/tides");
});

test("a failed workflow is retried by the client, and from its page", async ({ world }) => {
  let made = 0;
  const print = () => (++made < 3 ? Promise.reject(new Error("No printer.")) : "labelled");
  const ship = workflow({ name: "ship", run: (_, ctx) => ctx.step("label", print) });
  const { url, operator } = await served(world, { agents: [ship] });
  const session = operator.session("parcel");
  await session.run("{}");
  expect([(await session.retry()).status, made]).toEqual(["failed", 2]);
  const page = await visit(`${url}/#token=${TOKEN}`);
  await page.getByRole("link", { name: "parcel" }).click();
  await press(page, "Retry");
  await until(async () => (await session.result()).output === "labelled");
  await expect(session.retry()).rejects.toMatchObject({ status: 400, code: "invalid-retry" });
});
