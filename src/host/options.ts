import type { Runtime } from "../runtime/runtime.ts";
import type { Authorize } from "./access.ts";
import type { AgentSource } from "./agents.ts";
import type { Runner } from "./runner.ts";
import type { WorkspaceOptions } from "./workspaces.ts";

export interface HostOptions extends WorkspaceOptions {
  runtime: Runtime;
  agents: AgentSource;
  /** Throws if the tenant may be given no more work. */
  admit?(tenant: string): Promise<void>;
  /** Receives each session that is written to. Without one, a scheduler is assumed to run all that are due. */
  runner?: Runner;
  /** Decides each action of a caller on a session, in addition to their scopes. */
  authorize?: Authorize;
  /** Shows end users the model's reasoning, which often quotes its instructions. */
  showReasoning?: boolean;
  /** Receives errors that no caller can be told. The default is a process warning. */
  onError?(error: unknown, session?: { name: string; tenant: string }): void;
  /** An agent that an end user's new session may have, beside the default one. */
  offered?: string;
}
