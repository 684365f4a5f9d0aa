// Who is looking. No page is drawn until that is known, and all are drawn anew when it changes.

import type { Scope } from "../src/host/caller.ts";
import type { Viewer } from "../src/server/console/routes.ts";
import { get } from "./api.ts";

let viewer: Viewer | undefined;

export async function loadViewer(signal: AbortSignal): Promise<Viewer> {
  viewer = await get<Viewer>(["console", "viewer"], { signal });
  return viewer;
}

/** Whether the token has a scope. A control that needs one is not drawn without it, as in `can("write") && <button>`. */
export const can = (scope: Scope) => viewer?.scopes.includes(scope) === true;

export const viewerName = () => viewer?.name;
