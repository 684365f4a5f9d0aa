import { expect, onTestFinished } from "vitest";
import { z } from "zod";
import { type AgentOptions, agent, open, tool, workflow } from "../../src/index.ts";
import { scriptedModel, virtualClock } from "../../src/testing/index.ts";
import { test } from "../support/world.ts";

/** Calls one tool, and then repeats all that it was sent. */
const calling = (name: string, input = {}) =>
  scriptedModel(({ step, messages }) => (step ? { text: JSON.stringify(messages) } : { calls: [{ name, input }] }));

async function desk(via: "model" | "workflow" | "subagent" = "model", more = {}, options: Partial<AgentOptions> = {}) {
  const paid: number[] = [];
  const refund = tool({
    name: "refund",
    description: "Pays.",
    input: z.object({ amount: z.number() }),
    approval: true,
    permit: ({ amount }) => (amount > 1000 ? { verdict: "deny", reason: "That is too much." } : undefined),
    run: ({ amount }) => void paid.push(amount),
    ...more,
  });
  const clerk = agent({ name: "clerk", model: calling("refund", { amount: 500 }), tools: [refund], ...options });
  const outer = workflow({
    name: "outer",
    run: async (_, ctx) =>
      void (await (via === "workflow" ? ctx.call(refund, { amount: 500 }) : ctx.spawn(clerk, "Go."))),
  });
  const clock = virtualClock();
  const runtime = await open({ store: ":memory:", clock });
  onTestFinished(() => runtime.close());
  const subject = via === "model" ? clerk : agent({ name: "lead", model: calling("outer"), tools: [outer] });
  const session = runtime.session(subject, "s");
  const [wait = { id: "" }] = (await session.run("Go.")).waiting;
  return { runtime, session, wait, paid, clock };
}

test.for(["model", "workflow", "subagent"] as const)(
  "an approver changes a %s's call, within its schema",
  async (via) => {
    const { session, wait, paid } = await desk(via);
    await expect(session.approve(wait.id, { input: { amount: "lots" } })).rejects.toMatchObject({
      code: "invalid-input",
    });
    expect(await session.approve(wait.id, { input: { amount: 42 } })).toBe(true);
    const { status, text } = await session.resume();
    expect([status, paid]).toEqual(["completed", [42]]);
    if (via !== "subagent") expect(text.match(/approver changed.{0,80}42/g)).toHaveLength(1);
  },
);

test("a step's input cannot be changed, since its code would go on with the old one", async () => {
  const { runtime, paid } = await desk();
  const options = { approval: true, input: { amount: 500 } };
  const flow = workflow({ name: "flow", run: (_, ctx) => ctx.step("refund", () => paid.push(500), options) });
  const session = runtime.session(flow, "step");
  const [wait] = (await session.run({})).waiting;
  await expect(session.approve(wait.id, { input: { amount: 5 } })).rejects.toThrow("Approve it as it is, or deny it.");
  expect([(await session.resume()).status, paid]).toEqual(["waiting", []]);
});

test("an approver's change to a workflow's call reaches its compensation", async () => {
  const returned: number[] = [];
  const { runtime } = await desk();
  const compensate = ({ amount }) => void returned.push(amount);
  const charge = tool({ name: "charge", description: "", approval: true, run: () => "ok", compensate });
  const run = (_, ctx) => ctx.call(charge, { amount: 500 }).then(() => Promise.reject(new Error("Sold out.")));
  const session = runtime.session(workflow({ name: "flow", run }), "sale");
  await session.approve((await session.run({})).waiting[0].id, { input: { amount: 5 } });
  expect([(await session.resume()).status, returned]).toEqual(["failed", [5]]);
});

test("the rules and the guardrails judge a changed input again", async () => {
  const guardrails = [
    {
      beforeCall: ({ input }: { input: unknown }) => (Object(input).amount === 13 ? { block: "Unlucky." } : undefined),
    },
  ];
  for (const [amount, refusal] of [
    [5000, "too much"],
    [13, "Unlucky"],
  ] as const) {
    const { session, wait, paid } = await desk("model", {}, { guardrails });
    await session.approve(wait.id, { input: { amount } });
    expect((await session.resume()).text).toMatch(new RegExp(`${refusal}.*${amount}`));
    expect(paid).toEqual([]);
    expect(await session.transcript()).toContainEqual(expect.objectContaining({ input: { amount }, status: "denied" }));
  }
});

test("an approval that has expired takes no answer, and denies its call", async () => {
  const { session, wait, paid, clock } = await desk("model", { approvalTimeout: "1h" });
  await clock.advance("61m");
  await expect(session.approve(wait.id)).rejects.toThrow("has expired");
  expect((await session.resume()).text).toContain("expired");
  expect(paid).toEqual([]);
});
