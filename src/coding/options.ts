import type { AgentOptions, Model } from "../index.ts";
import type { AskLevel } from "../policy/permission.ts";
import type { SandboxMode } from "../sandbox/sandbox.ts";
import type { Settings } from "../settings/settings.ts";
import type { Trust } from "../settings/trust.ts";

/** `tools`, `extensions`, `guardrails` and `permissions` add to the built-in ones. `instructions` extend the prompt. */
export interface CodingOptions extends Partial<AgentOptions> {
  /** The directory to work in. The current one by default. */
  workspace?: string;
  /** More directories that count as part of the workspace. */
  addDirs?: readonly string[];
  /** Where the runtime keeps its own files: `PERDURE_HOME`, or else `~/.perdure`. */
  home?: string;
  /** More paths to hide from the agent. The store and `home` are always hidden. */
  protectedPaths?: readonly string[];
  /** What commands and file tools may touch. The settings' choice, or else `"workspace-write"`. */
  sandbox?: SandboxMode;
  /** When the user is asked. The settings' choice, or else `"needed"`. */
  ask?: AskLevel;
  /** By default, they are read from the home and the workspace. The other options override them. */
  settings?: Settings;
  /** Given with `settings`. The files of a workspace whose settings wait for trust count as untrusted content. */
  trust?: Trust["state"];
  /** Keeps the sandbox up between turns even with no background job, as an interactive agent wants. */
  keepSandbox?: boolean;
  /** Makes the model that an attempt names. By default it is reached as the settings say. */
  modelFor?(id: string): Model;
}
