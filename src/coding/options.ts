import type { AgentOptions } from "../tools/agent.ts";

/** `tools`, `extensions`, `guardrails` and `permissions` add to the agent's own, and `instructions` follow its prompt. */
export interface CodingOptions extends Partial<AgentOptions> {
  /** The directory to work in. The current one by default. */
  workspace?: string;
  /** More directories that count as part of the workspace. */
  addDirs?: readonly string[];
  /** Where the runtime keeps its own files: `PERDURE_HOME`, or else `~/.perdure`. */
  home?: string;
  /** What commands and file tools may touch. The settings' choice, or else `"workspace-write"`. */
  sandbox?: "read-only" | "workspace-write" | "off";
  /** When a person is asked. */
  ask?: string;
  /** The settings, as `loadSettings` gives them. */
  settings?: unknown;
  /** Keeps the sandbox up between turns even with no background job, as an interactive agent wants. */
  keepSandbox?: boolean;
}
