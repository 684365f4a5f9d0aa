import { type MovingWorkspaceOptions, MovingWorkspaces } from "../cluster/workspaces.ts";
import { sandboxFoldersOf } from "../coding/coding-context.ts";
import { hiddenIn } from "../coding/history/hidden.ts";
import { perdureHome } from "../settings/home.ts";
import { confinementIn } from "./confinement.ts";
import { closeMcp } from "./mcp-servers.ts";

let workspaces: MovingWorkspaces | undefined;
let forReading: MovingWorkspaces | undefined;

/** This process's copies of workspaces. The first call says which are kept warm. */
export function copies(pool: Pick<MovingWorkspaceOptions, "warm" | "spares"> = {}): MovingWorkspaces {
  workspaces ??= newCopies(pool);
  return workspaces;
}

/** Read-only copies. They are kept separately, so that viewing never replaces one that a session runs in. */
export function readingCopies(): MovingWorkspaces {
  forReading ??= newCopies({});
  return forReading;
}

function newCopies(pool: Pick<MovingWorkspaceOptions, "warm" | "spares">): MovingWorkspaces {
  const home = perdureHome();
  return new MovingWorkspaces({
    ...pool,
    home,
    hiddenIn: (workspace) => hiddenIn({ workspace, denyRead: confinementIn(workspace).policy.denyRead }),
    relatedPaths: (folder) => sandboxFoldersOf(folder, home),
    leave: (cwd) => closeMcp({ cwd }),
  });
}
