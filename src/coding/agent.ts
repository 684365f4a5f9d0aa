import { type Agent, agent } from "../tools/agent.ts";
import type { CodingOptions } from "./options.ts";
import prompt from "./prompt.md";

/** An agent that reads, edits and runs commands in a workspace, inside a sandbox. */
export function codingAgent(options: CodingOptions = {}): Agent {
  const { workspace, addDirs, home, sandbox, ask, settings, keepSandbox, instructions, ...rest } = options;
  return agent({ name: "coding", ...rest, instructions: [prompt.trim(), instructions].filter(Boolean).join("\n\n") });
}
