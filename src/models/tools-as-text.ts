// For a model whose chat template has no place for tools. Its calls are read from its text, by `readReply`.

import type { Prompt, Setup } from "../context/prompt.ts";
import { remembered } from "./parts.ts";
import { withSchemaInWords } from "./templates.ts";
import howToCall from "./tools-as-text.md";

const ADVICE = howToCall.trim();

function inSetup(change: (setup: Setup) => Setup): (prompt: Prompt) => Prompt {
  const changed = remembered(change);
  return (prompt) => (prompt.setup.tools.length ? { ...prompt, setup: changed(prompt.setup) } : prompt);
}

function described(setup: Setup): Setup {
  if (setup.instructions.includes(ADVICE)) return setup;
  const tools = setup.tools.map(({ name, description, input }) =>
    JSON.stringify({ name, description, parameters: input }),
  );
  return { ...setup, instructions: [setup.instructions, ADVICE, tools.join("\n")].filter(Boolean).join("\n\n") };
}

/** For a server that takes the tools, and drops them without a word. */
export const describeTools = inSetup(described);

/** For a server that refuses them. An output's schema is then only told, since enforcing it would leave no way to call. */
export const toolsInInstructionsOnly = inSetup((setup) => ({ ...withSchemaInWords(described(setup)), tools: [] }));
