import { PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../runtime/creation.ts";
import type { Launcher } from "./host.ts";
import { type Host, type Launch, launchAgent, relaunch } from "./launch.ts";

/** Starts callers' sessions with the operator's flags, which a caller can only tighten. */
export function launcherFor(flags: Launch & { worktree?: boolean }, host: Host): Launcher {
  return async ({ tenant, name, workspace, readOnly, agent: wanted }) => {
    const launch = { ...relaunch(undefined, flags), cwd: workspace };
    if (readOnly) launch.sandbox = "read-only";
    // What the operator added is the operator's, and tenants would meet each other there.
    if (tenant !== DEFAULT_TENANT) delete launch.addDir;
    if (flags.worktree && workspace && workspace === (flags.cwd ?? process.cwd())) {
      const { worktreeFor } = await import("../workspace/worktree.ts");
      launch.cwd = (await worktreeFor(workspace, name)).workspace;
    }
    const { agent, workflow, options } = await launchAgent(launch, host);
    if (wanted !== undefined && wanted !== agent.name) {
      throw new PerdureError(
        "no-agent",
        `This server has no agent "${wanted}". Leave it out, or name "${agent.name}".`,
      );
    }
    return { agent: workflow ?? agent, ...options };
  };
}
