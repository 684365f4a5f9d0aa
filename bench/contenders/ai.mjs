// The AI SDK, which stores nothing.
import { generateText, jsonSchema, stepCountIs, tool } from "ai";

const usage = { inputTokens: { total: 0 }, outputTokens: { total: 0 } };

export async function open({ result }) {
  return {
    async run(_session, { from, to, onStep }) {
      let next = from;
      // A plain object, since the SDK's own mock keeps every request.
      const model = {
        specificationVersion: "v3",
        provider: "scripted",
        modelId: "model",
        supportedUrls: {},
        async doGenerate() {
          const more = next < to;
          const call = {
            type: "tool-call",
            toolCallId: `call_${next}`,
            toolName: "work",
            input: JSON.stringify({ step: next++ }),
          };
          const content = [more ? call : { type: "text", text: "Done." }];
          return { content, finishReason: { unified: more ? "tool-calls" : "stop" }, usage, warnings: [] };
        },
      };
      const work = tool({
        description: "Does one piece of work.",
        inputSchema: jsonSchema({ type: "object", properties: { step: { type: "number" } }, required: ["step"] }),
        execute: ({ step }) => onStep() && result(step),
      });
      await generateText({ model, prompt: "Work.", tools: { work }, stopWhen: stepCountIs(to + 1) });
    },
  };
}
