import type { Page } from "playwright-core";
import { expect } from "vitest";
import { z } from "zod";
import type { RemoteSession } from "../../src/client/session.ts";
import { agent, subagent, tool, workflow } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { served, TOKEN } from "../server/served.ts";
import { lacks } from "../support/programs.ts";
import { test as inWorld, until } from "../support/world.ts";
import { expectAccessible, holdBack, press, sees, visit } from "./browser.ts";

const test = inWorld.skipIf(lacks("chromium"));

const cardIn = (page: Page, session: string) => page.getByRole("article", { name: new RegExp(` in ${session}$`) });
const button = (page: Page, session: string, name: string) =>
  cardIn(page, session).getByRole("button", { name, exact: true });

const waitOf = async (session: RemoteSession) => (await session.status()).waiting[0]?.id ?? "";

async function inbox(url: string, token = TOKEN) {
  const page = await visit(`${url}/#token=${token}`);
  await page.setViewportSize({ width: 1000, height: 1600 });
  await page.getByRole("link", { name: "Inbox" }).click();
  return page;
}

test("cards are oldest first, keep their place and the focus, and show who answered and how", async ({ world }) => {
  const { url, as } = await served(world);
  const ada = await as({ tenant: "acme", user: "ada" });
  const names = ["one", "two", "three", "four"];
  for (const name of names) await ada.session(name).run("use pay");
  // This makes the oldest wait's session the latest to have changed.
  await ada.session("one").signal("news");
  await ada.session("one").result();
  const page = await inbox(url);
  await button(page, "one", "Approve").waitFor();
  expect(await page.getByRole("article").evaluateAll((all) => all.map((card) => card.ariaLabel))).toEqual(
    names.map((name) => `Approval in ${name}`),
  );
  const places = () => Promise.all(names.map((name) => cardIn(page, name).boundingBox()));
  const before = await places();

  await button(page, "one", "Approve").dblclick();
  await cardIn(page, "one").getByText("Approved by operator").waitFor();
  await cardIn(page, "one").and(page.locator(":focus")).waitFor();
  await ada.session("two").deny(await waitOf(ada.session("two")), { reason: "Too dear." });
  await ada.session("three").interrupt();
  await cardIn(page, "two").getByText("Denied by ada: Too dear.").waitFor();
  await cardIn(page, "three").getByText("Withdrawn").waitFor();
  expect(await places()).toEqual(before);
  const enabled = await Promise.all(names.map((name) => button(page, name, "Approve").isEnabled()));
  expect(enabled).toEqual([false, false, false, true]);
  expect((await ada.session("four").status()).waiting).toHaveLength(1);
});

test("an answer that is slow, lost or second says so, in the inbox and in its session", async ({ world }) => {
  const { url, as } = await served(world);
  const ada = await as({ tenant: "acme", user: "ada" });
  for (const name of ["one", "two"]) await ada.session(name).run("use pay");
  const page = await inbox(url);

  await page.route("**/approvals/*", (route) => route.abort(), { times: 1 });
  await button(page, "one", "Deny").click();
  await sees(page, "The server did not confirm your answer");
  let release = await holdBack(page, "**/approvals/*");
  await button(page, "one", "Deny").click();
  await sees(page, "Still sending");
  await ada.session("one").approve(await waitOf(ada.session("one")));
  release();
  await sees(page, "Already approved by ada; your denial was not applied");

  await cardIn(page, "two").getByRole("link").click();
  await page.getByRole("textbox", { name: "Message" }).waitFor();
  release = await holdBack(page, "**/approvals/*");
  await press(page, "Deny");
  await ada.session("two").approve(await waitOf(ada.session("two")));
  await sees(page, "pay done");
  release();
  await sees(page, "Already approved by ada; your denial was not applied");
  await ada.session("two").run("use pay");
  await page.getByRole("button", { name: "Approve", disabled: false }).click();
  await sees(page, "Approved by operator");
  await expect
    .poll(() => page.getByRole("article").getByRole("status").allInnerTexts())
    .toEqual(["Already approved by ada; your denial was not applied"]);
  await page.locator(".waits:focus").waitFor();
});

test("a card names the subagent that asks and why, and its input can be edited", async ({ world }) => {
  const paid: unknown[] = [];
  const input = z.object({ amount: z.number().max(50), note: z.string() });
  const pay = tool({ name: "pay", description: "Pays.", input, irreversible: true, run: (given) => paid.push(given) });
  const calling = (text: string, name: string, input: object) =>
    scriptedModel(({ step }) => (step ? { text: "Done." } : { text, calls: [{ name, input }] }));
  const model = calling("The mug broke.", "pay", { amount: 48, note: "one\r\ntwo" });
  const clerk = agent({ name: "clerk", description: "Refunds.", model, tools: [pay] });
  const lead = agent({ name: "lead", model: calling("", "clerk", { prompt: "Go." }), tools: [subagent(clerk)] });
  const { url, operator } = await served(world, { agents: [lead] });
  await operator.session("s").run("Refund.");
  const page = await inbox(url);
  for (const text of ["clerk, a subagent, asked", "The mug broke.", "pay cannot be undone."]) await sees(page, text);

  await press(page, "Edit");
  for (const [amount, reply] of [
    ["ten", "amount must be JSON"],
    ["99", "The input does not fit pay"],
    ["10", "Approved with changes by operator"],
  ] as const) {
    await page.getByRole("textbox", { name: "note" }).fill("one\nthree");
    await page.getByRole("textbox", { name: "amount" }).fill(amount);
    await press(page, "Approve as edited");
    await sees(page, reply);
  }
  await until(() => paid.length);
  expect(paid).toEqual([{ amount: 10, note: "one\r\nthree" }]);
});

test("a form is checked in place and by the server, and choices that are objects have names", async ({ world }) => {
  const booking = z.object({ seats: z.int().min(1).max(5), guest: z.string(), ages: z.array(z.number()).optional() });
  const forms = { booking, count: z.number().max(5), free: undefined, plan: [{ label: "Basic", id: 1 }, { id: 2 }] };
  const ask = workflow({
    name: "ask",
    input: z.string(),
    run: (name, ctx) => ctx.ask("Which?", { form: forms[name as keyof typeof forms] }),
  });
  const { url, operator } = await served(world, { agents: [ask] });
  for (const name of Object.keys(forms)) await operator.session(name).run(name);
  for (const [name, value] of [
    ["booking", { seats: 99, guest: "Ada" }],
    ["booking", { seats: 2, guest: "  " }],
    ["free", " \n"],
  ] as const) {
    const session = operator.session(name);
    await expect(session.answer(await waitOf(session), value)).rejects.toThrow(/greater than 5|only spaces/);
  }

  const page = await inbox(url);
  async function fillIn(session: string, fields: Record<string, string>, ...replies: string[]) {
    for (const [label, text] of Object.entries(fields)) await cardIn(page, session).getByLabel(label).fill(text);
    await button(page, session, "Answer").click();
    for (const reply of replies) await cardIn(page, session).getByText(reply).waitFor();
  }
  await fillIn("booking", { seats: "99", guest: "   " }, "99 is greater than 5", "Fill this in");
  await page.locator('[name="seats"][aria-invalid="true"]:focus').waitFor();
  await fillIn("free", { "Your answer": "  " }, "Fill this in");
  await expectAccessible(page);
  await fillIn("booking", { seats: "2", guest: "Ada", ages: "7, 40" }, "Answered by operator");
  await fillIn("count", { "Your answer": "4" }, "Answered by operator: 4");
  expect(await cardIn(page, "plan").getByRole("button").allInnerTexts()).toEqual(["Basic", "id: 2", "Decline"]);
  await button(page, "plan", "Basic").click();
  await cardIn(page, "plan").getByText("Answered by operator").waitFor();
  const results = await Promise.all(["booking", "count", "plan"].map((name) => operator.session(name).result()));
  expect(results.map(({ output }) => output)).toEqual([{ seats: 2, guest: "Ada", ages: [7, 40] }, 4, forms.plan[0]]);
});

test("a read-only token is offered no control that it cannot use", async ({ world }) => {
  const { url, as } = await served(world);
  await (await as({ tenant: "acme" })).session("s").run("use pay");
  const page = await inbox(url, (await as({ tenant: "acme", scopes: ["read"] })).token);
  const controls = page.getByRole("button", { name: /Approve|Deny|Allow|Edit|Interrupt|Send|New session|Fork|Replay/ });
  const isBare = async () =>
    expect(await controls.or(page.getByRole("textbox", { name: /Message|Reason/ })).count()).toBe(0);
  await sees(page, "Answering needs a token with the approve scope");
  await isBare();
  await page.getByRole("link", { name: "Sessions" }).click();
  await page.getByRole("table").waitFor();
  await isBare();
  await page.getByRole("link", { name: "use pay" }).click();
  await press(page, "Inspect step 1");
  await sees(page, "Exact body");
  await isBare();
  await page.keyboard.press("Escape");
  await page.getByRole("article").waitFor();
  await isBare();
});
