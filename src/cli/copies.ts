import { MovingWorkspaces, type WorkspaceOptions } from "../cluster/workspaces.ts";
import { confinementOf } from "../coding/confinement.ts";
import { hiddenIn } from "../coding/history/hidden.ts";
import { sandboxFoldersOf } from "../coding/workbench.ts";
import { loadSettings, perdureHome } from "../settings/load.ts";
import { closeMcpIn } from "./mcp-servers.ts";

let workspaces: MovingWorkspaces | undefined;

/** This process's copies of workspaces. The first call says which are kept warm. */
export function copies(pool: Pick<WorkspaceOptions, "warm" | "spares"> = {}): MovingWorkspaces {
  const home = perdureHome();
  workspaces ??= new MovingWorkspaces({
    ...pool,
    home,
    hiddenIn(workspace) {
      const { settings } = loadSettings({ workspace, home });
      const { denyRead } = confinementOf({ workspace, home, settings, permissions: settings.permissions ?? {} }).policy;
      return hiddenIn({ workspace, denyRead });
    },
    tracesOf: (folder) => sandboxFoldersOf(folder, home),
    leave: closeMcpIn,
  });
  return workspaces;
}
