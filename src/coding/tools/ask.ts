import { workflow } from "../../index.ts";
import { inputOf } from "./input.ts";

/** The question is a wait in the log, so it outlives the process, and any client can answer it. */
export const askTool = workflow({
  name: "ask",
  description: "Ask the user what only they can decide, and wait.",
  input: inputOf<{ question: string; choices?: string[] }>(["question"], {
    question: { type: "string", minLength: 1 },
    choices: { type: "array", items: { type: "string" } },
  }),
  readOnly: true,
  run: ({ question, choices }, ctx) => ctx.ask(question, choices?.length ? { form: { choices }, check: false } : {}),
});
