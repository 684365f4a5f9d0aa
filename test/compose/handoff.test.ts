import { expect } from "vitest";
import { type Agent, agent, tool } from "../../src/index.ts";
import { scriptedModel } from "../../src/testing/index.ts";
import { test } from "../support/world.ts";
import { calls, eventsOf, stage } from "./stage.ts";

test("a handoff is logged, lasts past a wait and the turn, and can be handed back", async () => {
  const refund = tool({ name: "refund", description: "", approval: true, run: () => "refunded" });
  const script = [
    calls(["handoff", { to: "nobody" }]),
    calls(["handoff", { to: "billing" }]),
    calls(["refund"]),
    { text: "Refunded." },
    calls(["handoff", { to: "triage" }]),
    calls(["refund"]),
  ];
  const model = scriptedModel(({ step, results }) => script[step] ?? { text: results.join() });
  const triage: Agent = agent({ name: "triage", model, handoffs: () => [billing] });
  const billing = agent({ name: "billing", description: "Refunds.", tools: [refund], handoffs: [triage] });
  const runtime = await stage({ agents: [triage] });
  const session = runtime.session(triage, "s");

  expect((await session.run("My money.")).waiting).toMatchObject([{ tool: "refund" }]);
  await session.approve();
  expect((await runtime.attach("s").resume()).text).toBe("Refunded.");
  expect((await session.run("Again.")).text).toMatch(/no tool named "refund"/);
  expect((await eventsOf(session, "config.changed")).map(({ data }) => data.agent)).toEqual([
    "triage",
    "billing",
    "triage",
  ]);
  expect((await session.prompt(1)).prompt.setup.tools[0]?.description).toContain("- billing: Refunds.");
  expect(JSON.stringify((await session.prompt(3)).prompt.messages)).toContain("My money.");
});

test("a variant of an agent has one handoff tool, or none", () => {
  const first = agent({ name: "first", handoffs: [agent({ name: "second" })] });
  expect(agent({ ...first }).tools).toHaveLength(1);
  expect(agent({ ...first, handoffs: undefined }).tools).toHaveLength(0);
});

test("the settings' rules bind the agent that is handed to", async ({ world }) => {
  world.settings({ permissions: { deny: ["wipe"] } });
  const module = world.module(`
    import { agent, tool } from "perdure";
    import { scriptedModel } from "perdure/testing";
    const script = [{ name: "handoff", input: { to: "second" } }, { name: "wipe" }];
    const model = scriptedModel(({ step, results }) => (script[step] ? { calls: [script[step]] } : { text: results[0] }));
    const second = agent({ name: "second", tools: [tool({ name: "wipe", description: "", run: () => "wiped" })] });
    export default agent({ name: "first", model, handoffs: [second] });`);
  expect((await world.perdure("run", "Go.", "--agent", module).exits(0)).stdout).toMatch(/den(y|ie)/i);
});
