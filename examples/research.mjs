// Three subagents look at a question at once, and a fourth sums up. Kill it and resume: none starts over.
//
//   perdure run "Should we move from REST to gRPC?" --agent examples/research.mjs --model ollama/qwen3

import { agent, workflow } from "perdure";

const ANGLES = ["the case for", "the case against", "what it would cost"];

// With no model of their own, they use the session's.
const researcher = agent({ name: "researcher", instructions: "Answer in at most five points. Say what is uncertain." });
const editor = agent({ name: "editor", instructions: "Weigh the findings, and recommend in one paragraph." });

export default workflow({
  name: "research",
  input: { type: "string" },
  async run(question, ctx) {
    const results = await Promise.all(
      ANGLES.map((angle) => ctx.spawn(researcher, `${question}\nGive ${angle}.`, { timeout: "5m" })),
    );
    const findings = results.filter(({ status }) => status === "completed").map(({ text }) => text);
    if (!findings.length) throw new Error("No researcher finished in time.");
    return (await ctx.spawn(editor, [question, ...findings].join("\n\n"))).text;
  },
});
