// The OpenAI Agents SDK, which stores nothing, with tracing off.
import { Agent, Runner, setTracingDisabled, tool, Usage } from "@openai/agents";

setTracingDisabled(true);

export async function open({ result }) {
  const runner = new Runner({ tracingDisabled: true });
  return {
    async run(_session, { from, to, onStep }) {
      let next = from;
      const done = {
        type: "message",
        role: "assistant",
        status: "completed",
        content: [{ type: "output_text", text: "Done." }],
      };
      const call = () => ({
        type: "function_call",
        callId: `call_${next}`,
        name: "work",
        arguments: JSON.stringify({ step: next++ }),
      });
      const model = { getResponse: async () => ({ usage: new Usage(), output: [next < to ? call() : done] }) };
      const work = tool({
        name: "work",
        description: "Does one piece of work.",
        parameters: {
          type: "object",
          properties: { step: { type: "number" } },
          required: ["step"],
          additionalProperties: false,
        },
        execute: ({ step }) => onStep() && result(step),
      });
      await runner.run(new Agent({ name: "worker", model, tools: [work] }), "Work.", { maxTurns: to + 1 });
    },
  };
}
