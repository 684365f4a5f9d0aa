import { type Confinement, confinementOf } from "../coding/confinement.ts";
import type { CodingOptions } from "../coding/options.ts";
import { perdureHome } from "../settings/home.ts";
import { loadSettings } from "../settings/load.ts";

/** How the settings would confine the coding agent in a workspace. */
export function confinementIn(workspace: string, options: CodingOptions = {}): Confinement {
  const home = perdureHome();
  const { settings } = loadSettings({ workspace, home });
  return confinementOf({ ...options, workspace, home, settings, permissions: settings.permissions ?? {} });
}
