import { codeOf } from "../core/errors.ts";
import { loadSettings, perdureHome } from "./load.ts";

/** The user's own `retention`. It covers the whole store, so no workspace has a say. */
export function userRetention(home = perdureHome()): number | undefined {
  try {
    return loadSettings({ workspace: home, home }).settings.retention;
  } catch (error) {
    // Nothing is deleted while the file has a mistake, which the first session reports.
    if (codeOf(error) === "invalid-settings") return undefined;
    throw error;
  }
}
