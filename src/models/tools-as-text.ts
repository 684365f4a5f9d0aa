// For a model whose chat template has no place for tools. Its calls are read from its text, by `readReply`.

import type { Prompt, Setup } from "../context/prompt.ts";
import { memoise } from "./parts.ts";
import { withSchemaInInstructions } from "./templates.ts";
import howToCall from "./tools-as-text.md";

const ADVICE = howToCall.trim();

function inSetup(change: (setup: Setup) => Setup): (prompt: Prompt) => Prompt {
  const changed = memoise(change);
  return (prompt) => (prompt.setup.tools.length ? { ...prompt, setup: changed(prompt.setup) } : prompt);
}

function described(setup: Setup): Setup {
  if (setup.instructions.includes(ADVICE)) return setup;
  const tools = setup.tools.map(({ name, description, input }) =>
    JSON.stringify({ name, description, parameters: input }),
  );
  return { ...setup, instructions: [setup.instructions, ADVICE, tools.join("\n")].filter(Boolean).join("\n\n") };
}

/** For a server that accepts tools and silently drops them. */
export const describeTools = inSetup(described);

/**
 * For a server that rejects tools. The output schema is only described, since enforcing it would prevent tool calls.
 */
export const toolsInInstructionsOnly = inSetup((setup) => ({
  ...withSchemaInInstructions(described(setup)),
  tools: [],
}));
