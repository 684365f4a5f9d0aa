// The agent behind the fixtures. They were stored with this code, so it must not change.
import { agent, tool, workflow } from "../../dist/index.js";
import { scriptedModel } from "../../dist/testing/index.js";

export function subject(effects = [], requests = []) {
  const pay = tool({ name: "pay", description: "Pay.", approval: true, run: () => effects.push("pay") && "paid" });
  const clerk = agent({
    name: "clerk",
    tools: [pay],
    model: scriptedModel(({ step, results }) => (step ? { text: `Clerk: ${results}` } : { calls: [{ name: "pay" }] })),
  });
  const order = workflow({
    name: "order",
    async run(_, ctx) {
      const ticket = await ctx.step("reserve", () => effects.push("reserve") && "T-1 日本語");
      const { text } = await ctx.spawn(clerk, "Pay for it.");
      return { ticket, text, verdict: await ctx.waitFor("verdict") };
    },
  });
  const read = tool({ name: "read", description: "Read.", readOnly: true, run: () => "large ".repeat(2000) });
  const replies = [
    { calls: [{ name: "read" }, { name: "missing", input: "{" }] },
    { text: "Read." },
    { calls: [{ name: "order" }] },
  ];
  const model = scriptedModel(({ step, purpose, messages, results }) => {
    requests.push(messages);
    return purpose === "step" ? (replies[step] ?? { text: results[0] }) : { text: "It was read." };
  });
  return agent({ name: "subject", instructions: "Do the job.", model, tools: [read, order] });
}
